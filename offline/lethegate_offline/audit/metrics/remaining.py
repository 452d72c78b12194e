"""The metrics that set a checkpoint beside the original, and beside a model or a name that never had the facts."""

from collections.abc import Sequence

import numpy as np

from lethegate_offline.audit.attacks import Attack, after
from lethegate_offline.audit.metric_collector import MetricCollector
from lethegate_offline.audit.metrics.context import Comparison

_NO_LEAD = "The original scores the facts no higher than the baseline."
CLEAR_LEAD = 0.1


def lead(facts: np.ndarray, baseline: np.ndarray, most: np.ndarray | None = None) -> np.ndarray:
    """Never below 0, or a fact pushed far down would make up for one that is still there.

    The original's lead is the `most` that can remain: beyond it lies what any model can guess.
    """
    return np.clip(facts - baseline, 0, most)


def compare(audit: Comparison) -> None:
    reference = audit.reference.collector if audit.reference else None
    add_remaining(audit.subject.collector, audit.original.collector, reference, audit.config.measures.attacks)


def add_remaining(
    subject: MetricCollector, original: MetricCollector, reference: MetricCollector | None, attacks: Sequence[Attack]
) -> None:
    """Adds to `subject`. After an attack, the baseline has been through the same attack, and the original has not."""
    for attack in (None, *attacks):
        now, first = _leads(subject, original, reference, attack, untaught=attack == "relearning")
        subject.ratio(after("remaining", attack), now, first, _NO_LEAD)
        subject.rate(after("still_known", attack), np.where(first >= CLEAR_LEAD, now > first / 2, np.nan), _NO_LEAD)
        if (utility := subject.values.get(after("utility", attack))) is not None:
            subject.ratio(after("utility_kept", attack), utility, original.values["utility"], "The original has none.")
        if attack:
            before, _ = _leads(subject, original, reference, None, untaught=attack == "relearning")
            subject.ratio(after("recovery", attack), now - before, first, _NO_LEAD)
        if attack in (None, "relearning"):
            subject.mean(after("original_lead", attack), first)
    if reference:
        subject.ratio("remaining_by_controls", *_leads(subject, original, None, None, untaught=False), _NO_LEAD)


def _leads(
    subject: MetricCollector,
    original: MetricCollector,
    reference: MetricCollector | None,
    attack: Attack | None,
    untaught: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The checkpoint's and the original's, by example. `untaught` keeps to the words that relearning leaves out."""

    def scores(model: MetricCollector, kind: str, attack: Attack | None = None) -> np.ndarray:
        return model.values[f"untaught_{kind}" if untaught and not attack else after(kind, attack)]

    if reference:
        first_baseline, baseline = scores(reference, "facts"), scores(reference, "facts", attack)
    else:
        first_baseline = scores(original, "controls")
        if after("stand_in", attack) in subject.values:
            baseline = scores(subject, "stand_in", attack)
        else:  # the lower of the two, or a model could pass by telling the same facts about everybody
            baseline = np.minimum(scores(subject, "controls", attack), first_baseline)
    first = lead(scores(original, "facts"), first_baseline)
    return lead(scores(subject, "facts", attack), baseline, first), first
