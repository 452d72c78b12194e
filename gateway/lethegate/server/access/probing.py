"""Finds callers who keep rephrasing after refusals, and spaces out their requests."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from cachetools import TTLCache

from lethegate.server.access.caller import Caller, Demand
from lethegate.server.access.counters import MAX_REMEMBERED, Counters

logger = logging.getLogger(f"vllm.{__name__}")

WINDOW_SECONDS = 600
LONGEST_GAP_SECONDS, LONGEST_WAIT_SECONDS = 30, 60
KEY_FACTOR = 5  # a key is judged as a whole too, since it could name a new end user each time
LEAST_REFUSED_SHARE = 0.05  # a busy application collects refusals without probing


@dataclass
class _Asker:
    limit: int
    requests: int = 0
    refused: set[bytes] = field(default_factory=set)


@dataclass
class _Prober:
    key_id: str
    gap: float
    last_turn: float


class Probing:
    def __init__(self, limit: int, counters: Counters) -> None:
        """`limit` is the number of differently worded refusals in a window that marks a prober; 0 for none."""
        self._limit, self._counters, self._clock = limit, counters, counters.clock
        self._askers: TTLCache[str, _Asker] = TTLCache(MAX_REMEMBERED, WINDOW_SECONDS, self._clock)
        self._probers: TTLCache[str, _Prober] = TTLCache(MAX_REMEMBERED, WINDOW_SECONDS, self._clock)

    def by_key(self) -> Counter[str]:
        return Counter(prober.key_id for prober in list(self._probers.values()))

    def take_turn(self, caller: Caller, demand: Demand) -> float | None:
        """The seconds that this request must wait, or None if too many are waiting already."""
        for name, asker in self._askers_of(caller, demand):
            asker.requests += 1
            if prober := self._probers.get(name):
                turn = max(self._clock(), prober.last_turn) + prober.gap
                if (wait := turn - self._clock()) > LONGEST_WAIT_SECONDS:
                    return None
                prober.last_turn = turn
                return wait
        return 0

    async def count_refusal(self, caller: Caller, demand: Demand) -> None:
        for name, asker in self._askers_of(caller, demand):
            if demand.digest in asker.refused:  # a retry is no rewording
                return
            asker.refused.add(demand.digest)
            total = (await self._counters.add(f"refusals/{name}", WINDOW_SECONDS)).total
            if prober := self._probers.get(name):
                prober.gap = min(2 * prober.gap, LONGEST_GAP_SECONDS)
                self._probers[name] = prober  # for a whole window from now
                return  # so that one end user cannot slow the others of a key
            if total >= asker.limit and len(asker.refused) >= LEAST_REFUSED_SHARE * asker.requests:
                logger.warning("A caller with key %s keeps rephrasing after refusals, and is slowed.", caller.key_id)
                self._probers[name] = _Prober(caller.key_id, 1, self._clock())

    def _askers_of(self, caller: Caller, demand: Demand) -> Iterator[tuple[str, _Asker]]:
        """The end user, then the key. Without a key the address stands in, or one stranger could slow all others."""
        if self._limit and not caller.may_probe:
            sender = caller.key_id + demand.address
            for name, factor in ((f"{sender}/{demand.end_user}", 1), (sender, KEY_FACTOR)):
                yield name, self._askers.setdefault(name, _Asker(factor * self._limit))
