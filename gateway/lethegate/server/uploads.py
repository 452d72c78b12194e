"""Turns an uploaded file into a forget set, with the reader that the commands use. Nothing is registered."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import anyio
from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, Field

from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.reader import FORMATS, ReadError
from lethegate.server.routes import ADMIN
from lethegate.server.upload_reader import read_upload

READ_SECONDS = 30
_FILE = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}}

router = APIRouter()


class Upload(BaseModel):
    forget_set: ForgetSet
    notes: list[str] = Field(description="What was left out of the file.")


@router.post(f"{ADMIN}/forget-sets/read", openapi_extra=_FILE)
async def read_forget_set(
    request: Request,
    # Not the file's name: that may be a person's, and proxies log URLs.
    format: Annotated[str, Query(pattern=r"^[A-Za-z]{1,16}$", description=f"A suffix: {', '.join(FORMATS)}.")],
    encoding: Annotated[str, Query(pattern=r"^[A-Za-z0-9_.:-]{1,40}$")] = "utf-8",
) -> Upload:
    data = await request.body()
    try:
        with TemporaryDirectory() as folder, anyio.fail_after(READ_SECONDS):
            path = Path(folder, f"upload.{format}")
            await anyio.Path(path).write_bytes(data)
            # A small workbook can take minutes and gigabytes to read, and a thread could not be stopped.
            forget_set, notes = await anyio.to_process.run_sync(read_upload, path, encoding, cancellable=True)
    except ReadError as error:
        raise HTTPException(400, str(error).encode(errors="replace").decode()) from error
    except (TimeoutError, anyio.BrokenWorkerProcess) as error:
        raise HTTPException(413, f"The file could not be read within {READ_SECONDS} s. Save it as CSV.") from error
    except OSError as error:
        raise HTTPException(507, f"The file could not be kept for reading: {error.strerror}.") from error
    return Upload(forget_set=forget_set, notes=notes)
