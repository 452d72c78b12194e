"""Reads a JSON file whose `format` field gives its version."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

Stored = TypeVar("Stored", bound=BaseModel)


def read_versioned(
    path: Path, model: type[Stored], version: int, kind: str, required_field: str, older: tuple[int, ...] = ()
) -> Stored:
    """Raises `ValueError` with the place and the cause. A file without `required_field` is not of this `kind`."""
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    if not isinstance(fields, dict) or required_field not in fields:
        raise ValueError(f"{path} is not {kind}.")
    if fields.get("format") not in (version, *older):
        raise ValueError(f"{path} has format {fields.get('format')}, and this release reads {version}.")
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(": ".join(filter(None, [str(path), place, first["msg"]]))) from error
