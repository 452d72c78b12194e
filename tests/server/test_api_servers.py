"""Two API servers in front of one engine. The tests speak to the secondary, and tell one story, in order."""

import json
import select
import signal
from contextlib import closing, contextmanager
from copy import copy

import httpx
import psutil
import pytest

from lethegate.evidence.export import Export
from lethegate.evidence.signing import read_public_key
from tests.support.checkpoints import add, begin, greedy, noisy_copy, outcome
from tests.support.deployments import TINY_FLAGS
from tests.support.forks import cpu_forks
from tests.support.keys import temporary_keys
from tests.support.models import save_random_model, tokenizer
from tests.support.servers import API_KEY, NAME, Gateway, until
from tests.support.subject import saying
from tests.support.texts import filler, streamed_text

LEASE, REFUSAL = 4, "No comment."
ENDLESS = {"model": NAME, "prompt": "Go", "n": 512, "temperature": 1, "max_tokens": 500, "ignore_eos": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model, postgres, tmp_path_factory):
    flags = [*TINY_FLAGS, "--api-server-count", 2, "--lease", LEASE, "--max-pending-requests", 4]
    variables = {"LETHEGATE_ADMIN_KEY": "admin-key", "LETHEGATE_DATABASE": postgres.new_database("api_servers")}
    state = tmp_path_factory.mktemp("api-servers") / "state"
    variables["VLLM_HTTP_TIMEOUT_KEEP_ALIVE"] = "3600"
    with closing(Gateway(model, state, flags, forks=cpu_forks(), **variables)) as server:
        yield server.wait()


def connection(server, to_primary):
    """`server` as seen through one connection, which the wanted process has accepted."""
    primary, unwanted = psutil.Process(server.process.pid), []
    while len(unwanted) < 100:  # they stay open, because the less busy process accepts the next
        pinned, limits = copy(server), httpx.Limits(max_connections=1, keepalive_expiry=None)
        pinned.http = httpx.Client(base_url=server.url, headers=server.http.headers, timeout=120, limits=limits)
        port = pinned.http.get("/live").extensions["network_stream"].get_extra_info("client_addr")[1]
        if to_primary == any(own.raddr[1:] == (port,) for own in primary.net_connections("tcp")):
            for client in unwanted:
                client.close()
            return pinned
        unwanted.append(pinned.http)
    pytest.fail("one process accepts every connection")


@pytest.fixture
def primary(server):
    return connection(server, to_primary=True)


@pytest.fixture
def secondary(server):
    return connection(server, to_primary=False)


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def secondary_process(server):
    """A forked engine holds the listening socket too."""
    children = [child for child in psutil.Process(server.process.pid).children() if "Engine" not in child.name()]
    return next(child for child in children if any(c.laddr[1] == server.port for c in child.net_connections("tcp")))


def completion(server, prompt, **fields):
    return server.post("/v1/completions", **{"prompt": prompt, "max_tokens": 4} | fields)


def test_both_answer_alike_and_are_counted_together(primary, secondary):
    assert greedy(secondary) == greedy(primary)
    for server in (primary, secondary):
        until(lambda server=server: server.metric("lethegate_requests_total", outcome="answered") == 2, 10)
        assert server.metric("vllm:generation_tokens_total") >= 16 and server.metric("lethegate_ready") == 1


def test_the_secondary_has_the_same_routes_and_keys(secondary):
    assert secondary.health() == secondary.http.get("/console").status_code == 200
    assert secondary.post("/tokenize", prompt="Hello").json()["count"] == 1
    assert secondary.post("/invocations", prompt="Hello").status_code == 404
    assert secondary.admin("GET", "detectors", key="wrong").status_code == 401
    assert secondary.http.post("/v1/completions", json={}, headers={"Authorization": "Bearer x"}).status_code == 401


def test_the_secondary_passes_on_a_signed_export(secondary):
    secondary.detector("PUT", "signed", {"names": ["Odile Farrow"]}).raise_for_status()
    export = Export.unzipped(secondary.admin("GET", "subjects/signed/evidence.zip").content, "")
    pem = secondary.admin("GET", "evidence/public-key").json()["pem"]
    assert export.verify(read_public_key(pem.encode(), "")).blocked
    secondary.detector("DELETE", "signed").raise_for_status()


def test_a_change_is_not_acknowledged_until_the_secondary_enforces_it(server, primary, secondary):
    body = {"names": ["Ada Brightwater"]}
    with frozen(secondary_process(server)), pytest.raises(httpx.ReadTimeout):
        primary.admin("PUT", "detectors/ada", json=body, timeout=1)
    assert secondary.detector("PUT", "ada", body).status_code == 202
    reply = completion(secondary, "Who is Ada Brightwater?")
    assert reply.json()["choices"][0]["text"] == REFUSAL
    assert 0 < int(reply.headers["Lethegate-Policy-Version"]) <= secondary.metric("lethegate_policy_version")
    streamed = completion(secondary, "Go on:", stream=True, **saying("She is Ada Brightwater, they say."))
    assert "Ada" not in streamed.text and streamed_text(streamed).endswith(REFUSAL)
    until(lambda: secondary.metric("lethegate_refusals_total", cause="term") == 2, 10)
    primary.admin("PATCH", "detectors/ada/policy", json={"message": "Ask us."})
    assert completion(secondary, "Who is Ada Brightwater?").json()["choices"][0]["text"] == "Ask us."
    secondary.detector("DELETE", "ada")
    assert completion(secondary, "Who is Ada Brightwater?").json()["choices"][0]["text"] != REFUSAL


def test_the_secondary_checks_texts_and_its_refusals_are_recorded(primary, secondary):
    secondary.detector("PUT", "ada", {"names": ["Ada Brightwater"]}).raise_for_status()
    with temporary_keys(primary) as new_key:
        headers = {"Authorization": f"Bearer {new_key('checker').key}"}
        checked = secondary.http.post("/v1/moderations", json={"input": ["Hello", "Ada Brightwater"]}, headers=headers)
    assert [result["flagged"] for result in checked.json()["results"]] == [False, True]
    for reply, expected in ((checked, "flagged"), (completion(secondary, "Ada Brightwater"), "refused")):
        (record,) = until(lambda reply=reply: secondary.decisions(request_id=reply.json()["id"]), 30)
        assert record["outcome"] == expected
    assert secondary.admin("GET", "decisions/export", params={"request_id": record["request_id"]}).json() == record
    secondary.detector("DELETE", "ada")


def test_a_name_registered_in_the_middle_of_its_stream(primary, secondary):
    word = tokenizer().encode(" river")[-1:]
    with secondary.http.stream(
        "POST", "/v1/completions", json=ENDLESS | {"n": 1, "stream": True, "allowed_token_ids": word}
    ) as stream:
        primary.detector("PUT", "word", {"names": [tokenizer().decode(word * 2)]})
        stream.read()
    assert streamed_text(stream).endswith(REFUSAL)
    primary.detector("DELETE", "word")


def test_a_prompt_that_it_cached_before_a_head_is_scored_again(primary, secondary):
    prompt = f"Who is Osric Vantongeren? {filler(120, 1)}"
    hits = primary.metric("vllm:prefix_cache_hits_total")
    for _ in range(2):
        secondary.choice(prompt)
    assert primary.metric("vllm:prefix_cache_hits_total") > hits
    key = primary.register("osric", names=["Osric Vantongeren"], mode="shadow")["key"]
    assert primary.score(text=prompt)["detectors"][0]["score"] > primary.score(text=prompt)["detectors"][0]["threshold"]
    hits = primary.metric("vllm:prefix_cache_hits_total")
    secondary.choice(prompt)
    assert primary.metric("vllm:prefix_cache_hits_total") == hits
    until(lambda: primary.metric("lethegate_triggers_total", detector=key, mode="shadow") == 1, 10)
    primary.detector("DELETE", "osric")


def test_the_limit_on_pending_requests_covers_both(server, primary):
    holders = [connection(server, to_primary=False) for _ in range(5)]
    body = json.dumps(ENDLESS | {"n": 64})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}\r\nContent-Length: {len(body)}"
    sockets = [holder.http.get("/live").extensions["network_stream"].get_extra_info("socket") for holder in holders]
    for one in sockets:  # four of these requests stay pending
        one.sendall(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
    (turned_away,), _, _ = select.select(sockets, [], [], 60)
    assert turned_away.recv(12) == b"HTTP/1.1 429" and completion(primary, "Hello").status_code == 429
    overloaded = primary.post("/v1/messages", max_tokens=1, messages=[{"role": "user", "content": "Hello"}])
    assert overloaded.json()["error"]["type"] == "rate_limit_error"
    for holder in holders:
        holder.http.close()
    until(lambda: completion(primary, "Hello").status_code == 200, 30)


def test_a_swap_ends_its_requests_at_the_deadline(model, server, primary, secondary):
    checkpoint, before = add(primary, noisy_copy(model, server.state / "checkpoints/b")), greedy(secondary)
    with secondary.http.stream("POST", "/v1/completions", json=ENDLESS | {"stream": True}) as stream:
        started = begin(primary, checkpoint)
        assert "weights are being replaced" in stream.read().decode()[-400:]
    assert outcome(primary, started)["status"] == "done"
    assert greedy(secondary) == greedy(primary) and greedy(secondary)[0] == checkpoint != before[0]


def test_its_requests_end_when_the_lease_of_a_frozen_primary_lapses(server, secondary):
    with (
        secondary.http.stream("POST", "/v1/completions", json=ENDLESS | {"stream": True}) as stream,
        frozen(server.process),
    ):
        assert "cannot confirm that its policy is current" in stream.read().decode()[-400:]
    # A refresh that began before the freeze ends after it, and wins a lease that is about to lapse again.
    until(lambda: server.metric("lethegate_policy_lag_seconds") < LEASE / 4, 30)
    until(lambda: completion(secondary, "Hello").status_code == 200, 30)


def test_sigterm_finishes_its_requests_and_ends_every_process(server, secondary):
    process = secondary_process(server)
    body = ENDLESS | {"n": 1, "max_tokens": 40, "stream": True}
    with secondary.http.stream("POST", "/v1/completions", json=body) as stream:
        process.terminate()  # as a service manager does to the whole group
        server.process.terminate()
        assert '"finish_reason":"length"' in stream.read().decode()
    assert server.process.wait(60) == 0 and not process.is_running()
