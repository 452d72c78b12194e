"""Refusals for /v1/completions and /v1/chat/completions, where each choice stands or falls alone."""

import json
from dataclasses import replace

from lethegate.server.call import REFUSED, Source
from lethegate.server.refusals.api import Api, Json, Refusal

_ECHOES = ("prompt_logprobs", "prompt_token_ids", "prompt_text")


class Completions(Api):
    name = "completions"
    has_tools = False
    last_frame = b"data: [DONE]\n\n"

    def refuse_whole(self, body: Json, refusal: Refusal) -> None:
        _blank(body, *_ECHOES)
        for choice in body["choices"]:
            if choice["finish_reason"] == REFUSED:
                own = _own_refusal(choice, refusal)
                _finish(choice, own)
                choice |= self._whole_text(choice, own)

    def begins_tool_call(self, event: Json) -> bool:
        return False

    def refusal_ends_stream(self, source: Source) -> bool:
        return False

    def refuse_stream(self, sent: list[Json], unsent: list[Json], refusal: Refusal) -> list[Json]:
        refused = {c["index"] for c in _choices(unsent) if c.get("finish_reason") == REFUSED}
        begun = {choice["index"] for choice in _choices(sent) if self._text(choice)}
        events = []
        for event in unsent:
            # vLLM sends one choice in each chunk, and none in the usage chunk.
            choice = next(iter(event.get("choices", [])), None)
            if choice is None or choice["index"] not in refused:
                events.append(event)
            elif choice.get("finish_reason") == REFUSED:
                own = _own_refusal(choice, refusal)
                _finish(choice, own)
                text = own.after(choice["index"] in begun)
                events += [event | {"choices": [last]} for last in self._last_choices(choice, text, own)]
            elif "role" in choice.get("delta", {}):  # anything else is an echo, or belongs to a tool call
                _blank(event, *_ECHOES)
                events.append(event)
        return events

    def frames(self, events: list[Json]) -> list[bytes]:
        return [f"data: {json.dumps(event)}\n\n".encode() for event in events]

    def _text(self, choice: Json) -> str | None:
        return choice.get("text")

    def _whole_text(self, choice: Json, refusal: Refusal) -> Json:
        return {"text": refusal.text}

    def _last_choices(self, choice: Json, text: str, refusal: Refusal) -> list[Json]:
        return [choice | {"text": text}]


class ChatCompletions(Completions):
    name = "chat"
    has_tools = True

    def begins_tool_call(self, event: Json) -> bool:
        return any(choice["delta"].get("tool_calls") for choice in event.get("choices", ()))

    def refusal_ends_stream(self, source: Source) -> bool:
        return source != "output"  # all choices share the one prompt

    def _text(self, choice: Json) -> str | None:
        return choice["delta"].get("content")

    def _whole_text(self, choice: Json, refusal: Refusal) -> Json:
        message = {"role": choice["message"]["role"], "refusal": None}
        return {"message": message | _content(refusal.text, refusal)}

    def _last_choices(self, choice: Json, text: str, refusal: Refusal) -> list[Json]:
        said = {"index": choice["index"], "delta": _content(text, refusal), "logprobs": None, "finish_reason": None}
        return [said, choice | {"delta": {}}]


def ends_a_refused_choice(events: list[Json]) -> bool:
    return any(choice.get("finish_reason") == REFUSED for choice in _choices(events))


def _content(text: str, refusal: Refusal) -> Json:
    # Chat pages show only `content`. Clients that parse JSON look at `refusal` first.
    return {"content": text} | ({"refusal": refusal.text} if refusal.has_own_field else {})


def _choices(events: list[Json]) -> list[Json]:
    return [choice for event in events for choice in event.get("choices", [])]


def _own_refusal(choice: Json, refusal: Refusal) -> Refusal:
    """Different detectors may have refused the choices, and `substitute_output` gave each its message."""
    return replace(refusal, text=choice.get("stop_reason") or refusal.text)


def _finish(choice: Json, refusal: Refusal) -> None:
    _blank(choice, "logprobs", "stop_reason", *_ECHOES)
    choice["finish_reason"] = "stop" if refusal.discreet else REFUSED


def _blank(part: Json, *fields: str) -> None:
    part.update({field: None for field in fields if field in part})
