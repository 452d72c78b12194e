"""Reads a forget-set file as people save them. It gives the file's examples, or says where and why it cannot."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import webencodings

from lethegate.formats.reader import json_values, markdown, people, prose, tables, workbooks
from lethegate.formats.reader.columns import ColumnMap, flag, unnamed
from lethegate.formats.reader.entries import Entry, FileRow, HeadedRows, Omission, ReadError, SetOptions
from lethegate.formats.reader.records import Contents, collect
from lethegate.formats.reader.subjects import is_a_list_of_names

__all__ = ["FORMATS", "ColumnMap", "Contents", "ReadError", "read_entries", "read_file"]

_TEXT_FORMATS: dict[str, Callable[[str, ColumnMap], Iterable[Entry | HeadedRows]]] = {
    "csv": tables.read_delimited,
    "tsv": tables.read_delimited,
    "json": json_values.read,
    "jsonl": json_values.read,
    "txt": prose.read_plain,
    "md": markdown.read_markdown,
}
_SUFFIXES = {"tab": "tsv", "psv": "csv", "ndjson": "jsonl", "text": "txt", "markdown": "md", "xlsm": "xlsx"}
FORMATS = (*_TEXT_FORMATS, "xlsx")


def read_file(
    path: Path, file_format: str | None = None, encoding: str = "utf-8", columns: ColumnMap | None = None
) -> Contents:
    """The format defaults to the file's suffix. A byte-order mark overrides `encoding`. Raises `ReadError`."""
    entries = read_entries(path, file_format, encoding, columns)
    try:
        return collect(entries)
    except ReadError as error:
        raise ReadError(f"{path}: {error}") from error


def read_entries(
    path: Path, file_format: str | None = None, encoding: str = "utf-8", columns: ColumnMap | None = None
) -> list[Entry]:
    """The file's rows with all their fields, for callers that need more than prompts and responses."""
    columns = columns or ColumnMap()
    try:
        return _under_usual_headings(read_parts(path, file_format, encoding, columns), columns)
    except ReadError as error:
        raise ReadError(f"{path}: {error}") from error


def read_parts(path: Path, file_format: str | None, encoding: str, columns: ColumnMap) -> list[Entry | HeadedRows]:
    """The file's tables under their own headings, and whatever else it holds."""
    suffix = path.suffix.lower().removeprefix(".")
    file_format = file_format or _SUFFIXES.get(suffix, suffix)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ReadError(error.strerror) from error
    if file_format not in FORMATS:
        raise ReadError(f"cannot tell the format from the name. Give --format, one of {', '.join(FORMATS)}")
    if not data:
        return []
    if file_format == "xlsx":
        parts = list(workbooks.read_workbook(data, columns))
    else:
        parts = list(_TEXT_FORMATS[file_format](_decode(data, encoding), columns))
    return list(_with_rows_gathered(parts, for_parts(columns, parts)))


def for_parts(columns: ColumnMap, parts: list[Entry | HeadedRows]) -> ColumnMap:
    """A whole set says itself who its people are."""
    return columns.for_examples() if any(isinstance(part, SetOptions) for part in parts) else columns


def _under_usual_headings(parts: list[Entry | HeadedRows], columns: ColumnMap) -> list[Entry]:
    if not parts:
        return []
    columns = for_parts(columns, parts)
    columns.check_present([label for part in parts if isinstance(part, HeadedRows) for label in part.labels])
    return [
        entry
        for part in parts
        for entry in (people.read_rows(part, columns) if isinstance(part, HeadedRows) else [part])
    ]


def _with_rows_gathered(found: Iterable[Entry | HeadedRows], columns: ColumnMap) -> Iterator[Entry | HeadedRows]:
    """A run of objects is a table whose headings are their keys, and bare texts are its first column."""
    for are_rows, group in groupby(found, lambda entry: isinstance(entry, FileRow)):
        if not are_rows:
            yield from group
            continue
        rows = [row for row in group if isinstance(row, FileRow)]
        if 1 in columns.numbers or (columns.header != "known" and columns.finds_people):
            rows = [replace(row, value={unnamed(1): row.value}) if isinstance(row.value, str) else row for row in rows]
        elif columns.required and columns.finds_people and is_a_list_of_names([row.value for row in rows]):
            yield Omission(f"read what look like names as examples. To list them as names, give {flag('1', 'name')}")
        labels = dict.fromkeys(label for row in rows if isinstance(row.value, Mapping) for label in row.value)
        yield HeadedRows(rows[0].where, list(labels), rows)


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
