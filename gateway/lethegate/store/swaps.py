"""A swap's steps. The active checkpoint changes in one transaction, once every replica serves the new one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from lethegate.formats.checkpoints import BASE, RUNNING_SWAP, Swap
from lethegate.store.checkpoints import removed_checkpoints
from lethegate.store.connection import Connection, OvertakenError, in_utc
from lethegate.store.erasures.transitions import check_awaits_swap
from lethegate.store.folder import StateError
from lethegate.store.history import SERVER, event
from lethegate.store.standing import erased_keys
from lethegate.store.tables import policy, replicas, swaps

PURGED_REASON = "(purged)"


class SwapRunningError(Exception):
    pass


class SwapRecord(Swap):
    is_rollback: bool
    worker: str | None
    revision: int

    @property
    def is_running(self) -> bool:
        return self.status in RUNNING_SWAP


class SwapStore:
    """A step raises `OvertakenError` unless the swap is still as the caller saw it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, number: int) -> SwapRecord | None:
        with self._connection.reading() as connection:
            return _first(connection, sa.select(swaps).where(swaps.c.number == number))

    def rollback_path(self) -> list[str]:
        """The active checkpoint, last, after those that rollbacks would return to."""
        with self._connection.reading() as connection:
            return _rollback_path(connection)

    def begin(
        self,
        rollback_path: list[str],
        target: str,
        is_rollback: bool,
        actor: str,
        override: str | None,
        job: int | None = None,
    ) -> SwapRecord:
        """`job` is the erasure that this approves. It raises `JobStateError` if that no longer waits for `target`."""
        with self._connection.changing() as (connection, version):
            refuse_during_swap(connection)
            if _rollback_path(connection) != rollback_path:
                raise SwapRunningError
            if target in removed_checkpoints(connection):
                raise OvertakenError
            if job is not None:
                check_awaits_swap(connection, job, target)
            return _begin(connection, version, rollback_path[-1], target, is_rollback, actor, override)

    def reset(self) -> None:
        """Makes the base model the active checkpoint, for a server that has not started yet."""
        with self._connection.changing() as (connection, version):
            if self._live_replicas(connection):
                raise StateError("--reset-checkpoint would change the weights of replicas that are serving. Stop them.")
            if (active := _rollback_path(connection)[-1]) != BASE:
                ended = {"status": "failed", "error": "A restart on the base model cancelled it.", "worker": None}
                connection.execute(swaps.update().where(swaps.c.status.in_(RUNNING_SWAP)).values(ended))
                swap = _begin(connection, version, active, BASE, False, SERVER, "--reset-checkpoint")
                _commit(connection, version, swap, [])

    def claim(self, swap: SwapRecord, worker: str) -> SwapRecord:
        with self._step(swap, 0, worker=worker):
            return swap.model_copy(update={"worker": worker})

    def start_rolling(self, swap: SwapRecord, unaudited: bool, exposed: Iterable[str]) -> None:
        with self._step(swap, 0, status="rolling", worker=None) as (connection, version):
            for key in [*([None] if unaudited else []), *exposed]:
                details: dict[str, Any] = {"swap": swap.number, "override": True}
                details["waived"] = "exposure" if key else "audit"
                connection.execute(event(version, "override_used", swap.actor, key, swap.checkpoint, **details))

    def end_turn(self, swap: SwapRecord, replica_name: str, pause: float) -> None:
        """The caller serves the new weights. If it is the last to, they become the active checkpoint."""
        longest = max(pause, swap.pause_seconds or 0)
        with self._step(swap, 1, worker=None, pause_seconds=longest) as (connection, version):
            live = self._live_replicas(connection)
            if all(replica.checkpoint == swap.checkpoint for replica in live):
                _commit(connection, version, swap, sorted(replica.name for replica in live) or [replica_name])

    def fail(self, swap: SwapRecord, error: str) -> None:
        ended = {"status": "failed", "worker": None, "error": error, "ended_at": datetime.now(UTC)}
        with self._step(swap, 1, **ended) as (connection, version):
            connection.execute(event(version, "swap_failed", SERVER, None, swap.checkpoint, swap=swap.number))

    def purge_reasons(self, actor: str) -> None:
        """Every one, since no rule can tell whom a sentence is about. A swap under way keeps its override."""
        with self._connection.changing(step=0) as (connection, version):
            removal = swaps.update().where(swaps.c.override != PURGED_REASON).values(override=PURGED_REASON)
            if reasons := connection.execute(removal).rowcount:
                connection.execute(event(version, "reasons_purged", actor, reasons=reasons))

    @staticmethod
    def _live_replicas(connection: sa.Connection) -> list[sa.Row[Any]]:
        return list(connection.execute(sa.select(replicas).where(replicas.c.lease_ends > sa.func.now())))

    @contextmanager
    def _step(self, swap: SwapRecord, step: int, **values: Any) -> Iterator[tuple[sa.Connection, int]]:
        with self._connection.changing(step=step) as (connection, version):
            same = swaps.c.number == swap.number, swaps.c.status == swap.status, swaps.c.worker == swap.worker
            if not connection.execute(swaps.update().where(*same).values(revision=version, **values)).rowcount:
                raise OvertakenError
            yield connection, version


def newest_swap(connection: sa.Connection) -> SwapRecord | None:
    return _first(connection, sa.select(swaps).order_by(swaps.c.number.desc()).limit(1))


def refuse_during_swap(connection: sa.Connection) -> None:
    if (swap := newest_swap(connection)) and swap.is_running:
        raise SwapRunningError


def _first(connection: sa.Connection, query: sa.Select) -> SwapRecord | None:
    row = connection.execute(query).first()
    return SwapRecord(**in_utc(row)) if row else None


def _rollback_path(connection: sa.Connection) -> list[str]:
    rollback_path = [BASE]
    for swap in connection.execute(sa.select(swaps).where(swaps.c.status == "done").order_by(swaps.c.number)):
        if swap.is_rollback:
            rollback_path.pop()
            while rollback_path[1:] and rollback_path[-1] != swap.checkpoint:  # it passed over removed ones
                rollback_path.pop()
        else:
            rollback_path.append(swap.checkpoint)
    return rollback_path


def _begin(
    connection: sa.Connection,
    version: int,
    active: str,
    target: str,
    is_rollback: bool,
    actor: str,
    override: str | None,
) -> SwapRecord:
    row = {"checkpoint": target, "previous": active, "is_rollback": is_rollback, "actor": actor, "override": override}
    insert = swaps.insert().values(status="preparing", started_at=datetime.now(UTC), revision=version, **row)
    swap = SwapRecord(**in_utc(connection.execute(insert.returning(swaps)).one()))
    details: dict[str, Any] = {"swap": swap.number, "previous": active, "override": bool(override)}
    connection.execute(event(version, "swap_requested", actor, None, target, rollback=is_rollback, **details))
    return swap


def _commit(connection: sa.Connection, version: int, swap: SwapRecord, replica_names: list[str]) -> None:
    connection.execute(policy.update().values(checkpoint=swap.checkpoint))
    done = {"status": "done", "ended_at": datetime.now(UTC)}
    connection.execute(swaps.update().where(swaps.c.number == swap.number).values(done))
    details: dict[str, Any] = {"swap": swap.number, "previous": swap.previous, "replicas": replica_names}
    details["erased"] = erased_keys(connection)
    connection.execute(event(version, "swapped", swap.actor, None, swap.checkpoint, **details))
