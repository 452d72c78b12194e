"""Turns an uploaded file into a forget set, with the reader that the commands use. Nothing is registered."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request

from lethegate.formats.reader import FORMATS
from lethegate.server import upload_reader
from lethegate.server.access import OPERATE
from lethegate.server.routes import ADMIN
from lethegate.server.upload_reader import SubjectsUpload, Upload

READ_SECONDS = 30
FILE_BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}

# Not the file's name: that may be a person's, and proxies log URLs.
_Format = Annotated[str, Query(pattern=r"^[A-Za-z]{1,16}$", description=f"A suffix: {', '.join(FORMATS)}.")]
_Encoding = Annotated[str, Query(pattern=r"^[A-Za-z0-9_.:-]{1,40}$")]
_Columns = Annotated[
    list[str], Query(default_factory=list, description="HEADING=FIELD, as `--column`. Repeat for each.")
]

router = APIRouter()


@router.post(f"{ADMIN}/forget-sets/read", openapi_extra=FILE_BODY, dependencies=[OPERATE])
async def read_forget_set(request: Request, format: _Format, column: _Columns, encoding: _Encoding = "utf-8") -> Upload:
    """Reads the body as a file of this `format`, with any `column` mappings, and stores nothing.

    Answers 413 if reading takes over 30 seconds.
    """
    result = await read_body(request, upload_reader, format, {"encoding": encoding, "columns": column})
    return Upload.model_validate(result)


@router.post(f"{ADMIN}/forget-sets/read-subjects", openapi_extra=FILE_BODY, dependencies=[OPERATE])
async def read_subjects(
    request: Request, format: _Format, column: _Columns, encoding: _Encoding = "utf-8"
) -> SubjectsUpload:
    """Reads a file in the same way, and gives a forget set for each of its subjects."""
    options = {"encoding": encoding, "columns": column, "per_subject": True}
    return SubjectsUpload.model_validate(await read_body(request, upload_reader, format, options))


async def read_body(request: Request, module: ModuleType, suffix: str, options: Mapping[str, object]) -> object:
    """What that module makes of the body, as a file with this suffix."""
    return await asyncio.to_thread(_read, await request.body(), module, suffix, options)


def _read(data: bytes, module: ModuleType, suffix: str, options: Mapping[str, object]) -> object:
    try:
        with TemporaryDirectory() as folder:
            path = Path(folder, f"upload.{suffix}")
            path.write_bytes(data)
            # A workbook within the limits can still take minutes to read, and a thread could not be stopped.
            command = [sys.executable, "-P", "-m", module.__name__, str(path)]
            reader = subprocess.run(
                command, input=json.dumps(options).encode(), capture_output=True, timeout=READ_SECONDS
            )
    except subprocess.TimeoutExpired as error:
        raise HTTPException(
            413, f"The file took longer to read than the limit of {READ_SECONDS} s. Save it as CSV."
        ) from error
    except OSError as error:
        raise HTTPException(507, f"The file could not be kept for reading: {error.strerror}.") from error
    if reader.returncode:  # its traceback could quote the file, so it is not logged
        raise HTTPException(500, "The reader stopped on this file. Save it as CSV, and try again.")
    if isinstance(result := json.loads(reader.stdout), str):
        raise HTTPException(400, result)
    return result
