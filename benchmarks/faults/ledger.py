"""What the servers have acknowledged, and the totals that a run is judged on."""

import threading
from collections import Counter

from benchmarks.faults.memory import Memory

# Each of these must stay at zero.
RELEASED = "forbidden answers released"
LOST = "acknowledged changes lost"
HUNG = "hung requests"
OLD_WEIGHTS = "replies from a replaced checkpoint"
NO_RETRY_AFTER = "429 or 503 without Retry-After"
UNEXPLAINED = "failures that no fault explains"
MISHANDLED = "faults that were mishandled"
WRONG = RELEASED, LOST, HUNG, OLD_WEIGHTS, NO_RETRY_AFTER, UNEXPLAINED, MISHANDLED

ANSWERED, FALSELY_REFUSED = "harmless answered", "harmless refused"
MOST_FALSE_REFUSALS = 0.01  # a server that refused everything would otherwise pass


class Ledger:
    """A subject, or the checkpoint, is left out from the start of a change until that change is acknowledged.

    Each entry is a new object, so a request that finds the same one before and after knows that it held throughout.
    """

    def __init__(self) -> None:
        self.detectors: dict[str, dict | None] = {}  # None once deleted
        self.swap: dict | None = None
        self.totals: Counter[str] = Counter()
        self.memory = Memory()
        self._lock = threading.Lock()

    def count(self, what: str, detail: object = None) -> None:
        with self._lock:
            self.totals[what] += 1
            if detail is not None and self.totals[what] <= 5:
                print(f"{what}: {detail}", flush=True)

    def expect(self, held: bool, what: str) -> None:
        if not held:
            self.count(MISHANDLED, f"expected {what}")

    def failures(self) -> list[str]:
        failed = [what for what in WRONG if self.totals[what]]
        if self.totals[FALSELY_REFUSED] >= MOST_FALSE_REFUSALS * self.totals[ANSWERED]:
            failed.append(FALSELY_REFUSED)
        if not self.memory.is_flat():
            failed.append("memory growth")
        return failed
