"""Admin routes for the queue of cases."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from lethegate.control.cases.import_review import reviewed
from lethegate.control.plane import ControlPlane
from lethegate.formats.admin import MAX_ID_CHARACTERS
from lethegate.formats.cases import BulkChange, BulkResult, CasePage, CaseQuery, CaseSearch
from lethegate.formats.imports import CaseImport, ImportPreview, ImportResult, PreviewOptions
from lethegate.server import export_reader
from lethegate.server.access import OPERATE, VIEW, current_caller
from lethegate.server.admin.parameters import Actor, check_id
from lethegate.server.admin.uploads import FILE_BODY, read_body
from lethegate.server.routes import ADMIN


def router(control: ControlPlane) -> APIRouter:
    routes, cases = APIRouter(prefix=f"{ADMIN}/cases"), control.cases

    @routes.get("", dependencies=[VIEW])
    async def list_cases(query: Annotated[CaseQuery, Query()]) -> CasePage:
        """Gives a page of the cases, by default with what needs attention first, and the totals of all."""
        return await search_cases(CaseSearch(**dict(query)))

    @routes.post("/search", dependencies=[VIEW])
    async def search_cases(query: CaseSearch) -> CasePage:
        """Gives the same page for a search, whose words are thus kept out of URLs. Nothing is changed."""
        return await cases.page(query, may_see_names=current_caller.get().role != "viewer")

    @routes.post("/bulk", dependencies=[OPERATE])
    async def change_cases(change: BulkChange, actor: Actor) -> BulkResult:
        """Blocks, shadows or deletes all of the cases, or none. This is in force before it answers."""
        return await cases.change(change, actor)

    @routes.post("/preview", openapi_extra=FILE_BODY, dependencies=[OPERATE])
    async def preview_import(request: Request, options: Annotated[PreviewOptions, Query()]) -> ImportPreview:
        """Reads the body as an export of tickets, and gives its columns and the cases in it. Nothing is stored."""
        found = await read_body(request, export_reader, options.format, options.model_dump())
        return await asyncio.to_thread(lambda: reviewed(ImportPreview.model_validate(found), control.registry.snapshot))

    @routes.post("", status_code=202, dependencies=[OPERATE])
    async def import_cases(body: CaseImport, actor: Actor) -> ImportResult:
        """Opens cases with their due dates, in one transaction. One whose id exists is added to, and loses nothing."""
        for case_id in body.cases:
            check_id(case_id, ("body", "cases", case_id[:MAX_ID_CHARACTERS]))
        return await cases.add(body, actor)

    return routes
