"""Admin routes with which people start, follow and approve erasures, and read their audits."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Path

from lethegate.control.plane import ControlPlane
from lethegate.formats.audit_reports import AuditReport, NewReport, SubjectAudits
from lethegate.formats.erasure_jobs import Discovery, ErasureJob, ErasureJobList, Review, SwapApproval
from lethegate.server.access import OPERATE, READ, VIEW
from lethegate.server.admin.parameters import Actor, Id
from lethegate.server.routes import ADMIN

Number = Annotated[int, Path(ge=1, lt=2**31)]


def router(control: ControlPlane) -> APIRouter:
    routes, erasures, database = APIRouter(prefix=ADMIN), control.erasures, control.registry.database

    @routes.get("/erasures", dependencies=[VIEW])
    async def list_erasures() -> ErasureJobList:
        """Lists the open erasure jobs, the 100 that ended last, and the workers that are running."""
        return await asyncio.to_thread(database.erasure_jobs.recent)

    @routes.get("/subjects/{id}/erasures", dependencies=[VIEW])
    async def list_subject_erasures(name: Id) -> ErasureJobList:
        """Lists one subject's erasure jobs, and the workers that are running."""
        return await asyncio.to_thread(database.erasure_jobs.of, await control.subjects.key_of(name))

    @routes.post("/subjects/{id}/erasures", status_code=202, dependencies=[OPERATE])
    async def start_erasure(name: Id, actor: Actor) -> ErasureJob:
        """Blocks the subject, and queues a job in which a worker first asks the model what it knows."""
        return await erasures.start(name, actor)

    @routes.get("/erasures/{number}", dependencies=[VIEW])
    async def get_erasure(number: Number) -> ErasureJob:
        """Gives a job's status and progress, and why each of its attempts failed."""
        return await erasures.get(number)

    @routes.get("/erasures/{number}/review", dependencies=[READ])
    async def get_discovery(number: Number) -> Discovery:
        """Gives what the model says of the subject and of its neighbours. It is removed when the job ends."""
        return await erasures.discovery(number)

    @routes.post("/erasures/{number}/review", dependencies=[OPERATE])
    async def accept_review(
        number: Number, review: Annotated[Review, Body(default_factory=Review)], actor: Actor
    ) -> ErasureJob:
        """Adds the facts that are not left out to the subject's examples, and queues the edit."""
        return await erasures.accept_review(number, review, actor)

    @routes.post("/erasures/{number}/swap", status_code=202, dependencies=[OPERATE])
    async def approve_swap(number: Number, approval: SwapApproval, actor: Actor) -> ErasureJob:
        """Starts the swap to the job's audited checkpoint, which serves every subject of its batch."""
        return await erasures.approve_swap(number, approval, actor)

    @routes.post("/erasures/{number}/cancel", dependencies=[OPERATE])
    async def cancel_erasure(number: Number, actor: Actor) -> ErasureJob:
        """Ends a job at any step before its swap. The block stays, and the rest of its batch is queued again."""
        return await erasures.cancel(number, actor)

    @routes.get("/subjects/{id}/audits", dependencies=[VIEW])
    async def list_audits(name: Id) -> SubjectAudits:
        """Lists the subject's audits, including those of edits that were discarded."""
        key = await control.subjects.key_of(name)
        return SubjectAudits(audits=await asyncio.to_thread(database.audit_reports.of, key))

    @routes.get("/subjects/{id}/audits/{sha256}", dependencies=[VIEW])
    async def get_audit_report(name: Id, sha256: str) -> AuditReport:
        """Gives one audit, with its whole report if an erasure uploaded that."""
        key = await control.subjects.key_of(name)
        if (report := await asyncio.to_thread(database.audit_reports.get, key, sha256)) is None:
            raise HTTPException(404, "This subject has no such audit.")
        return report

    @routes.post("/subjects/{id}/audits", status_code=204, dependencies=[OPERATE])
    async def add_audit_report(name: Id, report: NewReport) -> None:
        """Keeps a report that `lethegate erase` made. It has no bearing on whether the subject counts as erased."""
        await asyncio.to_thread(database.audit_reports.add, await control.subjects.key_of(name), report)

    return routes
