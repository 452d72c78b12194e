"""The append-only record of who did what. Nothing in it can be purged, so it takes no free text.

An event is written in the same transaction as its change, within `Connection.changing`, which chains it.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa
from pydantic import JsonValue

from lethegate.formats.history import Action, Event, HistoryCheck
from lethegate.store.connection import Connection, in_utc
from lethegate.store.history_chain import check_chain
from lethegate.store.tables import history, history_hashes

SERVER = "server"  # the actor of what nobody asked for in person
NEWEST_EVENTS = 1_000

_CONCERN_EVERYONE = (
    "traffic_replaced",
    "checkpoint_added",
    "checkpoint_removed",
    "swap_requested",
    "override_used",
    "swapped",
    "swap_failed",
)


def event(
    version: int,
    action: Action,
    actor: str = SERVER,
    subject: str | None = None,
    checkpoint: str | None = None,
    /,
    **details: JsonValue,
) -> sa.Insert:
    return history.insert().values(
        at=datetime.now(UTC),
        actor=actor,
        action=action,
        subject=subject,
        checkpoint=checkpoint,
        policy_version=version,
        details=details,
    )


class Closing(NamedTuple):
    """A subject's deletion, or its last dismissal after that."""

    is_dismissal: bool = False
    erased_since: bool = False  # from the served weights, then or at any later time


class HistoryStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def record(self, key: str, action: Action, actor: str) -> None:
        with self._connection.changing(step=0) as (connection, version):
            connection.execute(event(version, action, actor, key))

    def record_scrub(self, key: str, is_complete: bool) -> None:
        """Notes a purge that left text in the database's files, and a later one that did not."""
        outcomes = history.c.subject == key, history.c.action.in_(["purge_incomplete", "purge_completed"])
        with self._connection.changing(step=0) as (connection, version):
            last = connection.scalar(sa.select(history.c.action).where(*outcomes).order_by(history.c.number.desc()))
            if is_complete == (last == "purge_incomplete"):
                connection.execute(
                    event(version, "purge_completed" if is_complete else "purge_incomplete", SERVER, key)
                )

    def check(self, through: int | None = None) -> HistoryCheck:
        with self._connection.reading() as connection:
            return check_chain(connection, through)

    def newest(self) -> list[Event]:
        return self._events(sa.select(history).order_by(history.c.number.desc()).limit(NEWEST_EVENTS))[::-1]

    def newest_number(self) -> int:
        with self._connection.reading() as connection:
            return connection.scalar(sa.select(sa.func.max(history.c.number))) or 0

    def knows(self, key: str) -> bool:
        return bool(self._events(sa.select(history).where(history.c.subject == key).limit(1)))

    def dismiss(self, keys: Collection[str], actor: str) -> None:
        with self._connection.changing(step=0) as (connection, version):
            for key in keys:
                connection.execute(event(version, "dismissed", actor, key))

    def closings(self, keys: Collection[str]) -> dict[str, Closing]:
        """Of each of these deleted subjects."""
        moves = history.c.action.in_(["swapped", "checkpoint_added"])
        closings = history.c.action.in_(["deleted", "dismissed"]) & history.c.subject.in_(keys)
        query = sa.select(history.c.subject, history.c.action, history.c.details).where(moves | closings)
        erased, found = set[str](), dict[str, Closing]()
        with self._connection.reading() as connection:
            for subject, action, details in connection.execute(query.order_by(history.c.number)):
                if subject:
                    found[subject] = Closing(action == "dismissed", subject in erased)
                elif "erased" in details:
                    erased = set(details["erased"])
                    found |= {key: found[key]._replace(erased_since=True) for key in erased & found.keys()}
        return found

    def of(self, key: str) -> list[Event]:
        """The subject's own events, the checkpoints that edit it, and every swap since its first event."""
        first = sa.select(sa.func.min(history.c.number)).where(history.c.subject == key).scalar_subquery()
        shared = history.c.subject.is_(None) & history.c.action.in_(_CONCERN_EVERYONE) & (history.c.number > first)
        events = []
        for found in self._events(
            sa.select(history).where((history.c.subject == key) | shared).order_by(history.c.number)
        ):
            # Other subjects' keys are no part of this one's record.
            edited, erased = found.details.pop("edited", [key]), found.details.get("erased")
            if isinstance(erased, list):
                found.details["erased"] = key in erased
            if erased is not None or (isinstance(edited, list) and key in edited):
                events.append(found)
        return events

    def _events(self, query: sa.Select) -> list[Event]:
        query = query.add_columns(history_hashes.c.hash)
        query = query.outerjoin(history_hashes, history_hashes.c.number == history.c.number)
        with self._connection.reading() as connection:
            return [Event(**in_utc(row)) for row in connection.execute(query)]
