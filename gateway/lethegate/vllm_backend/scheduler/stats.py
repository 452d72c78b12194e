"""Gathers what the scheduler tells the API servers beside tokens: shadow triggers, and figures for the metrics."""

from collections import defaultdict

from lethegate.vllm_backend.messages import SchedulerStats, Verdict
from sae_gate.buffers import read_margin

_MOST_STEPS_UNREPORTED = 32


class StatsCollector:
    """A shadow or waived trigger goes to the API server that sent its request. The figures go to the first one."""

    def __init__(self) -> None:
        self._figures, self._due = SchedulerStats(), False
        self._triggers: dict[int, SchedulerStats] = defaultdict(SchedulerStats)  # by API server
        self._margins: dict[str, int] = {}  # each followed request's highest MARGIN field

    def follow(self, request_id: str) -> None:
        self._margins[request_id] = 0

    def scored(self, verdict: Verdict) -> None:
        self._figures.steps += 1
        self._figures.seconds += verdict.seconds
        highest = self._margins
        for request_id, margin in verdict.margins.items():
            if margin > highest.get(request_id, margin):
                highest[request_id] = margin

    def shadowed(self, client: int, tag_number: int, detectors: list[str]) -> None:
        self._triggers[client].shadows.append((tag_number, detectors))

    def waived(self, client: int, tag_number: int, detectors: list[str], margin: float) -> None:
        self._triggers[client].waived.append((tag_number, detectors, margin))

    def ended(self, request_id: str) -> None:
        if margin := self._margins.pop(request_id, 0):
            self._figures.margins.append(read_margin(margin))
        self._due = True

    def take(self) -> dict[int, SchedulerStats]:
        """What is due, by API server."""
        due: dict[int, SchedulerStats] = {}
        if self._due or self._figures.steps >= _MOST_STEPS_UNREPORTED:
            due[0], self._figures, self._due = self._figures, SchedulerStats(), False
        while self._triggers:
            client, triggers = self._triggers.popitem()
            stats = due.setdefault(client, triggers)
            stats.shadows, stats.waived = triggers.shadows, triggers.waived
        return due
