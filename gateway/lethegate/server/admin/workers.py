"""Admin routes for `lethegate worker`. Each that names a lease answers 410 once it is lost, and changes nothing."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path

from lethegate.control.plane import ControlPlane
from lethegate.formats.audit_reports import NewReport
from lethegate.formats.erasure_jobs import Claim, Claimed, Heartbeat, LeaseNote, LeaseResult
from lethegate.server.access import WORK
from lethegate.server.admin.parameters import Actor, Id
from lethegate.server.routes import ADMIN

Token = Annotated[str, Path(pattern=r"^[0-9a-f]{32}$")]


def router(control: ControlPlane) -> APIRouter:
    routes, leases = APIRouter(prefix=ADMIN), control.registry.database.leases

    @routes.post("/leases", dependencies=[WORK])
    async def claim_jobs(claim: Claim) -> Claimed:
        """Leases the next batch of erasure jobs, beginning with any that this worker or a silent one left."""
        return Claimed(lease=await asyncio.to_thread(leases.claim, claim))

    @routes.post("/leases/{lease}/heartbeat", status_code=204, dependencies=[WORK])
    async def renew_lease(lease: Token, beat: Heartbeat) -> None:
        """Reports progress, and keeps other workers off the batch for a minute. Answers 410 once the lease is lost."""
        await asyncio.to_thread(leases.heartbeat, lease, beat)

    @routes.post("/leases/{lease}/history", status_code=204, dependencies=[WORK])
    async def add_lease_note(lease: Token, note: LeaseNote, actor: Actor) -> None:
        """Adds a fixed note to the history of one of the lease's subjects."""
        await asyncio.to_thread(leases.add_note, lease, note, actor)

    @routes.post("/leases/{lease}/audits/{id}", status_code=204, dependencies=[WORK])
    async def add_lease_report(lease: Token, name: Id, report: NewReport) -> None:
        """Keeps the report of one subject's audit."""
        await asyncio.to_thread(leases.add_report, lease, await control.subjects.key_of(name), report)

    @routes.post("/leases/{lease}/result", status_code=204, dependencies=[WORK])
    async def finish_lease(lease: Token, result: LeaseResult, actor: Actor) -> None:
        """Ends the lease with each subject's outcome, and adds the checkpoint that passed. It swaps nothing."""
        await control.erasures.finish(lease, result, actor)

    @routes.delete("/workers/{worker}", status_code=204, dependencies=[WORK])
    async def remove_worker(worker: Token) -> None:
        """Says that a worker is stopping, so that another can take its batch over at once."""
        await asyncio.to_thread(leases.leave, worker)

    return routes
