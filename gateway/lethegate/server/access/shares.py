"""Keeps one key from taking all of the engine, or every pending place."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field


@dataclass
class _Share:
    running: asyncio.Semaphore
    next_in_line: asyncio.Lock = field(default_factory=asyncio.Lock)
    pending: int = 0


class Shares:
    def __init__(self, max_running: int, max_pending: int) -> None:
        self._max_running, self._max_pending = max_running, max_pending
        self._shares: dict[str, _Share] = {}

    def is_full(self, key_id: str) -> bool:
        return key_id in self._shares and self._shares[key_id].pending >= self._max_pending

    @asynccontextmanager
    async def turn(self, key_id: str, choices: int) -> AsyncIterator[None]:
        """Waits behind the key's own requests, and nobody else's. One that is larger than the share runs alone."""
        share = self._shares.setdefault(key_id, _Share(asyncio.Semaphore(self._max_running)))
        share.pending += 1
        try:
            async with AsyncExitStack() as places:
                async with share.next_in_line:
                    for _ in range(min(choices, self._max_running)):
                        await places.enter_async_context(share.running)
                yield
        finally:
            share.pending -= 1
            if not share.pending:
                del self._shares[key_id]
