"""A stream is read as JSON, however vLLM may come to space or order it."""

import asyncio
import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from lethegate.server.call import REFUSED, Call
from lethegate.server.refusals.api import Refusal
from lethegate.server.routes import GENERATION
from lethegate.server.settings import GateSettings
from lethegate.server.streaming.reply import ReplySender
from lethegate.vllm_backend.frontend.requests import check_candidates

CHAT = "/v1/chat/completions"
TOOL_CALLS = {
    CHAT: {"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0, "function": {"name": "look"}}]}}]},
    "/v1/responses": {"type": "response.output_item.added", "item": {"name": "look", "type": "function_call"}},
    "/v1/messages": {"type": "content_block_start", "content_block": {"name": "look", "type": "tool_use"}},
}
TEXTS = {
    CHAT: {"choices": [{"index": 0, "delta": {"content": '"tool_calls":[{', "tool_calls": []}}]},
    "/v1/responses": {"type": "response.output_item.added", "item": {"type": "message"}},
    "/v1/messages": {"type": "content_block_start", "content_block": {"type": "text"}},
}
any_spacing = pytest.mark.parametrize("separators", [(",", ":"), (" , ", " : ")])


def sent_so_far(path, call, events, separators):
    sent = []

    async def send(message):
        sent.append(message.get("body", b""))

    async def stream():
        reply = ReplySender(send, call, GENERATION[path], GateSettings("No.", False, 0, False, False))
        await reply(
            {"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]}
        )
        for event in events:
            frame = f"data: {json.dumps(event, separators=separators)}\n\n".encode()
            await reply({"type": "http.response.body", "body": frame, "more_body": True})

    asyncio.run(stream())
    return [json.loads(line[6:]) for line in b"".join(sent).splitlines() if line]


@any_spacing
@pytest.mark.parametrize("path", TOOL_CALLS)
def test_text_streams_and_a_tool_call_waits_for_the_end(path, separators):
    assert sent_so_far(path, Call(started=True), [TEXTS[path], TOOL_CALLS[path]], separators) == [TEXTS[path]]


@pytest.mark.parametrize("kind", ["custom_tool_call", "mcp_call", "tool_search_call", "a_kind_yet_to_come"])
def test_every_kind_of_responses_tool_call_waits_for_the_end(kind):
    events = [TEXTS["/v1/responses"], {"type": "response.output_item.added", "item": {"type": kind}}, {"delta": "ls"}]
    assert sent_so_far("/v1/responses", Call(started=True), events, (",", ":")) == events[:1]


@any_spacing
def test_a_refused_choice_gets_the_refusal_while_others_stream_on(separators):
    ended = {"choices": [{"index": 1, "delta": {}, "finish_reason": REFUSED}]}
    call = Call(started=True, refusal=("head", "output"))
    first, said, last = sent_so_far(CHAT, call, [TEXTS[CHAT], ended], separators)
    assert (first, said["choices"][0]["delta"], last) == (TEXTS[CHAT], {"content": "No."}, ended)


def test_each_refused_choice_gets_its_own_detectors_message():
    ended = [{"index": i, "finish_reason": REFUSED, "stop_reason": text} for i, text in enumerate(["Ask HR.", "No."])]
    body = {"choices": ended}
    GENERATION["/v1/completions"].refuse_whole(body, Refusal("Ask HR.", discreet=False, structured=False))
    assert [(choice["text"], choice["stop_reason"]) for choice in body["choices"]] == [("Ask HR.", None), ("No.", None)]


def test_a_responses_stream_that_vllm_ends_as_incomplete_still_ends():
    """vLLM 0.36 does so for gpt-oss when there is no output."""
    unsent = [{"type": "response.incomplete", "response": {}}]
    last = GENERATION["/v1/responses"].refuse_stream([], unsent, Refusal("No.", discreet=True, structured=False))[-1]
    assert (last["type"], last["response"]["status"]) == ("response.completed", "completed")


@pytest.mark.parametrize("limit,named,is_allowed", [(0, None, True), (0, [5], False), (1, [5], True), (-1, [5], True)])
def test_named_candidates_are_held_to_max_logprobs(limit, named, is_allowed):
    with nullcontext() if is_allowed else pytest.raises(Exception, match="--max-logprobs is 0"):
        check_candidates(SimpleNamespace(logprob_token_ids=named), limit)
