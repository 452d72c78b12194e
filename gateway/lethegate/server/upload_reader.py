"""The part of an upload that runs in a worker process. It imports little, so that the worker starts at once."""

from pathlib import Path

from pydantic import ValidationError

from lethegate.detectors.mixed import one_set
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.reader import ReadError, read_file


def read_upload(path: Path, encoding: str) -> tuple[ForgetSet, list[str]]:
    """The set, and notes on what was left out. Raises `ReadError`, worded for a caller with no path and no flags."""
    try:
        contents = read_file(path, encoding=encoding)
        return one_set(contents), contents.notes
    except ValidationError as error:
        first = error.errors()[0]
        raise ReadError(": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))) from None
    except ReadError as error:
        raise ReadError(str(error).removeprefix(f"{path}: ").replace("ive --", "ive the ")) from None
