"""Admin routes for decision records."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import StreamingResponse

from lethegate.control.decisions.spans import otlp_line
from lethegate.control.plane import ControlPlane
from lethegate.formats.decisions import (
    MAX_PAGE,
    Decision,
    DecisionCounts,
    DecisionExport,
    DecisionFilter,
    DecisionPage,
    DecisionQuery,
)
from lethegate.server.access import VIEW, current_caller
from lethegate.server.routes import ADMIN

_LINES = "application/x-ndjson"


def router(control: ControlPlane) -> APIRouter:
    routes, recorder = APIRouter(prefix=ADMIN), control.recorder

    async def resolved(wanted: DecisionFilter) -> DecisionFilter:
        """A viewer may not learn whether an id exists, since it could be a name."""
        await recorder.flush()
        record = control.registry.records.get(wanted.detector or "")
        if record and current_caller.get().role != "viewer":
            return wanted.model_copy(update={"detector": record.key})
        return wanted

    @routes.get("/decisions", dependencies=[VIEW])
    async def list_decisions(query: Annotated[DecisionQuery, Query()]) -> DecisionPage:
        """Finds decision records by `request_id`, `detector`, `key`, `outcome`, `since` and `until`."""
        found = await asyncio.to_thread(recorder.store.search, await resolved(query), query.limit + 1, query.before)
        page = found[: query.limit]
        following = page[-1].id if len(found) > len(page) else None
        return DecisionPage(decisions=page, next=following, retention_days=recorder.retention_days)

    @routes.get(
        "/decisions/export",
        response_class=StreamingResponse,
        responses={200: {"content": {_LINES: {"schema": {"type": "string", "format": "binary"}}}}},
        dependencies=[VIEW],
    )
    async def export_decisions(query: Annotated[DecisionExport, Query()]) -> StreamingResponse:
        """Gives all that match the same filters. `format=jsonl` has a record on each line, and `otlp` has spans."""
        wanted = await resolved(query)

        def lines(page: list[Decision]) -> Iterator[str]:
            while page:
                yield otlp_line(page) if query.format == "otlp" else "".join(f"{d.model_dump_json()}\n" for d in page)
                page = recorder.store.search(wanted, MAX_PAGE, page[-1].id)

        # The first page is read here, while a failure can still be an error status.
        first = await asyncio.to_thread(recorder.store.search, wanted, MAX_PAGE)
        return StreamingResponse(lines(first), media_type=_LINES)

    @routes.get("/decision-counts", dependencies=[VIEW])
    async def count_decisions() -> DecisionCounts:
        """Counts each detector's decisions on all replicas. The counts outlive the records and the detector."""
        await recorder.flush()
        return DecisionCounts(counts=await asyncio.to_thread(recorder.store.counts))

    return routes
