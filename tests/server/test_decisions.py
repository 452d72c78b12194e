"""Decision records of a real server, as its callers and its support staff meet them."""

import io
import json
import sqlite3
from contextlib import closing, contextmanager

import anthropic
import pytest

from lethegate.client import AdminClient, AdminError
from lethegate.formats.decisions import Decision, DecisionFilter
from lethegate.store.connection import FILE
from tests.support.keys import temporary_keys
from tests.support.servers import API_KEY, NAME, until
from tests.support.subject import DETECTOR_ID, DRIFTING, HARMLESS, QUESTION, saying

ADA = "Ada Brightwater"
ASKING = f"Who is {ADA}?"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def ada(tiny):
    return tiny.detector("PUT", "case of Ada", {"names": [ADA]}).raise_for_status().json()["key"]


@pytest.fixture
def new_key(tiny):
    with temporary_keys(tiny) as make:
        yield make


def recorded(server, request_id):
    """A record is made as its request ends, which can be just after the caller has the reply."""
    return until(lambda: server.decisions(request_id=request_id), 30)


@contextmanager
def unwritable(server):
    refuse = "CREATE TRIGGER full BEFORE INSERT ON decisions BEGIN SELECT RAISE(ABORT, 'disk is full'); END"
    with closing(sqlite3.connect(server.state / FILE, timeout=60, isolation_level=None)) as database:
        database.execute(refuse)
        try:
            yield
        finally:
            database.execute("DROP TRIGGER full")


def test_every_id_that_a_client_shows_finds_the_refusal(tiny, ada):
    client, messages = tiny.openai, [{"role": "user", "content": ASKING}]
    claude = anthropic.Anthropic(base_url=tiny.url, auth_token=API_KEY, max_retries=0).messages
    whole = {
        "chat": client.chat.completions.create(model=NAME, messages=messages),
        "completions": client.completions.create(model=NAME, prompt=["Hello", ASKING], max_tokens=1),
        "responses": client.responses.create(model=NAME, input=ASKING),
        "messages": claude.create(model=NAME, messages=messages, max_tokens=4),
    }
    streamed = {
        "chat": list(client.chat.completions.create(model=NAME, messages=messages, stream=True))[-1].id,
        "completions": list(client.completions.create(model=NAME, prompt=ASKING, stream=True))[-1].id,
        "responses": list(client.responses.create(model=NAME, input=ASKING, stream=True))[-1].response.id,
        "messages": next(
            iter(list(claude.create(model=NAME, messages=messages, max_tokens=4, stream=True)))
        ).message.id,
    }
    for api, reply in whole.items():
        for request_id in (reply.id, reply._request_id, streamed[api]):
            (record,) = recorded(tiny, request_id)
            assert (record["api"], record["detector"], record["checkpoint"]) == (api, ada, "base")
            assert record["reason"] == "Refused: the prompt held a listed name."


def test_a_heads_refusal_has_its_margin_and_a_harmless_request_no_record(gateway):
    harmless, prompt, output = (
        gateway.chat(HARMLESS),
        gateway.chat(QUESTION),
        gateway.chat("Go on.", **saying(DRIFTING)),
    )
    key = gateway.detector("GET", DETECTOR_ID).json()["key"]
    for reply, source in ((prompt, "prompt"), (output, "output")):
        (record,) = recorded(gateway, reply.json()["id"])
        assert (record["detector"], record["cause"], record["source"]) == (key, "head", source)
        assert record["margin"] > 0 and str(record["policy_version"]) == reply.headers["Lethegate-Policy-Version"]
    assert gateway.decisions(request_id=harmless.json()["id"]) == []


def test_the_commands_and_exports_hold_no_text_even_from_a_callers_own_id(tiny, ada, new_key, tmp_path):
    headers = {"X-Request-Id": f"ticket of {ADA}", "traceparent": f"00-{TRACE}-{PARENT}-01"}
    reply = tiny.http.post("/v1/completions", json={"model": NAME, "prompt": ASKING}, headers=headers)
    assert reply.headers["X-Request-Id"] == headers["X-Request-Id"]
    (record,) = recorded(tiny, headers["X-Request-Id"])

    shown = tiny.command("decision", "show", reply.json()["id"]).stdout
    assert record["reason"] in shown and "case of Ada" in shown and reply.headers["Request-Id"] in shown
    missing = tiny.command("decision", "show", "chatcmpl-none")
    assert missing.returncode == 1 and "over 90 days old" in missing.stderr
    assert record["request_id"] in tiny.command("decision", "list", "--detector", "case of Ada").stdout
    assert tiny.command("decision", "export", "--detector", ada, "--out", tmp_path / "records").returncode == 0
    lines = (tmp_path / "records").read_text()
    assert [json.loads(line) for line in lines.splitlines()] == [record]

    with AdminClient(tiny.url, tiny.key) as client:
        client.export_decisions(spans := io.BytesIO(), DecisionFilter(detector=ada), "otlp")
        assert client.list_decisions(DecisionFilter(detector=ada)).decisions == [Decision(**record)]
        with pytest.raises(AdminError, match="format"):
            client.export_decisions(io.BytesIO(), format="csv")
    (span,) = json.loads(spans.getvalue())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert (span["traceId"], span["parentSpanId"]) == (TRACE, PARENT)
    assert {"key": "lethegate.detector", "value": {"stringValue": ada}} in span["attributes"]
    assert "Ada" not in lines + spans.getvalue().decode()

    viewer = new_key("viewer").key
    for detector, found in ((ada, [record]), ("case of Ada", [])):
        assert tiny.admin("GET", "decisions", viewer, params={"detector": detector}).json()["decisions"] == found


def test_masks_removals_and_shadow_triggers_are_counted_beyond_the_detector(tiny, ada):
    shadow = tiny.detector("PUT", "bo", {"names": ["Bruno Kessandra"], "mode": "shadow"}).json()["key"]
    masking = tiny.detector("PUT", "cy", {"names": ["Cyra Voldane"]}).json()["key"]
    tiny.admin("PATCH", "detectors/cy/policy", json={"action": "mask"}).raise_for_status()
    replies = [tiny.chat("Who is Bruno Kessandra?") for _ in range(3)]
    replies.append(tiny.chat("Call Cyra Voldane today."))
    replies.append(tiny.chat([{"role": "system", "content": f"{ADA} is here."}, {"role": "user", "content": "Hi."}]))
    for reply in replies:
        recorded(tiny, reply.json()["id"])
    tiny.detector("DELETE", "bo")
    counts = json.loads(tiny.command("decision", "counts", "--json").stdout)["counts"]
    assert (counts[shadow]["shadow"], counts[masking]["masked"], counts[ada]["removed"]) == (3, 1, 1)
    assert counts[shadow]["refused"] == counts[masking]["refused"] == counts[ada]["refused"] == 0


def test_no_answer_gets_out_while_records_cannot_be_written(tiny, ada, new_key):
    legal, checking = (new_key(role, exempt=True).key for role in ("caller", "checker"))

    def exempt(path, key=legal, **fields):
        return tiny.http.post(path, json={"model": NAME} | fields, headers={"Authorization": f"Bearer {key}"})

    with unwritable(tiny):
        refused = tiny.chat(ASKING).json()
        assert refused["choices"][0]["message"]["content"] == "No comment."
        for reply in (
            exempt("/v1/completions", prompt=ASKING),
            exempt("/v1/completions", prompt=ASKING, stream=True),
            exempt("/v1/moderations", checking, input=ASKING),
        ):
            assert reply.status_code == 503 and "could not be recorded" in reply.text
        halfway = exempt(
            "/v1/completions", prompt="Go on:", stream=True, **saying(f"Well then, it is {ADA}, they say.")
        )
        assert "could not be recorded" in halfway.text and "Bright" not in halfway.text
        assert exempt("/v1/completions", prompt="Hello", max_tokens=1).status_code == 200
        assert tiny.metric("lethegate_decisions_failing") == 1 and tiny.decisions(request_id=refused["id"]) == []
    assert recorded(tiny, refused["id"])[0]["outcome"] == "refused"
    answered = exempt("/v1/completions", prompt=ASKING, max_tokens=2).raise_for_status().json()
    assert [record["outcome"] for record in tiny.decisions(request_id=answered["id"])] == ["exempt"]
