"""The readers' limits, and the words in which any limit is reported."""

from collections.abc import Collection

from pydantic import BaseModel, ValidationError

from lethegate.formats.admin import MAX_BODY_BYTES, MAX_DETECTORS
from lethegate.formats.reader.entries import ReadError

MAX_WORKBOOK_BYTES = 100 * 2**20  # unpacked
MAX_LIST_DEPTH = 50

_LISTS = {
    "names": "names in one forget set",
    "forget": "examples in one forget set",
    "retain": "near misses in one forget set",
    "detectors": "subjects",
}


def over_limit(count: int, things: str, limit: int) -> str:
    return f"has {count:,} {things}, and the limit is {limit:,}"


def check_mebibytes(size: int, what: str, limit: int, advice: str) -> None:
    if size > limit:
        raise ReadError(f"{over_limit(-(-size // 2**20), f'MiB {what}', limit // 2**20)} MiB. {advice}")


def check_request_size(body: BaseModel) -> None:
    check_mebibytes(len(body.model_dump_json().encode()), "to send in one request", MAX_BODY_BYTES, "Split the file")


def check_count(ids: Collection[str]) -> None:
    if len(ids) > MAX_DETECTORS:
        raise ReadError(over_limit(len(ids), _LISTS["detectors"], MAX_DETECTORS))


def check_ids(ids: Collection[str]) -> None:
    check_count(ids)
    if unfit := next((own for own in ids if "/" in own or not own.isprintable()), None):
        raise ReadError(
            f"{unfit!r} cannot be an id, which has only printable characters and no '/'. Add a 'Ticket' column"
        )


def explain(error: ValidationError, text: str = "a text") -> str:
    """The first fault. `text` is what to call a string that is too long."""
    first = error.errors()[0]
    limit = first.get("ctx", {}).get("max_length", 0)
    if first["type"] == "string_too_long":
        return f"{text} {over_limit(len(first['input']), 'characters', limit)}"
    if first["type"] == "too_long" and limit:
        things = _LISTS.get(field := str(first["loc"][0]), field.replace("_", " "))
        advice = ". `lethegate detector import` makes a set for each subject" if field == "names" else ""
        return over_limit(len(first["input"]), things, limit) + advice
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
