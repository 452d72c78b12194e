"""Reads a forget-set file as people save them. It gives the file's examples, or says where and why it cannot."""

from collections.abc import Callable, Iterable
from pathlib import Path

import webencodings

from lethegate.formats.reader import json_values, prose, tables
from lethegate.formats.reader.records import Contents, Entry, ReadError, collect

__all__ = ["FORMATS", "Contents", "ReadError", "read_entries", "read_file"]

_TEXT_FORMATS: dict[str, Callable[[str], Iterable[Entry]]] = {
    "csv": tables.read_delimited,
    "tsv": tables.read_delimited,
    "json": json_values.read,
    "jsonl": json_values.read,
    "txt": prose.read_plain,
    "md": prose.read_markdown,
}
_SUFFIXES = {"tab": "tsv", "psv": "csv", "ndjson": "jsonl", "text": "txt", "markdown": "md", "xlsm": "xlsx"}
FORMATS = (*_TEXT_FORMATS, "xlsx")


def read_file(path: Path, file_format: str | None = None, encoding: str = "utf-8") -> Contents:
    """The format defaults to the file's suffix. A byte-order mark overrides `encoding`. Raises `ReadError`."""
    entries = read_entries(path, file_format, encoding)
    try:
        return collect(entries)
    except ReadError as error:
        raise ReadError(f"{path}: {error}") from error


def read_entries(path: Path, file_format: str | None = None, encoding: str = "utf-8") -> list[Entry]:
    """The file's rows with all their fields, for callers that need more than prompts and responses."""
    suffix = path.suffix.lower().removeprefix(".")
    file_format = file_format or _SUFFIXES.get(suffix, suffix)
    try:
        data = path.read_bytes()
        if file_format not in FORMATS:
            raise ReadError(f"cannot tell the format from the name. Give --format, one of {', '.join(FORMATS)}")
        if file_format == "xlsx":
            return list(tables.read_workbook(data))
        return list(_TEXT_FORMATS[file_format](_decode(data, encoding)))
    except OSError as error:
        raise ReadError(f"{path}: {error.strerror}") from error
    except ReadError as error:
        raise ReadError(f"{path}: {error}") from error


def _decode(data: bytes, encoding: str) -> str:
    advice = "Save the file as UTF-8, or give --encoding (such as windows-1252 or utf-16)"
    try:
        text, _ = webencodings.decode(data, encoding, errors="strict")
    except LookupError as error:
        raise ReadError(f"unknown encoding {encoding!r}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ReadError(f"line {line}: not {error.encoding} text. {advice}") from error
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ReadError(f"line {line}: holds a zero byte, so it is not {encoding} text. {advice}")
    return text
