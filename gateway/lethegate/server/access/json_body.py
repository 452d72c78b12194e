"""Reads untrusted JSON so that neither its size nor its shape can hold up the server."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lethegate.server.call import Failure, NotAdmittedError

MAX_DEPTH = 100

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CHUNK = 2**20


class Outline(NamedTuple):
    depth: int
    containers: int  # objects and lists
    values: int


def bad_request(message: str, param: str = "body") -> NotAdmittedError:
    return NotAdmittedError(Failure(400, f"{param}: {message}", param))


def outline(data: bytes) -> Outline:
    """Without building any value, which for millions of them would take seconds."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    in_string, level, depth, containers, commas = False, 0, 0, 0, 0
    for start in range(0, len(marks), _CHUNK):
        chunk = np.frombuffer(marks[start : start + _CHUNK], np.uint8)
        quoted = np.logical_xor.accumulate(chunk == ord('"')) ^ in_string
        bare, in_string = chunk[~quoted], bool(quoted[-1])
        opens, closes = ((bare == one) | (bare == other) for one, other in (b"[{", b"]}"))
        levels = level + np.cumsum(opens.astype(np.int32) - closes)
        level, depth = int(levels[-1]) if len(levels) else level, int(levels.max(initial=depth))
        containers, commas = containers + int(opens.sum()), commas + int((bare == ord(",")).sum())
    return Outline(depth, containers, containers + commas + 1)


def check_depth(found: Outline, param: str = "body") -> None:
    if found.depth > MAX_DEPTH:
        raise bad_request(f"the JSON is nested more than {MAX_DEPTH} levels deep", param)


def parse(data: bytes) -> Any:
    """With the parser that the routes use, so that both read the same request. Check its depth first."""
    try:
        body = json.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise bad_request(f"not UTF-8, at byte {error.start}") from None
    except json.JSONDecodeError as error:
        raise bad_request(f"not JSON, at character {error.pos}: {error.msg}") from None
    except ValueError:
        raise bad_request("a number has too many digits") from None
    if may_hold_surrogate(data) or b'"arguments"' in data:
        _check_texts(body, ())
    return body


def may_hold_surrogate(data: bytes) -> bool:
    return _ESCAPED_SURROGATE.search(data) is not None


def _check_texts(value: Any, within: tuple[object, ...], is_decoded: bool = False) -> None:
    for path, text in _texts(value, within):
        if not text.isascii() and (found := _SURROGATE.search(text)):
            cause = f"a lone surrogate (\\u{ord(found[0]):04x}) at character {found.start()} is not valid Unicode"
            raise bad_request(f"{cause}. The text may have been cut inside an emoji", _name(path))
        if path[-1:] == ("arguments",) and not is_decoded:  # JSON within a string, which vLLM decodes
            data = text.encode()
            check_depth(outline(data), _name(path))
            if may_hold_surrogate(data):
                with suppress(ValueError):
                    _check_texts(json.loads(text), path, is_decoded=True)


def _texts(value: Any, path: tuple[object, ...]) -> Iterator[tuple[tuple[object, ...], str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield path, key
            yield from _texts(inner, (*path, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            if isinstance(inner, str | dict | list):
                yield from _texts(inner, (*path, index))


def _name(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))[:200] or "body"
