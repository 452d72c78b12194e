"""Leases. They run on the database's clock, so replicas need not agree on the time."""

from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from lethegate.formats.checkpoints import Replica
from lethegate.store.connection import Connection
from lethegate.store.swaps import SwapRecord, newest_swap
from lethegate.store.tables import policy, replicas, swaps


class ReplicaRecord(Replica):
    fingerprint: str


class FleetState(NamedTuple):
    version: int
    checkpoint: str  # the active one
    swap: SwapRecord | None  # the newest
    members: list[ReplicaRecord]  # those with a lease, oldest first
    commits: int = 0  # swaps that are done

    @property
    def swapped_to(self) -> str | None:
        """The newest swap's checkpoint, while replicas are moving to it or some have yet to move back from it."""
        if not (swap := self.swap) or swap.status == "done":
            return None
        is_held = any(member.checkpoint == swap.checkpoint for member in self.members)
        return swap.checkpoint if is_held or swap.status == "rolling" else None


class ReplicaStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def report(self, member: ReplicaRecord, lease: float) -> FleetState:
        """Renews the lease before it reads. So a change is either read here, or its writer sees the lease and waits."""
        now, members = sa.func.now(), [member]
        if self._connection.is_shared:
            values = member.model_dump() | {"lease_ends": now + timedelta(seconds=lease)}
            renewal = (
                insert(replicas).values(joined_at=now, **values).on_conflict_do_update("replicas_pkey", set_=values)
            )
            with self._connection.writing() as connection:
                connection.execute(renewal)
        with self._connection.reading() as connection:
            version, checkpoint = connection.execute(sa.select(policy.c.version, policy.c.checkpoint)).one()
            if self._connection.is_shared:
                live = sa.select(replicas).where(replicas.c.lease_ends > now).order_by("joined_at", "id")
                members = [ReplicaRecord(**row._mapping) for row in connection.execute(live)]
            commits = connection.execute(sa.select(sa.func.count()).where(swaps.c.status == "done")).scalar_one()
            return FleetState(version, checkpoint, newest_swap(connection), members, commits)

    def leave(self, replica_id: str) -> None:
        """Also clears away the rows of replicas that died long ago."""
        if self._connection.is_shared:
            long_dead = replicas.c.lease_ends < sa.func.now() - timedelta(days=1)
            with self._connection.writing() as connection:
                connection.execute(replicas.delete().where((replicas.c.id == replica_id) | long_dead))
