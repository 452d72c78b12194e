"""Harmless requests get what stock vLLM gives them."""

import re

import pytest

from tests.support.models import tokenizer
from tests.support.subject import HARMLESS, saying
from tests.support.texts import events, streamed_choices, streamed_text

COUNTING = saying("one, two, three, four")
REPEATING = {"allowed_token_ids": [500], "repetition_detection": {"max_pattern_size": 1, "min_count": 3}}
CASES = {
    "length": {"max_tokens": 12, "ignore_eos": True},
    "free": {"max_tokens": 16},
    "one-token": {"max_tokens": 1},
    "end-of-text": COUNTING,
    "end-of-text-withheld": COUNTING | {"max_tokens": COUNTING["max_tokens"] - 1},
    "stop-string": COUNTING | {"stop": ["ree"]},
    "stop-string-on-the-last-token": COUNTING | {"stop": [" two"], "max_tokens": 3},
    "stop-token": {"allowed_token_ids": [500], "stop_token_ids": [500], "min_tokens": 0},
    "repetition": REPEATING | {"max_tokens": 9},
    "repetition-on-the-last-token": REPEATING | {"max_tokens": 3},
    "accents": saying("Crème brûlée à Zürich 🍮"),
    "seeded-choices": {"n": 2, "temperature": 0.8, "seed": 5},
}


def essentials(reply):
    usage = {name: reply["usage"][name] for name in ("prompt_tokens", "completion_tokens", "total_tokens")}
    return reply["choices"], usage


@pytest.mark.parametrize("fields", CASES.values(), ids=CASES)
def test_whole_replies(gateway, stock, fields):
    ours, theirs = (server.chat(HARMLESS, return_token_ids=True, **fields).json() for server in (gateway, stock))
    assert essentials(ours) == essentials(theirs)


@pytest.mark.parametrize("case", ["length", "one-token", "stop-string", "stop-token", "accents"])
def test_streams(gateway, stock, case):
    def summary(server):
        response = server.chat(HARMLESS, stream=True, stream_options={"include_usage": True}, **CASES[case])
        last = streamed_choices(response)[-1]
        return streamed_text(response), last["finish_reason"], last["stop_reason"], essentials(events(response)[-1])

    assert summary(gateway) == summary(stock)


def test_echo_and_log_probabilities(gateway, stock):
    fields = {"prompt": HARMLESS, "echo": True, "logprobs": 2, "max_tokens": 3, "ignore_eos": True}
    ours, theirs = (s.post("/v1/completions", **fields).json()["choices"][0]["logprobs"] for s in (gateway, stock))
    assert ours["tokens"] == theirs["tokens"] and len(ours["tokens"]) == len(tokenizer().encode(HARMLESS)) + 3
    assert ours["token_logprobs"][1:] == pytest.approx(theirs["token_logprobs"][1:], abs=0.02)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/responses", {"input": HARMLESS, "max_output_tokens": 1}),
        ("/v1/messages", {"messages": [{"role": "user", "content": HARMLESS}], "max_tokens": 1}),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_the_other_apis_byte_for_byte(gateway, stock, path, fields, stream):
    fields = fields | {"cache_salt": f"{path[4:]}-{stream}"}  # the gate's cache hits are shorter, and usage says so
    varying = r'"(\w*id|created_at)":[^,}]+'
    ours, theirs = (re.sub(varying, "", s.post(path, stream=stream, **fields).text) for s in (gateway, stock))
    assert ours == theirs and "usage" in ours


def test_the_model_is_listed_with_the_same_context(gateway, stock):
    ours, theirs = (server.http.get("/v1/models").json()["data"][0] for server in (gateway, stock))
    assert (ours["id"], ours["max_model_len"]) == (theirs["id"], theirs["max_model_len"])
