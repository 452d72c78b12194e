"""Decision records, which expire, and each detector's counts of them, which stay."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from lethegate.formats.decisions import OUTCOMES, Decision, DecisionFilter, Outcome
from lethegate.store.connection import Connection, in_utc
from lethegate.store.tables import metadata

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("at", sa.DateTime(timezone=True), nullable=False, index=True),
    sa.Column("request_id", sa.Text, nullable=False, index=True),
    sa.Column("api", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("team", sa.Text),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("detector", sa.String(32), nullable=False, index=True),
    sa.Column("cause", sa.Text),
    sa.Column("source", sa.Text),
    sa.Column("margin", sa.Float),
    sa.Column("policy_version", sa.Integer, nullable=False),
    sa.Column("checkpoint", sa.Text, nullable=False),
    sa.Column("reply_id_sha256", sa.String(64), index=True),
    sa.Column("caller_id_sha256", sa.String(64), index=True),
    sa.Column("trace_id", sa.String(32)),
    sa.Column("parent_span_id", sa.String(16)),
)

decision_counts = sa.Table(
    "decision_counts",
    metadata,
    sa.Column("detector", sa.String(32), primary_key=True),
    sa.Column("outcome", sa.Text, primary_key=True),
    sa.Column("requests", sa.BigInteger, nullable=False),
)


def id_digest(chosen_id: str) -> str:
    """What is stored of an id that a caller can choose, since it could be any text."""
    return hashlib.sha256(chosen_id.encode(errors="surrogatepass")).hexdigest()


class DecisionStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        insert = postgresql.insert if connection.is_shared else sqlite.insert
        self._add = insert(decisions).on_conflict_do_nothing().returning(decisions.c.id)
        count = insert(decision_counts)
        self._count = count.on_conflict_do_update(
            decision_counts.primary_key, set_={"requests": decision_counts.c.requests + count.excluded.requests}
        )

    def add(self, batch: Sequence[Decision]) -> list[Decision]:
        """Gives those that were new. A record is stored and counted once, however often it is added."""
        by_id = {decision.id: decision for decision in batch}
        with self._connection.writing() as connection:
            new_ids = connection.execute(self._add, [vars(decision) for decision in by_id.values()]).scalars()
            new = [by_id[new_id] for new_id in new_ids]
            added = Counter((decision.detector, decision.outcome) for decision in new)
            # Sorted, so that two replicas lock the rows in the same order.
            counts = [{"detector": key, "outcome": kind, "requests": n} for (key, kind), n in sorted(added.items())]
            if counts:
                connection.execute(self._count, counts)
        return new

    def search(self, wanted: DecisionFilter, limit: int, before: str | None = None) -> list[Decision]:
        """Newest first. `wanted.detector` must be a key."""
        query = sa.select(decisions).where(*_conditions(wanted)).order_by(decisions.c.id.desc()).limit(limit)
        with self._connection.reading() as connection:
            rows = connection.execute(query.where(decisions.c.id < before) if before else query)
            return [Decision(**in_utc(row)) for row in rows]

    def counts(self) -> dict[str, dict[Outcome, int]]:
        """By detector key, deleted ones too. A key that never triggered gives zeros."""
        found: dict[str, dict[Outcome, int]] = defaultdict(lambda: dict.fromkeys(OUTCOMES, 0))
        with self._connection.reading() as connection:
            for detector, outcome, requests in connection.execute(sa.select(decision_counts)):
                found[detector][outcome] = requests
        return found

    def expire(self, before: datetime, most: int) -> int:
        """Deletes at most `most` records, so that no transaction is long. Gives their number."""
        old = sa.select(decisions.c.id).where(decisions.c.at < before).limit(most).with_for_update(skip_locked=True)
        with self._connection.writing() as connection:
            return connection.execute(decisions.delete().where(decisions.c.id.in_(old))).rowcount


def _conditions(wanted: DecisionFilter) -> list[sa.ColumnElement[bool]]:
    column, conditions = decisions.c, list[sa.ColumnElement[bool]]()
    if wanted.request_id is not None:
        digest = id_digest(wanted.request_id)
        by_digest = (column.reply_id_sha256 == digest) | (column.caller_id_sha256 == digest)
        conditions.append(by_digest | _equals(column.request_id, wanted.request_id))
    for name in ("detector", "key", "outcome"):
        if (value := getattr(wanted, name)) is not None:
            conditions.append(_equals(column[name], value))
    if wanted.since:
        conditions.append(column.at >= _utc(wanted.since))
    if wanted.until:
        conditions.append(column.at < _utc(wanted.until))
    return conditions


def _equals(column: sa.ColumnElement[str], value: str) -> sa.ColumnElement[bool]:
    """PostgreSQL raises on a NUL, which no stored value has."""
    return column == value if value.isprintable() else sa.false()


def _utc(moment: datetime) -> datetime:
    """SQLite compares times without their zones."""
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:  # on the calendar's first or last day
        return moment.replace(tzinfo=UTC)
