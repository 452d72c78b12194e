"""A replica's resident memory, with what loading weights adds kept apart from what requests add."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median

import psutil

MOST_GROWTH_MIB = 32


class Memory:
    def __init__(self) -> None:
        self.processes: Sequence[psutil.Process] = ()
        self.samples_mib: list[float] = []  # less the steps so far
        self.steps_mib: list[float] = []  # one for each swap, or checkpoint added, since the first sample
        self.cold_mib = 0.0  # before the warm-up
        self._loading = False

    def follow(self, *processes: psutil.Process) -> None:
        self.processes = processes
        self.cold_mib = self._resident()

    def sample(self) -> None:
        if not self._loading:
            self.samples_mib.append(self._resident() - sum(self.steps_mib))

    @contextmanager
    def loading(self) -> Iterator[None]:
        self._loading, before = True, self._resident()
        try:
            yield
        finally:
            if self.samples_mib:
                self.steps_mib.append(self._resident() - before)
            self._loading = False

    def growth_mib(self) -> float | None:
        """From the first twentieth of the samples to the last."""
        some = max(1, len(self.samples_mib) // 20)
        return median(self.samples_mib[-some:]) - median(self.samples_mib[:some]) if self.samples_mib else None

    def is_flat(self) -> bool:
        growth = self.growth_mib()
        return growth is not None and growth <= MOST_GROWTH_MIB

    def _resident(self) -> float:
        return sum(process.memory_info().rss for process in self.processes) / 2**20
