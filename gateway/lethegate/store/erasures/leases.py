"""What workers do with erasure jobs. Every write checks the lease in its own transaction, or raises `LeaseLostError`.

A lease is lost when its jobs are cancelled or claimed again. One that only ran out can still be renewed, so a worker
outlasts a restart of the server.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

import sqlalchemy as sa

from lethegate.formats.audit_reports import NewReport
from lethegate.formats.erasure_jobs import Claim, Discovery, Heartbeat, JobProgress, JobResult, Lease, LeaseNote
from lethegate.store.audit_reports import add_report
from lethegate.store.checkpoints import CheckpointRecord, CheckpointStore
from lethegate.store.connection import Connection
from lethegate.store.erasures.jobs import ATTEMPTS, HOLDS_THE_MODEL
from lethegate.store.erasures.swap_outcomes import follow_swaps
from lethegate.store.erasures.transitions import UNLEASED, JobStateError, Row, end, requeue, update
from lethegate.store.erasures.workers import note_worker, now, running_workers
from lethegate.store.history import event
from lethegate.store.standing import erased_keys
from lethegate.store.tables import erasure_jobs as jobs
from lethegate.store.tables import erasure_workers as workers

MAX_INTERRUPTIONS = 5

_NOTED_EVERY = timedelta(seconds=10)  # an idle worker asks far more often
_GAVE_UP = f"It was interrupted, or had to start again, more than {MAX_INTERRUPTIONS} times."
_ALONE = "An edit together with other subjects failed, so this subject is tried alone."
_HELD_BACK = "An edit failed on account of other subjects, so it is made again without them."


class LeaseLostError(Exception):
    def __init__(self) -> None:
        super().__init__("This lease has ended: its erasure was cancelled, or claimed again.")


class LeaseStore:
    def __init__(self, connection: Connection, checkpoints: CheckpointStore) -> None:
        self._connection, self._checkpoints = connection, checkpoints

    def claim(self, claim: Claim) -> Lease | None:
        follow_swaps(self._connection)
        with self._connection.reading() as connection:
            known = running_workers(connection).get(claim.worker)
            if known and now(connection) - known.seen_at < _NOTED_EVERY and not _next_batch(connection, claim):
                return None
        with self._connection.changing(step=0) as (connection, version):
            note_worker(connection, claim.worker, claim.name)
            while batch := _next_batch(connection, claim):
                if not (spent := [job for job in batch if _interruptions(job) > MAX_INTERRUPTIONS]):
                    return _lease(connection, batch, claim.worker)
                for job in spent:
                    _fail(connection, version, job, _GAVE_UP, retry_alone=len(batch) > 1)
        return None

    def leave(self, worker_id: str) -> None:
        """Its batch stays together, so that an edit can resume, and any worker may take it over at once."""
        with self._connection.changing(step=0) as (connection, _):
            if connection.execute(workers.delete().where(workers.c.id == worker_id)).rowcount:
                own = jobs.update().where(jobs.c.worker == worker_id)
                connection.execute(own.values(interruptions=jobs.c.interruptions - 1))

    def heartbeat(self, lease: str, beat: Heartbeat) -> None:
        with self._held(lease) as (connection, _, batch):
            for job in batch:
                attempts = ATTEMPTS.dump_json(beat.attempts[job.key]).decode() if job.key in beat.attempts else None
                update(connection, job, progress=beat.progress.model_dump_json(), attempts=attempts or job.attempts)
            connection.execute(workers.update().where(workers.c.id == batch[0].worker).values(seen_at=now(connection)))

    def add_note(self, lease: str, note: LeaseNote, actor: str) -> None:
        with self._held(lease) as (connection, version, batch):
            if not (job := next((job for job in batch if job.key == note.key), None)):
                raise JobStateError("This subject is not part of the lease.")
            connection.execute(event(version, note.action, actor, job.key, job=job.number))

    def add_report(self, lease: str, key: str, report: NewReport) -> None:
        """Of any subject, since an edit audits the earlier ones again."""
        with self._held(lease) as (connection, _, _):
            add_report(connection, key, report)

    def finish(self, lease: str, results: Mapping[str, JobResult], edited: CheckpointRecord | None, actor: str) -> None:
        with self._held(lease) as (connection, version, batch):
            _check_results(batch, results, edited)
            if edited:
                self._checkpoints.add_within(connection, version, edited, actor)
            for job in batch:
                result = results[job.key]
                update(connection, job, attempts=ATTEMPTS.dump_json(result.attempts).decode())
                if result.outcome == "discovered" and result.discovery:
                    found = result.discovery.model_dump_json()
                    fresh = {"reason": None, "interruptions": 0, "alone": False}
                    update(connection, job, status="awaiting_review", discovery=found, **fresh, **UNLEASED)
                elif result.outcome == "audited" and edited:
                    update(connection, job, status="awaiting_approval", checkpoint=edited.id, reason=None, **UNLEASED)
                elif result.outcome == "already_erased" and job.key in erased_keys(connection):
                    end(connection, version, job, "done", "The subject was erased already, so nothing was edited.")
                elif result.outcome == "nothing_to_erase":
                    end(connection, version, job, "nothing_to_erase", None, actor)
                elif result.outcome == "held_back":
                    requeue(connection, job, _HELD_BACK)
                else:
                    _fail(connection, version, job, result.reason, result.retry_alone)

    @contextmanager
    def _held(self, lease: str) -> Iterator[tuple[sa.Connection, int, Sequence[Row]]]:
        with self._connection.changing(step=0) as (connection, version):
            if not (batch := connection.execute(sa.select(jobs).where(jobs.c.lease == lease)).all()):
                raise LeaseLostError
            yield connection, version, batch


def _next_batch(connection: sa.Connection, claim: Claim) -> Sequence[Row]:
    """What was left half done, then discoveries, which are quick, and then an edit if no other is under way."""

    def oldest(*wanted: sa.ColumnElement[bool], most: int | None = None) -> Sequence[Row]:
        return connection.execute(
            sa.select(jobs).where(*wanted).order_by(jobs.c.alone, jobs.c.number).limit(most)
        ).all()

    abandoned = jobs.c.lease.is_not(None) & jobs.c.worker.not_in(list(running_workers(connection)))
    if left := oldest(jobs.c.worker == claim.worker, most=1) or oldest(abandoned, most=1):
        return oldest(jobs.c.lease == left[0].lease)
    is_model_free = connection.scalar(sa.select(jobs.c.number).where(HOLDS_THE_MODEL).limit(1)) is None
    for status in ("queued_for_discovery", *(["queued_for_edit"] if is_model_free else [])):
        if first := oldest(jobs.c.status == status, most=1):
            return first if first[0].alone else oldest(jobs.c.status == status, ~jobs.c.alone, most=claim.batch_size)
    return []


def _interruptions(job: Row) -> int:
    """If it is claimed now."""
    return int(job.interruptions) + bool(job.lease)


def _lease(connection: sa.Connection, batch: Sequence[Row], worker: str) -> Lease:
    is_edit, lease = batch[0].status in ("queued_for_edit", "editing"), secrets.token_hex(16)
    held = {"status": "editing" if is_edit else "discovering", "lease": lease, "worker": worker}
    for job in batch:
        update(connection, job, progress=JobProgress().model_dump_json(), interruptions=_interruptions(job), **held)
    subjects = {job.key: Discovery.model_validate_json(job.discovery) if is_edit else None for job in batch}
    return Lease(id=lease, task="edit" if is_edit else "discovery", subjects=subjects)


def _fail(connection: sa.Connection, version: int, job: Row, reason: str | None, retry_alone: bool) -> None:
    if retry_alone and not job.alone:
        requeue(connection, job, _ALONE, alone=True, interruptions=0)
    else:
        end(connection, version, job, "failed", reason)


def _check_results(batch: Sequence[Row], results: Mapping[str, JobResult], edited: CheckpointRecord | None) -> None:
    if results.keys() != {job.key for job in batch}:
        raise JobStateError("Give a result for each subject of the lease, and for no other.")
    outcomes = {result.outcome for result in results.values()}
    if batch[0].status == "discovering":
        is_sound = outcomes <= {"discovered", "failed"} and not edited
    else:
        is_sound = "discovered" not in outcomes and ("audited" in outcomes) == bool(edited)
    if not is_sound or ("held_back" in outcomes and "failed" not in outcomes):
        raise JobStateError("These results cannot come from the lease's task.")
