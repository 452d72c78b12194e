"""Reads files whose rows hold more than an example, with the example reader's own parsers."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import webencodings
from pydantic import BaseModel, ValidationError

from lethegate.formats.reader import ReadError, json_values, tables
from lethegate.formats.reader.records import Entry, Record

Row = TypeVar("Row", bound=BaseModel)


def read_rows(path: Path, row_type: type[Row]) -> list[Row]:
    """From JSON or JSON Lines. Raises `ReadError`, which names the place and the cause."""
    try:
        rows = [validated(record, row_type) for record in records(path.read_bytes(), "json")]
    except OSError as error:
        raise ReadError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ReadError(f"{path}: not {error.encoding} text. Save the file as UTF-8") from error
    except ReadError as error:
        raise ReadError(f"{path}: {error}") from error
    if not rows:
        raise ReadError(f"{path}: holds no rows")
    return rows


def records(data: bytes, file_format: str, encoding: str = "utf-8") -> list[Record]:
    """The rows of JSON, CSV, TSV or a workbook. Other formats give none."""

    def text() -> str:
        return io.StringIO(webencodings.decode(data, encoding, errors="strict")[0], newline=None).read()

    entries: Iterable[Entry] = ()
    if file_format in ("json", "jsonl"):
        entries = json_values.read(text())
    elif file_format in ("csv", "tsv"):
        entries = tables.read_delimited(text())
    elif file_format == "xlsx":
        entries = tables.read_workbook(data)
    return [entry for entry in entries if isinstance(entry, Record)]


def validated(record: Record, row_type: type[Row]) -> Row:
    try:
        return row_type.model_validate(record.value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ": ".join([record.where, *map(str, first["loc"][:1])])
        raise ReadError(f"{place}: {first['msg'].removeprefix('Value error, ')}") from error
