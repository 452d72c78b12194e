"""What the admin routes take from a request besides its body."""

import re
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.exceptions import RequestValidationError
from starlette.convertors import PathConvertor, register_url_convertor

from lethegate.formats.admin import MAX_ID_CHARACTERS
from lethegate.server.access import current_caller

_KEY = re.compile(r"[0-9a-f]{12}")


class _Anything(PathConvertor):
    regex = r"[\s\S]*"  # line breaks too, so that every bad id reaches `checked_id`


register_url_convertor("anything", _Anything())


async def checked_id(id: str) -> str:
    check_id(id, ("path", "id"))
    if current_caller.get().role == "viewer" and not _KEY.fullmatch(id):  # or 200 and 404 would confirm a guessed name
        raise HTTPException(403, "A viewer must give a detector's key, since its id could be a name.")
    return id


def check_id(id: str, place: tuple[str, ...]) -> None:
    if not (0 < len(id) <= MAX_ID_CHARACTERS and id.isprintable() and id == id.strip() and "/" not in id):
        rule = f"use 1 to {MAX_ID_CHARACTERS} printable characters, with no '/' and no space at either end"
        raise RequestValidationError([{"loc": place, "msg": rule}])


async def _actor() -> str:
    return current_caller.get().name


Id = Annotated[str, Depends(checked_id)]
Actor = Annotated[str, Depends(_actor)]
