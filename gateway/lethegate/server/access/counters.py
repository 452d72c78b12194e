"""Counts events within a window, across the fleet while the database answers and in this replica alone otherwise."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from cachetools import TLRUCache

from lethegate.store.counters import CounterStore
from lethegate.store.folder import StateError

MAX_REMEMBERED = 100_000
_CONNECTIONS = 2  # the lease draws on the same pool
_PATIENCE_SECONDS = 2


class Count(NamedTuple):
    total: int
    ends_at: float


class Counters:
    def __init__(
        self, shared: Callable[[], CounterStore | None] = lambda: None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`shared` gives None while there is no database to share counts in."""
        self._shared, self.clock = shared, clock
        self._known: TLRUCache[str, Count] = TLRUCache(MAX_REMEMBERED, lambda _, count, now: count.ends_at, clock)
        self._connections = asyncio.Semaphore(_CONNECTIONS)

    def known(self, name: str) -> Count:
        """As of this replica's last event, so the true count is no lower."""
        return self._known.get(name) or Count(0, self.clock())

    async def add(self, name: str, window: float) -> Count:
        before = self.known(name)
        count = self._known[name] = Count(before.total + 1, before.ends_at if before.total else self.clock() + window)
        with suppress(StateError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS), self._connections:
                if store := self._shared():
                    total, left = await asyncio.to_thread(store.add, name, window)
                    count = self._known[name] = Count(total, self.clock() + left)
        return count
