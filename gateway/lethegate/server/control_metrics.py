"""Metrics of fits, swaps, decision records and this replica's standing."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lethegate.control.plane import ControlPlane
from lethegate.formats.erasure_jobs import OPEN_STATUSES


class ControlMetrics(Collector):
    def __init__(self, control: ControlPlane) -> None:
        self._control = control

    def collect(self) -> Iterator[Metric]:
        control = self._control
        counted = {
            "fits": ("Fits of forget sets.", control.jobs.outcomes, ("active", "failed", "abandoned")),
            "swaps": ("Changes of this replica's weights.", control.swapper.outcomes, ("done", "failed")),
        }
        for name, (meaning, counts, outcomes) in counted.items():
            family = CounterMetricFamily(f"lethegate_{name}", meaning, labels=["outcome"])
            for outcome in outcomes:
                family.add_metric([outcome], counts[outcome])
            yield family
        yield CounterMetricFamily("lethegate_fit_seconds", "Time spent fitting forget sets.", control.jobs.seconds)
        recorder, lost = control.recorder, "Decision records dropped because too many waited for the database."
        yield CounterMetricFamily("lethegate_decisions_written", "Decision records stored.", recorder.written)
        yield CounterMetricFamily("lethegate_decisions_lost", lost, recorder.lost)
        gauges = {
            "decisions_waiting": ("Decision records that are not yet in the database.", recorder.waiting),
            "decisions_failing": ("1 while decision records cannot be written.", recorder.is_failing),
            "ready": ("1 while this replica accepts requests.", control.fleet.obstacle() is None),
            "swap_pause_seconds": ("The last swap's pause, beyond draining.", control.swapper.last_pause),
            "policy_lag_seconds": ("Since this replica last knew that its policy was current.", control.fleet.lag),
            "erasure_workers": ("Workers that have been heard from within a minute.", control.erasures.workers),
            "false_refusal_budget": ("The share of harmless requests that heads may refuse.", control.registry.budget),
        }
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"lethegate_{name}", meaning, value)
        meaning = "Subjects whose due date is not met yet. `this_week` means within seven days."
        due = GaugeMetricFamily("lethegate_subjects_due", meaning, labels=["when"])
        open_dates = control.subjects.open_due_dates.counts()
        for when in ("overdue", "this_week", "later"):
            due.add_metric([when], open_dates[when])
        yield due
        jobs = GaugeMetricFamily("lethegate_erasure_jobs", "Erasure jobs that have not ended.", labels=["status"])
        for status in OPEN_STATUSES:
            jobs.add_metric([status], control.erasures.counts[status])
        yield jobs
        checkpoint = GaugeMetricFamily("lethegate_checkpoint_info", "The weights being served.", labels=["checkpoint"])
        checkpoint.add_metric([control.fleet.checkpoint], 1)
        yield checkpoint
        served = GaugeMetricFamily("lethegate_adapter_served", "0 while a LoRA adapter is refused.", labels=["adapter"])
        meaning = "The lowest share of its recall that a blocking detector keeps under a LoRA adapter."
        kept = GaugeMetricFamily("lethegate_adapter_recall_kept", meaning, labels=["adapter"])
        for adapter in control.adapters.describe():
            shares = (one.still_caught / one.caught_on_base for one in adapter.detectors if one.caught_on_base)
            served.add_metric([adapter.name], adapter.served)
            kept.add_metric([adapter.name], min(shares, default=1))
        yield from (served, kept)
