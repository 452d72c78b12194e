"""What the admin routes take from a request besides its body."""

from typing import Annotated

from fastapi import Depends
from fastapi.exceptions import RequestValidationError
from starlette.convertors import PathConvertor, register_url_convertor

from lethegate.formats.admin import MAX_ID_CHARACTERS
from lethegate.server.access import current_caller


class _Anything(PathConvertor):
    regex = r"[\s\S]*"  # line breaks too, so that every bad id reaches `checked_id`


register_url_convertor("anything", _Anything())


async def checked_id(id: str) -> str:
    check_id(id, ("path", "id"))
    return id


def check_id(id: str, place: tuple[str, ...]) -> None:
    if not (0 < len(id) <= MAX_ID_CHARACTERS and id.isprintable() and id == id.strip() and "/" not in id):
        rule = f"use 1 to {MAX_ID_CHARACTERS} printable characters, with no '/' and no space at either end"
        raise RequestValidationError([{"loc": place, "msg": rule}])


async def _actor() -> str:
    return current_caller.get().name


Id = Annotated[str, Depends(checked_id)]
Actor = Annotated[str, Depends(_actor)]
