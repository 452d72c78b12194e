"""Which workers are running. A lease runs out when its worker has been silent for `SILENCE`."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from lethegate.formats.erasure_jobs import Worker
from lethegate.store.connection import in_utc
from lethegate.store.tables import erasure_workers as workers

SILENCE = timedelta(seconds=60)


def running_workers(connection: sa.Connection) -> dict[str, Worker]:
    """By id."""
    heard = sa.select(workers).where(workers.c.seen_at > now(connection) - SILENCE).order_by(workers.c.name)
    return {row.id: Worker(**in_utc(row)) for row in connection.execute(heard)}


def note_worker(connection: sa.Connection, worker_id: str, name: str) -> None:
    """Also clears away those that died long ago."""
    moment = now(connection)
    connection.execute(
        workers.delete().where((workers.c.id == worker_id) | (workers.c.seen_at < moment - timedelta(1)))
    )
    connection.execute(workers.insert().values(id=worker_id, name=name, seen_at=moment))


def now(connection: sa.Connection) -> datetime:
    """PostgreSQL's clock, so that replicas need not agree on the time."""
    if connection.dialect.name == "postgresql":
        return connection.execute(sa.select(sa.func.now())).scalar_one()
    return datetime.now(UTC)
