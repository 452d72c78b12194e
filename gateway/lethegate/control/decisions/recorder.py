"""Writes decision records in batches, away from the requests that they are about."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from lethegate.formats.decisions import Decision
from lethegate.store.decisions import DecisionStore
from lethegate.store.folder import StateError

logger = logging.getLogger(f"vllm.{__name__}")

DEFAULT_RETENTION_DAYS = 90
WRITE_SECONDS = 1
MAX_WAITING = 100_000
_BATCH = 2_000
_EXPIRY_SECONDS = 60


class Recorder:
    def __init__(self, store: DecisionStore, retention_days: float = DEFAULT_RETENTION_DAYS) -> None:
        self.store, self.retention_days = store, retention_days
        self.listeners: list[
            Callable[[Sequence[Decision]], None]
        ] = []  # told of each stored record, and must not block
        self.written = self.lost = 0
        self._waiting: list[Decision] = []
        self._flushing = asyncio.Lock()
        self.is_failing = False

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def oldest_kept(self) -> datetime:
        return datetime.now(UTC) - timedelta(days=self.retention_days)

    def record(self, decisions: Sequence[Decision]) -> None:
        """Never blocks and never raises. While the database cannot be written, the oldest records wait for it."""
        room = MAX_WAITING - len(self._waiting)
        self._waiting += itertools.islice(decisions, room)
        self.lost += max(len(decisions) - room, 0)

    async def record_now(self, decisions: Sequence[Decision]) -> bool:
        """Whether they are on disk."""
        try:
            new = await asyncio.to_thread(self.store.add, decisions)
        except StateError as error:
            if not self.is_failing:
                logger.error("Decision records cannot be written, so exempt keys get no exemption. %s", error)
            self.is_failing = True
            return False
        self.is_failing = False
        self.written += len(new)
        for listener in self.listeners:
            listener(new)
        return True

    async def flush(self) -> None:
        """Writes what is waiting now, as far as the database allows."""
        async with self._flushing:
            for _ in range(0, len(self._waiting), _BATCH):
                if not await self.record_now(batch := self._waiting[:_BATCH]):
                    return
                del self._waiting[: len(batch)]

    async def expire(self) -> None:
        """What is left after a failure goes the next time."""
        try:
            while await asyncio.to_thread(self.store.expire, self.oldest_kept, _BATCH) == _BATCH:
                await self.flush()
        except StateError as error:
            logger.warning("Old decision records could not be deleted. %s", error)

    async def run(self) -> None:
        next_expiry = 0.0
        while True:
            if time.monotonic() >= next_expiry:
                await self.expire()
                next_expiry = time.monotonic() + _EXPIRY_SECONDS
            await asyncio.sleep(WRITE_SECONDS)
            await self.flush()
