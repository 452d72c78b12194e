"""Takes personal text out of what a viewer is sent. A text field is hidden unless it is listed here."""

import asyncio
import re
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lethegate.formats.checkpoints import BASE
from lethegate.server.access.caller import current_caller

HIDDEN = "(hidden from viewers)"

# Fields that hold only the server's own words, or the names of staff, teams and machines.
_PLAIN = {
    "Adapter": {"name"},
    "Approval": {"route", "requested_by", "decided_by"},
    "Case": {"label", "summary", "teams"},
    "CaseReason": {"text"},
    "CaseTotals": {"summary"},
    "Checkpoint": {"method"},
    "Cover": {"way", "detail"},
    "Decision": {"id", "request_id", "api", "key", "team", "trace_id", "parent_span_id"},
    "DecisionPage": {"next"},
    "Detector": {"notice"},
    "DetectorPolicy": {"teams"},
    "ErasureJob": {"summary", "requested_by"},
    "Entry": {"actor", "text"},
    "Event": {"actor"},
    "FailedAttempt": {"method"},
    "Finding": {"check"},
    "Identity": {"key_id", "name"},
    "PolicyStatus": {"gate"},
    "Progress": {"stage"},
    "Replica": {"name"},
    "Standing": {"summary", "caution"},
    "Swap": {"actor"},
    "TeamStatus": {"name"},
    "Worker": {"name"},
}
_WITHOUT_NAMES = {"Evidence", "PublicKey", "SubjectAudits", "AuditReport"}  # made to be handed out
# Objects whose keys the code names.
_MEASURES = {"scores", "estimates", "counts", "requests", "by_protection", "by_concern", "hard_recalls"}
_SERVER_MADE = re.compile(rf"{BASE}|[0-9a-f]{{12}}|[0-9a-f]{{16}}|[0-9a-f]{{64}}")


def without_personal_text(model: BaseModel) -> BaseModel:
    fields = {name: getattr(model, name) for name in _text_fields(type(model))}
    update = {name: _hidden(name, value) for name, value in fields.items()}
    if fields.get("id") and "key" in fields:  # the operator's id may be a name
        update["id"] = fields["key"]
    return model.model_copy(update=update)


def hiding_from_viewers(app: ASGIApp) -> ASGIApp:
    async def hide(scope: Scope, receive: Receive, send: Send) -> None:
        start: Message = {}

        async def send_hidden(message: Message) -> None:
            model = getattr(scope.get("route"), "response_model", None)
            if message["type"] == "http.response.start" and model and message["status"] < 300:
                return start.update(message)
            if start and model:
                message["body"] = await asyncio.to_thread(_rewritten, model, message["body"])
                MutableHeaders(scope=start)["content-length"] = str(len(message["body"]))
                await send(start)
            await send(message)

        await app(scope, receive, send_hidden if current_caller.get().role == "viewer" else send)

    return hide


def _rewritten(model: type[BaseModel], body: bytes) -> bytes:
    return without_personal_text(model.model_validate_json(body)).model_dump_json().encode()


def _hidden(name: str, value: Any) -> Any:
    match value:
        case BaseModel():
            return without_personal_text(value)
        case str():
            return value if _SERVER_MADE.fullmatch(value) else HIDDEN
        case list() if name == "forms":  # even their kinds and number say something of a name
            return []
        case list():
            return [shown for item in value if (shown := _hidden(name, item)) is not HIDDEN]
        case dict() if name == "details":  # the history has no free text, but for older releases' reasons
            return value | ({"override": HIDDEN} if isinstance(value.get("override"), str) else {})
        case dict():
            kept = [key for key in value if name in _MEASURES or _SERVER_MADE.fullmatch(key)]
            return {key: _hidden(name, value[key]) for key in kept}
    return value


@cache
def _text_fields(model: type[BaseModel]) -> list[str]:
    if model.__name__ in _WITHOUT_NAMES:
        return []
    plain = _PLAIN.get(model.__name__, set())
    return [name for name, field in model.model_fields.items() if name not in plain and not _is_fixed(field.annotation)]


def _is_fixed(annotation: Any) -> bool:
    """Whether it allows only listed words, as a `Literal` does."""
    if arguments := get_args(annotation):
        return all(map(_is_fixed, arguments))
    return isinstance(annotation, str | int) or annotation is type(None)
