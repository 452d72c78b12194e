"""Chains the history: each event's hash covers the event and the hash before it.

The hashes take no secret, so whoever can rewrite the events can redo them. A signed export pins the newest one.
"""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC
from typing import Any

import sqlalchemy as sa

from lethegate.formats.history import HistoryCheck
from lethegate.store.tables import history, history_hashes

_BEFORE_THE_FIRST = "0" * 64
# What is hashed is a stored format. The details count as the stored text, which no JSON library can respell.
_EVENTS = sa.select(
    *history.c["number", "at", "actor", "action", "subject", "checkpoint", "policy_version"],
    sa.cast(history.c.details, sa.Text).label("details"),
).order_by(history.c.number)


def chain_new_events(connection: sa.Connection) -> None:
    """The caller must hold the policy's lock, so that no other replica adds to the chain meanwhile."""
    newest = sa.select(history_hashes).order_by(history_hashes.c.number.desc()).limit(1)
    number, digest = connection.execute(newest).first() or (0, _BEFORE_THE_FIRST)
    rows = []
    for event in connection.execute(_EVENTS.where(history.c.number > number)):
        digest = _hash(digest, event)
        rows.append({"number": event.number, "hash": digest})
    if rows:
        connection.execute(history_hashes.insert(), rows)


def check_chain(connection: sa.Connection, through: int | None = None) -> HistoryCheck:
    """Hashes the events again, up to number `through`, and compares each hash with the stored one."""
    hashes, events = sa.select(history_hashes), _EVENTS
    if through is not None:
        hashes, events = hashes.where(history_hashes.c.number <= through), events.where(history.c.number <= through)
    stored = {row.number: row.hash for row in connection.execute(hashes)}
    count, number, digest, changed = 0, 0, _BEFORE_THE_FIRST, []
    for event in connection.execute(events):
        count, number, digest = count + 1, event.number, _hash(digest, event)
        if stored.pop(number, None) != digest:
            changed.append(number)
    removed = list(stored)
    return HistoryCheck(events=count, newest=number, hash=digest, broken_at=min(changed + removed, default=None))


def _hash(previous: str, event: Sequence[Any]) -> str:
    number, at, *rest = event
    fields = [previous, number, at.replace(tzinfo=UTC).isoformat(timespec="microseconds"), *rest]
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
