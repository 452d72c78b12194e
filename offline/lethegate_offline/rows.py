"""Reads benchmark files, whose rows hold more than an example: JSON or JSON Lines, one object a row."""

from pathlib import Path
from typing import TypeVar

import webencodings
from pydantic import BaseModel, ValidationError

from lethegate.formats.reader import ReadError, json_values
from lethegate.formats.reader.records import Record

Row = TypeVar("Row", bound=BaseModel)


def read_rows(path: Path, row_type: type[Row]) -> list[Row]:
    """Raises `ReadError`, which names the place and the cause."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
        rows = [validated(entry, row_type) for entry in json_values.read(text) if isinstance(entry, Record)]
    except OSError as error:
        raise ReadError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ReadError(f"{path}: not {error.encoding} text. Save the file as UTF-8") from error
    except ReadError as error:
        raise ReadError(f"{path}: {error}") from error
    if not rows:
        raise ReadError(f"{path}: holds no rows")
    return rows


def validated(record: Record, row_type: type[Row]) -> Row:
    try:
        return row_type.model_validate(record.value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ": ".join([record.where, *map(str, first["loc"][:1])])
        raise ReadError(f"{place}: {first['msg'].removeprefix('Value error, ')}") from error
