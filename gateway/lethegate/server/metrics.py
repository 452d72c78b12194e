"""Lethegate's Prometheus metrics. Labels carry server-made keys, never an operator's id."""

from collections import Counter as Counts
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lethegate.control.policy.registry import Registry
from lethegate.control.policy.rules import Trigger
from lethegate.formats.admin import Status
from lethegate.server.call import Call, Cause, Source
from lethegate.vllm_backend.engine_client import EngineClient
from lethegate.vllm_backend.messages import Fault, SchedulerStats

OUTCOMES = ("answered", "refused", "error", "rejected", "disconnected")
MARGIN_BUCKETS = (-16, -8, -4, -2, -1, -0.5, 0, 0.5, 1, 2, 4, 8)
HELD_BACK_BUCKETS = (0, 1, 2, 4, 8, 16, 32, 64, 128)

_MARGIN_MEANING = (
    "The highest score minus threshold of any blocking head, for each choice that reached the model. Above 0 is a "
    "trigger. Tokens from the prefix cache are not in it, and it has no sum."
)
_HELD_BACK_MEANING = (
    "The most tokens that a stream withheld at once, for a half-matched name or --hold-back. The one token that always "
    "waits for its score is not counted."
)
_TRIGGERS_MEANING = (
    "Requests on which a detector triggered, in a dropped exchange too. Of a prompt's blocking triggers, only the "
    "earliest counts."
)


class Metrics(Collector):
    """Every series starts at zero: Prometheus cannot see the rise of one that first appears at 1."""

    def __init__(
        self, engine_client: EngineClient, registry: Registry, apis: list[str], prometheus: CollectorRegistry | None
    ) -> None:
        """`prometheus` is None if counters keep their values in shared files, from which a registry reads them."""

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"lethegate_{name}", meaning, labels, registry=prometheus)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"lethegate_{name}", meaning, buckets=buckets, registry=prometheus)

        self._registry = registry
        self._requests = counter("requests", "Generation requests. A rejected one got a 4xx status.", "api", "outcome")
        self._refusals = counter("refusals", "Refused requests, by what triggered and where.", "cause", "source")
        self._dropped = counter("dropped_exchanges", "Earlier exchanges left out of a chat because they trigger.")
        self._removed = counter("removed_sentences", "Sentences of context or earlier turns left out for a mention.")
        self._masked = counter("masked_mentions", "Mentions masked in prompts and answers.")
        self._gate_errors = counter("gate_errors", "Prompts that the gate could not score.", "kind")
        self._gate_steps = counter("gate_steps", "Engine steps that passed the gate.")
        self._gate_seconds = counter("gate_seconds", "The worker's time in the gate, without a GPU's own work.")
        self._margins = histogram("score_margin", _MARGIN_MEANING, MARGIN_BUCKETS)
        self._held_back = histogram("held_back_tokens", _HELD_BACK_MEANING, HELD_BACK_BUCKETS)
        engine_client.stats_listeners.append(self._count_steps)
        self._triggers: Counts[Trigger] = Counts()
        for api in apis:
            for outcome in OUTCOMES:
                self._requests.labels(api, outcome)
        for cause in get_args(Cause):
            for source in get_args(Source):
                self._refusals.labels(cause, source)
        for fault in get_args(Fault):
            self._gate_errors.labels(fault)

    def count(self, api: str, outcome: str, call: Call) -> None:
        self._requests.labels(api, outcome).inc()
        self._triggers.update(call.triggers)
        self._dropped.inc(call.dropped_exchanges)
        self._removed.inc(call.removed_sentences)
        self._masked.inc(call.masked_mentions)
        for fault in call.faults:
            self._gate_errors.labels(fault).inc()
        if call.refusal:
            self._refusals.labels(*call.refusal).inc()
        if call.held_back_tokens is not None:
            self._held_back.observe(call.held_back_tokens)

    def _count_steps(self, stats: SchedulerStats) -> None:
        self._gate_steps.inc(stats.steps)
        self._gate_seconds.inc(stats.seconds)
        for margin in stats.margins:
            self._margins.observe(margin)

    def collect(self) -> Iterator[Metric]:
        records = self._registry.records.values()
        triggers = CounterMetricFamily("lethegate_triggers", _TRIGGERS_MEANING, labels=["detector", "mode"])
        for record in records:
            for mode in ("block", "shadow"):
                count = self._triggers[Trigger(record.key, mode)]
                if count or mode == record.newest.mode:
                    triggers.add_metric([record.key, mode], count)
        yield triggers
        detectors = GaugeMetricFamily("lethegate_detectors", "Registered detectors.", labels=["status"])
        for status in get_args(Status):
            detectors.add_metric([status], sum(record.status == status for record in records))
        yield detectors
        yield GaugeMetricFamily("lethegate_policy_version", "The policy in force.", self._registry.policy.version)
