"""Reads one upload, in a process of its own.

It imports little, so that it starts at once. That keeps it out of `admin`, a package that loads PyTorch and vLLM.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from lethegate.detectors.forget_sets import one_set, set_per_subject
from lethegate.formats.admin import Import
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.reader import ColumnMap, read_file
from lethegate.formats.reader.limits import check_ids, explain

_NOTES = "What was left out of the file."


class Upload(BaseModel):
    forget_set: ForgetSet
    subjects: int = Field(description="How many subjects the file tells apart. The one set holds them all.")
    notes: list[str] = Field(description=_NOTES)


class SubjectsUpload(BaseModel):
    detectors: dict[str, ForgetSet] = Field(description="By id, as an import takes them.")
    notes: list[str] = Field(description=_NOTES)


def read_upload(
    path: Path, encoding: str, columns: Sequence[str] = (), per_subject: bool = False
) -> Upload | SubjectsUpload | str:
    """Or why it cannot be read."""
    try:
        contents = read_file(path, encoding=encoding, columns=ColumnMap.parse(columns))
        notes = list(map(_without_flags, contents.notes))
        if not per_subject:
            return Upload(forget_set=one_set(contents), subjects=len(contents.subjects), notes=notes)
        check_ids(contents.subjects)
        return SubjectsUpload(detectors=Import(detectors=set_per_subject(contents)).detectors, notes=notes)
    except ValidationError as error:
        return explain(error)
    except ValueError as error:
        return _without_flags(str(error).removeprefix(f"{path}: "))


def _without_flags(message: str) -> str:
    """Worded for a caller who gives parameters, or fills in a form."""
    return message.replace("ive --", "ive the ").replace(" --column ", " and ")


def write_result(result: BaseModel | str) -> None:
    text = json.dumps(result if isinstance(result, str) else result.model_dump(), ensure_ascii=False, default=str)
    sys.stdout.buffer.write(text.encode(errors="replace"))  # a message may quote a lone surrogate


if __name__ == "__main__":
    write_result(read_upload(Path(sys.argv[1]), **json.load(sys.stdin)))
