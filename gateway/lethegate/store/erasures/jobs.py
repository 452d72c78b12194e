"""What people read of erasure jobs, and do with them. A change that the job's state forbids raises `JobStateError`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from lethegate.formats.erasure_jobs import (
    OPEN_STATUSES,
    Discovery,
    ErasureJob,
    ErasureJobList,
    FailedAttempt,
    JobProgress,
)
from lethegate.store.connection import Connection, in_utc
from lethegate.store.erasures import transitions
from lethegate.store.erasures.swap_outcomes import follow_swaps, follow_swaps_within
from lethegate.store.erasures.transitions import IS_OPEN, JobStateError, Row
from lethegate.store.erasures.wording import summary
from lethegate.store.erasures.workers import running_workers
from lethegate.store.history import event
from lethegate.store.tables import detectors
from lethegate.store.tables import erasure_jobs as jobs

ENDED_LISTED = 100
ATTEMPTS = TypeAdapter(list[FailedAttempt])
HOLDS_THE_MODEL = jobs.c.status.in_(["editing", "awaiting_approval", "swapping"])

_SHOWN = [column for column in jobs.c if column.name != "discovery"]


class ErasureJobStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def latest(self) -> dict[str, ErasureJob]:
        """The newest job of each subject that has one, by key."""
        newest = sa.select(sa.func.max(jobs.c.number)).group_by(jobs.c.key)
        return {job.key: job for job in self._listing(jobs.c.number.in_(newest)).jobs}

    def recent(self) -> ErasureJobList:
        """Every open job, and those that ended last."""
        ended = sa.select(jobs.c.number).where(~IS_OPEN).order_by(jobs.c.ended_at.desc()).limit(ENDED_LISTED)
        return self._listing(IS_OPEN | jobs.c.number.in_(ended))

    def of(self, key: str) -> ErasureJobList:
        return self._listing(jobs.c.key == key)

    def get(self, number: int) -> ErasureJob | None:
        return next(iter(self._listing(jobs.c.number == number).jobs), None)

    def discovery(self, number: int) -> Discovery | None:
        """After the review, only what it kept."""
        with self._connection.reading() as connection:
            text = connection.scalar(sa.select(jobs.c.discovery).where(jobs.c.number == number))
        return Discovery.model_validate_json(text) if text else None

    def start(self, key: str, actor: str) -> int:
        """Gives the job's number."""
        with self._connection.changing(step=0) as (connection, version):
            follow_swaps_within(connection, version)
            if not connection.scalar(sa.select(detectors.c.key).where(detectors.c.key == key, ~detectors.c.purged)):
                raise JobStateError("This subject's examples were purged or deleted, so there is nothing to erase by.")
            if connection.scalar(sa.select(jobs.c.number).where(jobs.c.key == key, IS_OPEN)):
                raise JobStateError("This subject already has an erasure under way.")
            row = {"key": key, "status": "queued_for_discovery", "requested_by": actor}
            insert = jobs.insert().values(requested_at=datetime.now(UTC), **row).returning(jobs.c.number)
            number: int = connection.execute(insert).scalar_one()
            connection.execute(event(version, "erasure_requested", actor, key, job=number))
        return number

    def accept_review(self, number: int, kept: Discovery, actor: str) -> None:
        with self._job(number) as (connection, version, job):
            if job.status != "awaiting_review":
                raise JobStateError("This erasure is not waiting for a review.")
            left_out = len(Discovery.model_validate_json(job.discovery).facts) - len(kept.facts)
            transitions.update(connection, job, status="queued_for_edit", discovery=kept.model_dump_json())
            counts: dict[str, Any] = {"facts": len(kept.facts), "left_out": left_out}
            connection.execute(event(version, "erasure_reviewed", actor, job.key, job=number, **counts))

    def cancel(self, number: int, actor: str) -> None:
        with self._job(number) as (connection, version, job):
            if job.status == "swapping":
                raise JobStateError("The edited model is being swapped in. Wait for that, and then roll back.")
            if job.status not in OPEN_STATUSES:
                raise JobStateError("This erasure has already ended.")
            transitions.cancel(connection, version, job, None, actor)

    @contextmanager
    def _job(self, number: int) -> Iterator[tuple[sa.Connection, int, Row]]:
        with self._connection.changing(step=0) as (connection, version):
            follow_swaps_within(connection, version)
            yield connection, version, connection.execute(sa.select(jobs).where(jobs.c.number == number)).one()

    def _listing(self, wanted: sa.ColumnElement[bool]) -> ErasureJobList:
        follow_swaps(self._connection)
        with self._connection.reading() as connection:
            rows = connection.execute(sa.select(*_SHOWN).where(wanted).order_by(jobs.c.number.desc())).all()
            edit = connection.execute(sa.select(jobs.c.key, jobs.c.status).where(HOLDS_THE_MODEL)).all()
            workers = running_workers(connection)
        shown = [_shown(row, edit, bool(row.lease) and row.worker not in workers) for row in rows]
        return ErasureJobList(jobs=shown, workers=list(workers.values()))


def _shown(row: Row, edit: Sequence[Row], is_stalled: bool) -> ErasureJob:
    """`edit` has the jobs of the one edit that is under way."""
    progress = JobProgress.model_validate_json(row.progress) if row.progress else None
    is_in_edit = any((other.key, other.status) == (row.key, row.status) for other in edit)
    return ErasureJob.model_validate(
        in_utc(row)
        | {
            "summary": summary(row.status, progress, is_stalled, edit[0].status if edit else None),
            "progress": progress,
            "stalled": is_stalled,
            "attempts": ATTEMPTS.validate_json(row.attempts or "[]"),
            "batch": [other.key for other in edit if is_in_edit and other.key != row.key],
        }
    )
