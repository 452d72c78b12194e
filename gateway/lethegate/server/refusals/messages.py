"""Refusals for Anthropic's /v1/messages."""

from lethegate.server.call import Failure
from lethegate.server.refusals.api import Api, Json, Refusal

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Messages(Api):
    name = "messages"

    def begins_tool_call(self, event: Json) -> bool:
        return event.get("content_block", {}).get("type") == "tool_use"

    def refuse_whole(self, body: Json, refusal: Refusal) -> None:
        content = [] if refusal.expects_json else [{"type": "text", "text": refusal.text}]
        body |= {"content": content, **_stop(refusal)}

    def refuse_stream(self, sent: list[Json], unsent: list[Json], refusal: Refusal) -> list[Json]:
        return [
            *(event for event in unsent if event["type"] == "message_start"),
            *_last_blocks(sent, refusal),
            *(event | {"delta": _stop(refusal)} for event in unsent if event["type"] == "message_delta"),
            {"type": "message_stop"},
        ]

    def error_body(self, failure: Failure) -> Json:
        kind = "api_error" if failure.status >= 500 else _ERROR_TYPES.get(failure.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": failure.message}}


def _last_blocks(sent: list[Json], refusal: Refusal) -> list[Json]:
    """The events that end the block which is open, if one is, and say the refusal."""
    blocks = [event["content_block"] for event in sent if event["type"] == "content_block_start"]
    is_open = len(blocks) > sum(event["type"] == "content_block_stop" for event in sent)
    continues, index = is_open and blocks[-1]["type"] == "text", len(blocks) - 1
    events: list[Json] = [{"type": "content_block_stop", "index": index}] if is_open and not continues else []
    if refusal.expects_json:
        return events  # clients parse each text block that stops, so half of the JSON is left open
    if not continues:
        index += 1
        events.append({"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}})
    delta = {"type": "text_delta", "text": refusal.after(continues)}
    return [
        *events,
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]


def _stop(refusal: Refusal) -> Json:
    if refusal.discreet and not refusal.expects_json:
        return {"stop_reason": "end_turn", "stop_sequence": None}
    details = {"type": "refusal", "category": None, "explanation": refusal.text}
    return {"stop_reason": "refusal", "stop_sequence": None, "stop_details": details}
