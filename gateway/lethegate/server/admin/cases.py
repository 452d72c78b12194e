"""Admin routes for the queue of cases."""

from typing import Annotated

from fastapi import APIRouter, Query

from lethegate.control.plane import ControlPlane
from lethegate.formats.cases import BulkChange, BulkResult, CasePage, CaseQuery, CaseSearch
from lethegate.server.access import OPERATE, VIEW, current_caller
from lethegate.server.admin.parameters import Actor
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

    return routes
