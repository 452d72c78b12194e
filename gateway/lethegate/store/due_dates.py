"""The day by which each subject's request must be met. It is deleted with the detector."""

from collections.abc import Mapping

import sqlalchemy as sa

from lethegate.formats.history import DueDate
from lethegate.store.connection import Connection, OvertakenError
from lethegate.store.history import event
from lethegate.store.tables import detectors, due_dates


class DueDateStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def all(self) -> dict[str, DueDate]:
        """By detector key."""
        with self._connection.reading() as connection:
            return _stored(connection)

    def put(self, key: str, due: DueDate | None, actor: str) -> None:
        """None clears it. Raises `OvertakenError` if the detector is gone."""
        with self._connection.changing(step=0) as (connection, version):
            if not connection.execute(sa.select(detectors.c.key).where(detectors.c.key == key)).first():
                raise OvertakenError
            _put(connection, version, key, due, actor)


def tighten_due_dates(connection: sa.Connection, version: int, wanted: Mapping[str, DueDate], actor: str) -> None:
    """By detector key. A subject keeps the one that it has, unless the new one is stricter."""
    stored = _stored(connection)
    for key, due in wanted.items():
        if key not in stored or due.is_stricter_than(stored[key]):
            _put(connection, version, key, due, actor)


def _stored(connection: sa.Connection) -> dict[str, DueDate]:
    return {row.key: DueDate(date=row.due, goal=row.goal) for row in connection.execute(sa.select(due_dates))}


def _put(connection: sa.Connection, version: int, key: str, due: DueDate | None, actor: str) -> None:
    removal = due_dates.delete().where(due_dates.c.key == key).returning(due_dates.c.due, due_dates.c.goal)
    old = connection.execute(removal).first()
    if due:
        connection.execute(due_dates.insert().values(key=key, due=due.date, goal=due.goal))
        if old != (due.date, due.goal):
            connection.execute(event(version, "due_date_set", actor, key, **due.model_dump(mode="json")))
    elif old:
        connection.execute(event(version, "due_date_cleared", actor, key))
