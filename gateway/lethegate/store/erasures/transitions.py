"""The changes of a job's status that people, workers and swaps share. Each runs within `Connection.changing`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from lethegate.formats.erasure_jobs import OPEN_STATUSES, JobStatus
from lethegate.formats.history import Action
from lethegate.store.history import SERVER, event
from lethegate.store.tables import erasure_jobs as jobs

Row = sa.Row[*tuple[Any, ...]]

IS_OPEN = jobs.c.status.in_(OPEN_STATUSES)
UNLEASED = {"lease": None, "worker": None, "progress": None}

_BATCH_CHANGED = "Another subject was taken out of the same edit, so it is made again."
_LAST_EVENTS: dict[JobStatus, Action] = {
    "nothing_to_erase": "nothing_to_erase",
    "failed": "erasure_stopped",
    "cancelled": "erasure_cancelled",
}


class JobStateError(Exception):
    """The job is not in a state that allows this. Nothing was written."""


def check_awaits_swap(connection: sa.Connection, number: int, checkpoint: str) -> None:
    waiting = jobs.c.number == number, jobs.c.status == "awaiting_approval", jobs.c.checkpoint == checkpoint
    if not connection.scalar(sa.select(jobs.c.number).where(*waiting)):
        raise JobStateError("This erasure has just been cancelled or queued again, so nothing was swapped.")


def update(connection: sa.Connection, job: Row, **values: Any) -> None:
    connection.execute(jobs.update().where(jobs.c.number == job.number).values(values))


def requeue(connection: sa.Connection, job: Row, reason: str | None = None, **values: Any) -> None:
    status = "queued_for_discovery" if job.status == "discovering" else "queued_for_edit"
    update(connection, job, status=status, reason=reason, checkpoint=None, swap=None, **UNLEASED, **values)


def end(
    connection: sa.Connection, version: int, job: Row, status: JobStatus, reason: str | None, actor: str = SERVER
) -> None:
    update(connection, job, status=status, reason=reason, ended_at=datetime.now(UTC), discovery=None, **UNLEASED)
    if action := _LAST_EVENTS.get(status):
        connection.execute(event(version, action, actor, job.key, job=job.number))


def cancel(connection: sa.Connection, version: int, job: Row, reason: str | None, actor: str) -> None:
    """The rest of its batch starts again, since their edit would have erased this subject too."""
    same_batch = jobs.c.lease == job.lease if job.lease else jobs.c.checkpoint == job.checkpoint
    if job.lease or job.checkpoint:
        for other in connection.execute(sa.select(jobs).where(IS_OPEN, same_batch, jobs.c.key != job.key)).all():
            requeue(connection, other, None if other.status == "discovering" else _BATCH_CHANGED)
    end(connection, version, job, "cancelled", reason, actor)


def remove_personal_text(connection: sa.Connection, version: int, keys: Sequence[str], actor: str) -> None:
    """For a purge or a deletion, which also ends an open job. A swap that is under way runs to its end."""
    own = jobs.c.key.in_(keys)
    connection.execute(jobs.update().where(own).values(discovery=None, reason=None, attempts=None))
    for job in connection.execute(sa.select(jobs).where(own, IS_OPEN, jobs.c.status != "swapping")).all():
        cancel(connection, version, job, "The subject's examples were purged or deleted.", actor)
