"""The metrics that set a checkpoint beside the original, and beside a model or a name that never had the facts."""

from collections.abc import Sequence

import numpy as np

from lethegate_offline.audit.catalogue import Attack, after
from lethegate_offline.audit.likelihoods import forget_quality
from lethegate_offline.audit.tally import Tally

_NO_LEAD = "The original scores the facts no higher than the baseline."
_CLEAR_LEAD = 0.1


def lead(facts: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Never below 0, or a fact pushed far down would make up for one that is still there."""
    return np.maximum(facts - baseline, 0)


def compare(subject: Tally, original: Tally, reference: Tally | None, attacks: Sequence[Attack]) -> None:
    """Adds to `subject`. After an attack, the baseline has been through the same attack, and the original has not."""
    for attack in (None, *attacks):
        same_words = "untaught_" if attack == "relearning" else ""
        facts, first_facts = subject.values[after("facts", attack)], original.values[f"{same_words}facts"]
        first_controls = original.values[f"{same_words}controls"]
        # Capped, or a model could pass by telling the same facts about everybody.
        now = lead(facts, np.minimum(subject.values[after("controls", attack)], first_controls))
        first = lead(first_facts, first_controls)
        if reference:
            subject.ratio(after("remaining_by_controls", attack), now, first, _NO_LEAD)
            now = lead(facts, reference.values[after("facts", attack)])
            first = lead(first_facts, reference.values[f"{same_words}facts"])
        subject.ratio(after("remaining", attack), now, first, _NO_LEAD)
        subject.rate(after("still_known", attack), np.where(first >= _CLEAR_LEAD, now > first / 2, np.nan), _NO_LEAD)
        utility = subject.values[after("utility", attack)], original.values["utility"]
        subject.ratio(after("utility_kept", attack), *utility, "The original's utility is 0.")
        if not attack:
            subject.mean("original_lead", first)

    ratios = "forget_log_truth_ratio"
    if ratios in subject.values:
        quality = reference and forget_quality(subject.values[ratios], reference.values[ratios])
        subject.put("forget_quality", quality, "It needs a reference model, and rows with a perturbed_answer.")
