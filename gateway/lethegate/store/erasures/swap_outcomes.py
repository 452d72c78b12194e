"""Moves on the jobs whose checkpoint was swapped in, failed to be, or went stale while it waited for approval."""

from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from lethegate.formats.erasure_jobs import OPEN_STATUSES, JobStatus
from lethegate.store.connection import Connection
from lethegate.store.erasures.transitions import Row, end, requeue, update
from lethegate.store.standing import Standings
from lethegate.store.tables import erasure_jobs as jobs
from lethegate.store.tables import swaps

_OTHER_MODEL = "The served model changed before the swap, so the edit is made again on the model that is served now."
_OTHER_FACTS = "The examples changed after the audit, or it no longer stands, so the edit is made again."
_REMOVED = "The edited model was removed before the swap, so the edit is made again."


class _Move(NamedTuple):
    job: Row
    status: JobStatus
    reason: str | None = None
    swap: int | None = None


def follow_swaps(database: Connection) -> None:
    """Takes the writers' lock only if there is something to write."""
    with database.reading() as connection:
        if not list(_moves(connection)):
            return
    with database.changing(step=0) as (connection, version):
        follow_swaps_within(connection, version)


def follow_swaps_within(connection: sa.Connection, version: int) -> None:
    """For a change that depends on a job's status, so that no swap can begin or end in between."""
    for job, status, reason, swap in list(_moves(connection)):
        if status == "queued_for_edit":
            requeue(connection, job, reason, attempts=None, interruptions=job.interruptions + 1)
        elif status in OPEN_STATUSES:
            update(connection, job, status=status, reason=reason, swap=swap)
        else:
            end(connection, version, job, status, reason)


def _moves(connection: sa.Connection) -> Iterator[_Move]:
    """A swap counts whoever asked for it, since the checkpoint can also be activated like any other."""
    waiting = connection.execute(sa.select(jobs).where(jobs.c.status.in_(["awaiting_approval", "swapping"]))).all()
    if not waiting:
        return
    standings = Standings(connection)
    newest = connection.execute(sa.select(swaps).order_by(swaps.c.number.desc()).limit(1)).first()
    running = newest if newest and newest.status in ("preparing", "rolling") else None
    for job in waiting:
        own = connection.execute(sa.select(swaps).where(swaps.c.number == job.swap)).first()
        edited = standings.checkpoints.get(job.checkpoint)
        if running:
            if running.checkpoint == job.checkpoint and job.swap != running.number:
                yield _Move(job, "swapping", swap=running.number)
        elif standings.active.id == job.checkpoint or (own and own.status == "done"):
            standing = standings.subject(job.key, None, False).standing
            yield _Move(job, "done") if standing.erased else _Move(job, "failed", standing.summary)
        elif job.discovery is None:  # it was purged or deleted during the swap
            yield _Move(job, "cancelled")
        elif edited is None or edited.removed_at:
            yield _Move(job, "queued_for_edit", _REMOVED)
        elif edited.parent != standings.active.id:
            yield _Move(job, "queued_for_edit", _OTHER_MODEL)
        elif not standings.vouching_audit(job.key, edited):
            yield _Move(job, "queued_for_edit", _OTHER_FACTS)
        elif newest and newest.checkpoint == job.checkpoint and newest.status == "failed":
            if (job.status, job.swap) != ("awaiting_approval", newest.number):
                yield _Move(job, "awaiting_approval", f"The swap failed. {newest.error}", newest.number)
        elif job.status == "swapping":
            yield _Move(job, "awaiting_approval", "The swap failed.", job.swap)
