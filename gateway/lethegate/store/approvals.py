"""Changes that wait for a second person. What was asked is kept only while the request is open."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from lethegate.formats.access import Approval, Change
from lethegate.formats.history import Action
from lethegate.store.connection import Connection, in_utc
from lethegate.store.history import event
from lethegate.store.tables import metadata

LIFETIME = timedelta(hours=24)  # to be approved, and then again to be used
ENDED_LISTED = 100

approvals = sa.Table(
    "approvals",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("change", sa.Text, nullable=False),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("subjects", sa.JSON, nullable=False),
    sa.Column("detail", sa.Text),
    sa.Column("digest", sa.String(64)),
    sa.Column("requested_by", sa.Text, nullable=False),
    sa.Column("requester_key", sa.Text, nullable=False),
    sa.Column("requested_at", sa.DateTime(timezone=True), nullable=False),
    sa.Column("decided_by", sa.Text),
    sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
)

_IS_OPEN = approvals.c.status.in_(["waiting", "approved"])
_CLEARED = {"detail": None, "digest": None}


@dataclass(frozen=True)
class AskedChange:
    change: Change
    route: str
    subjects: Sequence[str]
    detail: str
    digest: str  # of the whole call, so that an approval covers no other
    requested_by: str
    requester_key: str


class ApprovalRecord(Approval):
    requester_key: str


class ApprovalStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def listing(self) -> list[ApprovalRecord]:
        newest = sa.select(approvals).order_by(approvals.c.requested_at.desc())
        with self._current() as (connection, _):
            queries = newest.where(_IS_OPEN), newest.where(~_IS_OPEN).limit(ENDED_LISTED)
            return [_record(row) for query in queries for row in connection.execute(query)]

    def get(self, approval_id: str) -> ApprovalRecord | None:
        with self._current() as (connection, _):
            row = connection.execute(sa.select(approvals).where(approvals.c.id == approval_id)).first()
        return _record(row) if row else None

    def use_or_request(self, asked: AskedChange) -> ApprovalRecord:
        """`used` if this very call was approved, and otherwise `waiting`."""
        same = _IS_OPEN, approvals.c.digest == asked.digest, approvals.c.requester_key == asked.requester_key
        with self._current() as (connection, _):
            row, now = connection.execute(sa.select(approvals).where(*same)).first(), datetime.now(UTC)
            if row is None:
                made = {"id": secrets.token_hex(6), "requested_at": now, "expires_at": now + LIFETIME}
                request = approvals.insert().values(status="waiting", **made, **vars(asked))
                row = connection.execute(request.returning(approvals)).one()
            elif row.status == "approved":
                row = connection.execute(_update(row.id, status="used", **_CLEARED)).one()
        return _record(row)

    def give_back(self, approval_id: str, asked: AskedChange) -> None:
        """After a call that was refused, and so changed nothing."""
        with self._current() as (connection, _):
            connection.execute(_update(approval_id, status="approved", detail=asked.detail, digest=asked.digest)).one()

    def approve(self, approval_id: str, actor: str) -> ApprovalRecord | None:
        """None unless it was waiting."""
        update = _update(approval_id, status="approved", decided_by=actor, expires_at=datetime.now(UTC) + LIFETIME)
        return self._decide(update.where(approvals.c.status == "waiting"), "change_approved", actor)

    def decline(self, approval_id: str, actor: str) -> ApprovalRecord | None:
        """None unless it was open."""
        update = _update(approval_id, status="declined", decided_by=actor, **_CLEARED)
        return self._decide(update.where(_IS_OPEN), "change_declined", actor)

    def purge(self, key: str) -> None:
        """Ends the open requests that could name this subject: its own, reported texts and reasons."""
        with self._current() as (connection, _):
            for row in connection.execute(sa.select(approvals).where(_IS_OPEN, approvals.c.change != "key")).all():
                if key in row.subjects or not row.subjects:
                    connection.execute(_update(row.id, status="expired", **_CLEARED)).one()

    def expire(self) -> None:
        with self._current():
            pass

    def _decide(self, update: sa.Update, action: Action, actor: str) -> ApprovalRecord | None:
        with self._current() as (connection, version):
            if (row := connection.execute(update).first()) is None:
                return None
            details = {"approval": row.id, "change": row.change, "requested_by": row.requested_by}
            for subject in row.subjects or [None]:
                connection.execute(event(version, action, actor, subject, **details))
        return _record(row)

    @contextmanager
    def _current(self) -> Iterator[tuple[sa.Connection, int]]:
        """Shuts out other replicas, so that an approval is used once, and first ends those that are overdue."""
        with self._connection.changing(step=0) as (connection, version):
            overdue = approvals.update().where(_IS_OPEN, approvals.c.expires_at <= datetime.now(UTC))
            connection.execute(overdue.values(status="expired", **_CLEARED))
            yield connection, version


def _update(approval_id: str, **values: Any) -> sa.Update:
    return approvals.update().where(approvals.c.id == approval_id).values(values).returning(approvals)


def _record(row: sa.Row[Any]) -> ApprovalRecord:
    return ApprovalRecord(**in_utc(row))
