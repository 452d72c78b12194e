"""Counts that all replicas on PostgreSQL share, each within a window that its first event opens."""

from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from lethegate.store.connection import Connection
from lethegate.store.tables import metadata

counters = sa.Table(
    "counters",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("total", sa.Integer, nullable=False),
    sa.Column("ends_at", sa.DateTime(timezone=True), nullable=False),
)


class CounterStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add(self, name: str, window: float) -> tuple[int, float]:
        """The count with this event, and the seconds that are left of its window, on the database's clock."""
        now = sa.func.now()
        is_open, fresh_end = counters.c.ends_at > now, now + timedelta(seconds=window)
        further = {
            "total": sa.case((is_open, counters.c.total + 1), else_=1),
            "ends_at": sa.case((is_open, counters.c.ends_at), else_=fresh_end),
        }
        first = insert(counters).values(name=name, total=1, ends_at=fresh_end)
        upsert = first.on_conflict_do_update(index_elements=["name"], set_=further)
        with self._connection.writing() as connection:
            total, ends_at, at = connection.execute(upsert.returning(counters.c.total, counters.c.ends_at, now)).one()
        return total, (ends_at - at).total_seconds()

    def sweep(self) -> None:
        with self._connection.writing() as connection:
            connection.execute(counters.delete().where(counters.c.ends_at < sa.func.now()))
