"""Admin routes for evidence. It holds no personal text, so a viewer may export it."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response

from lethegate.control.plane import ControlPlane
from lethegate.formats.evidence import Evidence, PublicKey, Timeline
from lethegate.formats.history import HistoryCheck
from lethegate.server.access import VIEW
from lethegate.server.admin.parameters import Id
from lethegate.server.routes import ADMIN

_ZIP = "application/zip"
_EventNumber = Annotated[int | None, Query(ge=0, lt=2**31)]


def router(control: ControlPlane) -> APIRouter:
    routes, evidence = APIRouter(prefix=ADMIN), control.evidence

    @routes.get("/subjects/{id}/timeline", dependencies=[VIEW])
    async def get_timeline(name: Id) -> Timeline:
        """Gives one subject's history in the plain words of its evidence."""
        return await evidence.timeline(name)

    @routes.get("/subjects/{id}/evidence", dependencies=[VIEW])
    async def get_evidence(name: Id) -> Evidence:
        """Gives what was done about one subject, unsigned."""
        return await evidence.gather(name)

    @routes.get(
        "/subjects/{id}/evidence.zip",
        dependencies=[VIEW],
        response_class=Response,
        responses={200: {"content": {_ZIP: {}}}},
    )
    async def export_evidence(name: Id) -> Response:
        """Gives the same as JSON and as a page, with their signature, in a ZIP file."""
        return Response(await asyncio.to_thread((await evidence.export(name)).zipped), media_type=_ZIP)

    @routes.get("/evidence/public-key", dependencies=[VIEW])
    async def get_public_key() -> PublicKey:
        """Gives the key with which exports are verified."""
        return evidence.public_key

    @routes.get("/history/check", dependencies=[VIEW])
    async def check_history(through: _EventNumber = None) -> HistoryCheck:
        """Hashes the history again, up to the event numbered `through`, and says where its chain breaks."""
        return await asyncio.to_thread(control.registry.database.history.check, through)

    return routes
