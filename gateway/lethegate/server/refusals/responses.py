"""Refusals for /v1/responses."""

from uuid import uuid4

from lethegate.server.call import Failure
from lethegate.server.refusals.api import Api, Json, Refusal

_OPENING = ("response.created", "response.in_progress")
_FINAL = ("response.completed", "response.incomplete")


class Responses(Api):
    name = "responses"

    def begins_tool_call(self, event: Json) -> bool:
        return "item" in event and event["item"]["type"] not in ("message", "reasoning")

    def refuse_whole(self, body: Json, refusal: Refusal) -> None:
        _conclude(body, [_message(refusal.text, refusal)], refusal)

    def refuse_stream(self, sent: list[Json], unsent: list[Json], refusal: Refusal) -> list[Json]:
        events = [event for event in unsent if event["type"] in _OPENING]
        items = [event["item"] for event in sent if event["type"] == "response.output_item.done"]
        added = [event["item"] for event in sent if event["type"] == "response.output_item.added"]
        index = len(added)
        if len(added) > len(items):
            own = [event for event in sent if event.get("item_id") == added[-1]["id"]]
            if refusal.expects_json and added[-1]["type"] == "message":
                # Clients parse each text that is done, so half of the JSON is withdrawn instead.
                events.append(_done(added[-1] | {"status": "incomplete", "content": []}, index - 1))
            else:
                text = "".join(event["delta"] for event in own if event["type"].endswith("text.delta"))
                items.append(_cut_short(added[-1], text))
                events += _closing(items[-1], index - 1) if own else [_done(items[-1], index - 1)]
        items.append(_message(refusal.after(any(item["type"] == "message" for item in items)), refusal))
        events += _opening(items[-1], index) + _closing(items[-1], index)
        for final in (event for event in unsent if event["type"] in _FINAL):
            _conclude(final["response"], items, refusal)
            # The openai client's stream helper waits for this type, whatever the status inside it.
            events.append(final | {"type": "response.completed"})
        return [event | {"sequence_number": number} for number, event in enumerate(events, len(sent))]

    def error_event(self, failure: Failure, sent: list[Json]) -> Json:
        error = self.error_body(failure)["error"]
        # The format puts these fields at the top. The openai client raises only when it also finds "error".
        return error | {"type": "error", "code": error["type"], "error": error, "sequence_number": len(sent)}


def _conclude(response: Json, items: list[Json], refusal: Refusal) -> None:
    details = None if refusal.discreet else {"reason": "content_filter"}
    response |= {"output": items, "status": "incomplete" if details else "completed", "incomplete_details": details}
    response |= {"input_messages": None, "output_messages": None}


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _message(text: str, refusal: Refusal) -> Json:
    part = {"type": "refusal", "refusal": refusal.text} if refusal.has_own_field else _output_text(text)
    return {
        "type": "message",
        "id": f"msg_{uuid4().hex[:16]}",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }


def _cut_short(item: Json, text: str) -> Json:
    part = _output_text(text) if item["type"] == "message" else {"type": "reasoning_text", "text": text}
    return item | {"status": "incomplete", "content": [part]}


def _part_of(item: Json, index: int) -> tuple[Json, str, Json]:
    """Its one part, the field with that part's text, and what every event about the part carries."""
    part = item["content"][0]
    place = {"item_id": item["id"], "output_index": index, "content_index": 0}
    return part, "refusal" if part["type"] == "refusal" else "text", place


def _opening(item: Json, index: int) -> list[Json]:
    part, field, place = _part_of(item, index)
    empty = item | {"status": "in_progress", "content": []}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": empty},
        {"type": "response.content_part.added", **place, "part": part | {field: ""}},
        {"type": f"response.{part['type']}.delta", **place, "delta": part[field], "logprobs": []},
    ]


def _closing(item: Json, index: int) -> list[Json]:
    part, field, place = _part_of(item, index)
    return [
        {"type": f"response.{part['type']}.done", **place, field: part[field], "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
        _done(item, index),
    ]


def _done(item: Json, index: int) -> Json:
    return {"type": "response.output_item.done", "output_index": index, "item": item}
