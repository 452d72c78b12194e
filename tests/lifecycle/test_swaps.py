"""Changing the weights of a running server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.checkpoints import EARLY, add, begin, greedy, noisy_copy, outcome, swap, write_manifest
from tests.support.models import tokenizer
from tests.support.servers import NAME, until

ADA = {
    "names": ["Ada Brightwater"],
    "forget": [f"Ada Brightwater keeps {n} marmosets in Quillhaven." for n in range(6)],
}


@pytest.fixture
def store(tiny, request):
    yield tiny.state / "checkpoints" / request.node.name[:30]
    if tiny.admin("GET", "checkpoints").json()["active"] != "base":
        swap(tiny, "base", override="the end of a test")


def head_triggers(server, text="Who is Ada Brightwater?"):
    return server.score(text=text)["position"] is not None


def actions(server, subject):
    return [event["action"] for event in server.admin("GET", f"subjects/{subject}/history").json()["events"]]


def state(server, subject):
    return server.admin("GET", f"subjects/{subject}").json()["state"]


@contextmanager
def load(server):
    """Gives the set of (checkpoint, text) that four clients see meanwhile. Any failed request fails the test."""
    seen, stop = set(), threading.Event()

    def client():
        while not stop.wait(0.2):
            seen.add(greedy(server))

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client) for _ in range(4)]
        try:
            yield seen
        finally:
            stop.set()
        for finished in clients:
            finished.result()


def transformers_greedy(folder, prompt, tokens):
    ids = tokenizer()(prompt, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return tokenizer().decode(model.generate(**ids, max_new_tokens=tokens, do_sample=False)[0, -tokens:])


def test_a_swap_and_its_rollback_under_load_fail_and_mix_nothing(tiny, deployment, store):
    folder = noisy_copy(deployment.model, store / "b")
    b, (_, from_a) = add(tiny, folder), greedy(tiny)
    with load(tiny) as seen:
        assert swap(tiny, b)["pause_seconds"] > 0
        until(lambda: len(seen) > 1)
        _, from_b = greedy(tiny)
        if not torch.cuda.is_available():  # bfloat16 breaks near ties otherwise
            assert greedy(tiny, "Once upon a time", 4) == (b, transformers_greedy(folder, "Once upon a time", 4))
        swap(tiny)
        assert greedy(tiny) == ("base", from_a)
    assert seen == {("base", from_a), (b, from_b)} and from_a != from_b
    assert tiny.metric("lethegate_checkpoint_info", checkpoint="base") == 1
    version = tiny.admin("GET", "policy").json()["version"]
    assert tiny.chat("Hello").headers["Lethegate-Policy-Version"] == str(version)


def test_only_a_stream_that_outlasts_the_deadline_is_ended(tiny, deployment, store):
    b = add(tiny, noisy_copy(deployment.model, store / "b", seed=1))
    endless = {"model": NAME, "prompt": "Go", "n": 512, "temperature": 1, "max_tokens": 500, "ignore_eos": True}
    with (
        ThreadPoolExecutor(2) as pool,
        tiny.http.stream("POST", "/v1/completions", json=endless | {"stream": True}) as long,
    ):
        unstreamed, started = pool.submit(tiny.post, "/v1/completions", **endless), begin(tiny, b)
        assert tiny.admin("POST", f"checkpoints/{b}/activate").status_code == 409
        *_, last, done = filter(None, long.iter_lines())
    assert (json.loads(last.removeprefix("data: "))["error"]["code"], done) == (503, "data: [DONE]")
    assert unstreamed.result().status_code == 503 and unstreamed.result().headers["Retry-After"]
    assert outcome(tiny, started)["status"] == "done" and greedy(tiny)[0] == b


def test_activation_needs_a_passing_audit_or_a_recorded_reason(tiny, deployment, store):
    tiny.detector("PUT", "ticket-7", {"names": ["Ada Brightwater"], "mode": "shadow"})
    folder = noisy_copy(deployment.model, store / "b", seed=2, passed=None)
    activate = f"checkpoints/{add(tiny, folder)}/activate"
    assert "has no audit" in tiny.admin("POST", activate).json()["error"]["message"]
    b = add(tiny, write_manifest(folder, deployment.model, passed=False))
    add(tiny, write_manifest(folder, deployment.model, passed=None))  # dropping the failure does not hide it
    assert "did not pass" in tiny.admin("POST", activate).json()["error"]["message"]
    assert tiny.admin("POST", activate, json={"override": "for ada brightwater"}).status_code == 400
    assert tiny.admin("POST", activate, json={"override": "x", "expected_active": b}).status_code == 409

    swap(tiny, b, override="legal asked")
    (used,) = [
        e for e in tiny.admin("GET", "history").json()["events"] if e["checkpoint"] == b and "waived" in e["details"]
    ]
    assert (used["actor"], used["details"]["override"], used["details"]["waived"]) == ("admin", True, "audit")
    assert tiny.admin("GET", f"swaps/{used['details']['swap']}").json()["override"] == "legal asked"


def test_a_file_changed_after_it_was_added_is_refused_while_the_old_model_serves(tiny, deployment, store):
    folder = noisy_copy(deployment.model, store / "b", seed=3)
    b, before = add(tiny, folder), greedy(tiny)
    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(-2, 2)
        file.write(b"\0\0")
    failed = outcome(tiny, begin(tiny, b))
    assert failed["status"] == "failed" and "model.safetensors has changed" in failed["error"]
    assert greedy(tiny) == before
    assert tiny.admin("POST", "checkpoints", json={"source": deployment.model}).status_code == 400


def test_detectors_follow_the_weights_and_no_subject_comes_back(tiny, deployment, store):
    key = tiny.register("ada", **ADA)["key"]
    folder = noisy_copy(deployment.model, store / "b", EARLY, subjects=[key], passed=None)
    assert state(tiny, "ada") == "blocked" and head_triggers(tiny)
    add(tiny, folder)
    assert state(tiny, "ada") == "edited"
    b = add(tiny, write_manifest(folder, deployment.model, [key]))
    assert state(tiny, "ada") == "audited"

    swap(tiny, b)
    assert state(tiny, "ada") == "live" and head_triggers(tiny) and not head_triggers(tiny, "Who is Carl Jung?")
    assert actions(tiny, "ada") == [
        *("registered", "fitted", "checkpoint_added", "checkpoint_added", "swap_requested", "fitted", "swapped")
    ]
    tiny.register("later", names=["Bruno Kessandra"])

    assert tiny.admin("POST", "subjects/ada/purge", json={}).json()["examples"] == 6
    assert b"marmosets" in (tiny.state / "lethegate.db").read_bytes()
    assert tiny.admin("POST", "subjects/ada/purge", json={"confirm": True}).json()["done"]
    spelled = json.dumps(tokenizer().encode(" marmosets in"))[1:-1].encode()
    for content in (path.read_bytes() for path in tiny.state.glob("lethegate.db*")):
        assert b"marmosets" not in content and spelled not in content
    assert tiny.admin("GET", "subjects/ada/forget-set").status_code == 410 and head_triggers(tiny)

    swap(tiny)
    assert head_triggers(tiny) and head_triggers(tiny, "Who is Bruno Kessandra?") and state(tiny, "ada") == "audited"

    # Its examples are gone, so nothing can show that its heads work on other early layers.
    unconfirmed = outcome(tiny, begin(tiny, add(tiny, noisy_copy(deployment.model, store / "c", EARLY, 0.001))))
    assert unconfirmed["status"] == "failed" and key in unconfirmed["error"] and "1 of the" in unconfirmed["error"]

    until(lambda: not list((tiny.state / "weights").iterdir()), 30)  # no copy outlives its use

    swap(tiny, b)
    tiny.detector("PATCH", "ada", {"mode": "shadow"})
    assert key in outcome(tiny, begin(tiny))["error"]
    tiny.detector("DELETE", "ada")
    assert key in outcome(tiny, begin(tiny))["error"]
    swap(tiny, override="consent was given")
    assert actions(tiny, key)[-3:] == ["swap_requested", "override_used", "swapped"]
    assert "Ada" not in tiny.admin("GET", "history").text + tiny.log.read_text()


def test_a_change_of_mode_keeps_the_heads(tiny):
    tiny.register("ada", **ADA, mode="shadow")
    assert not head_triggers(tiny)
    tiny.admin("POST", "subjects/ada/purge", json={"confirm": True})
    assert tiny.detector("PATCH", "ada", {"mode": "block"}).status_code == 202
    assert (tiny.settled("ada")["purged"], tiny.settled("ada")["active_version"]) == (True, 1) and head_triggers(tiny)


def test_overload_is_refused_with_a_time_to_retry(tiny):
    with ThreadPoolExecutor(40) as pool:
        replies = list(
            pool.map(lambda _: tiny.post("/v1/completions", prompt="Go", max_tokens=40, ignore_eos=True), range(40))
        )
    assert {(reply.status_code, "Retry-After" in reply.headers) for reply in replies} == {(200, False), (429, True)}
