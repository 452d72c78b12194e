"""What one request may ask for."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lethegate.server import routes
from lethegate.server.access import json_body
from lethegate.server.access.json_body import MAX_DEPTH
from lethegate.server.access.limits import Limits
from lethegate.server.call import NotAdmittedError
from tests.support.servers import NAME

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
LIMITS = Limits(messages=2048, choices=16, body_seconds=30, context=100_000)
SAID = {"role": "user", "content": "a"}
TEXTS = st.text('"\\[]{},aé')
JSON = st.recursive(st.integers() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=12)
READ_BODIES = [*routes.GENERATION, "/v1/messages/count_tokens", "/tokenize", "/detokenize", routes.MODERATIONS]


def check(path, **body):
    return LIMITS.check(path, json.dumps(body).encode())


def depth_and_containers(value):
    if not isinstance(value, list | dict):
        return 0, 0
    inner = [depth_and_containers(one) for one in (value.values() if isinstance(value, dict) else value)]
    return 1 + max((depth for depth, _ in inner), default=0), 1 + sum(count for _, count in inner)


@settings(deadline=None, database=None, max_examples=60)
@given(JSON, st.integers(1, 9))
def test_the_outline_agrees_with_the_parsed_value(value, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_body, "_CHUNK", chunk)
        assert json_body.outline(json.dumps(value).encode())[:2] == depth_and_containers(value)


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        (CHAT, {"messages": [SAID] * 2049}, "messages"),
        ("/tokenize", {"messages": [SAID] * 2049}, "messages"),
        ("/v1/responses", {"input": [SAID] * 2049}, "input"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}] * 20_000}]}, "body"),
        (CHAT, {"messages": [{"role": "user", "content": ["a"] * 60_000}]}, "body"),
        (CHAT, {"tools": [{}] * 60_000}, "body"),
        (CHAT, {"stop": [None] * 60_000, "prompt": [1] * 60_000}, "body"),
        (COMPLETIONS, {"prompt": [1] * 60_000 + [None]}, "body"),
        *((CHAT, {"n": n}, "n") for n in (17, 128.0, "128", 10**30)),
        (COMPLETIONS, {"prompt": ["a"] * 17}, "prompt"),
        (COMPLETIONS, {"prompt": [[1, 2]] * 9, "n": 2}, "n"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_too_much_is_refused_with_the_limit(path, body, param):
    with pytest.raises(NotAdmittedError, match=r"at most (2,048 messages|16 choices)") as refused:
        check(path, **body)
    assert (refused.value.failure.status, refused.value.failure.param) == (400, param)


def test_a_huge_chat_is_refused_without_being_parsed(monkeypatch):
    monkeypatch.delattr(json_body, "parse")
    with pytest.raises(NotAdmittedError, match="at most 2,048 messages"):
        check(CHAT, messages=[SAID] * 300_000)


def test_what_is_within_the_limits_passes():
    call = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": '{"a": "😀"}'}}]}
    assert check(CHAT, messages=[call] * 2048, n=16).choices == 16
    assert check(COMPLETIONS, prompt=[[1] * 99_000] * 2, n=3).choices == 6
    assert check(COMPLETIONS, prompt=[1] * 99_000).choices == check("/detokenize", tokens=[1] * 99_000).choices == 1
    assert check(CHAT, messages=[{"role": "user", "content": "[" * 500 + r"\ud800"}], n="many").choices == 1
    assert check(CHAT, user="ann").end_user == check(CHAT, metadata={"user_id": "ann"}).end_user != "ann"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (rb'{"a": [{"\udc00": 1}]}', r"a\.0: a lone surrogate \(\\udc00\)"),
        (rb'{"arguments": "{\"a\": \"\\ud800\"}"}', r"arguments\.a: a lone surrogate"),
        (b'{"arguments": "' + b"[" * 5000 + b'"}', "arguments: the JSON is nested"),
        (b'{"a": "\xed\xa0\x80"}', "not UTF-8"),
        ('{"n": 128}'.encode("utf-16-le"), "not JSON"),
        (b'{"n": 128, "a": NaN}', "at most 16"),
        (b'{"n": ' + b"1" * 5000 + b"}", "too many digits"),
        (b"[]", "JSON object"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_odd_json_names_its_cause(data, cause):
    with pytest.raises(NotAdmittedError, match=cause):
        LIMITS.check(CHAT, data)


@pytest.mark.parametrize("path", [*READ_BODIES, routes.SCORE, routes.DETECTORS])
def test_bad_json_gets_an_error_in_the_routes_own_shape(tiny, path):
    headers = {"Authorization": f"Bearer {tiny.key}"} if routes.is_admin(path) else {}
    cut = json.dumps({"model": NAME, "messages": [{"role": "user", "content": "Hi \ud83d"}]})
    for data, cause in [
        (cut, "messages.0.content: a lone surrogate"),
        ("[" * 100_000, f"more than {MAX_DEPTH} levels"),
    ]:
        reply = tiny.http.post(path, content=data, headers=headers | {"Content-Type": "application/json"})
        error = reply.json()["error"]
        assert (reply.status_code, error["type"]) == (400, "invalid_request_error") and cause in error["message"]
        assert reply.json().get("type") == ("error" if path.startswith("/v1/messages") else None)


def test_a_text_far_beyond_the_context_never_reaches_the_tokeniser(tiny):
    for path in ("/tokenize", COMPLETIONS):
        reply = tiny.post(path, prompt="a " * 5_000_000)
        assert reply.status_code == 413 and "limit of" in reply.json()["error"]["message"]
