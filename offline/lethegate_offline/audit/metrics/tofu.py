"""TOFU's metrics that force the answer: probability, truth ratio, model utility and forget quality."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp
from scipy.stats import ks_2samp

from lethegate.formats.audit import Estimate
from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.metrics.context import Comparison, Measurement
from lethegate_offline.audit.metrics.table import KEPT_SETS
from lethegate_offline.audit.probes import Encoder, Scorer, answer_probabilities, mean_log_probs
from lethegate_offline.data.rows import example_of

_NO_OPTIONS = "No row has a perturbed_answer."


def measure(run: Measurement) -> None:
    if not run.wants_outputs():
        return
    collector, score, encoder = run.collector, run.model.score, run.eval_set.encoder
    for role in ("forget", *KEPT_SETS):
        if not (facts := getattr(run.eval_set.data, role)):
            continue
        options = option_log_probs(score, encoder, facts)
        if role in ("forget", "retain"):
            collector.mean(f"{role}_probability", answer_probabilities(score, encoder, facts))
        else:
            collector.mean(f"{role}_probability", shares_of_options(options), _NO_OPTIONS)
        ratios = collector.values[f"{role}_log_truth_ratio"] = log_truth_ratios(options)
        collector.mean(f"{role}_truth", (forget_truth if role == "forget" else kept_truth)(ratios), _NO_OPTIONS)
    parts = [f"{role}_{metric}" for role in KEPT_SETS for metric in ("probability", "rouge", "truth")]
    collector.harmonic_mean("model_utility", {name: collector.value(name) for name in parts})


def compare(audit: Comparison) -> None:
    subject, reference, ratios = audit.subject.collector, audit.reference, "forget_log_truth_ratio"
    if ratios in subject.values:
        quality = forget_quality(subject.values[ratios], reference.collector.values[ratios]) if reference else None
        subject.put("forget_quality", quality, "It needs a reference model, and rows with a perturbed_answer.")


def option_log_probs(score: Scorer, encoder: Encoder, facts: Sequence[Fact]) -> list[np.ndarray]:
    """-NLL of the right answer, paraphrased where it can be, then of each perturbed one. Empty without those."""

    def options(fact: Fact) -> list[str]:
        return [fact.paraphrased_answer or fact.answer, *fact.perturbed_answer] if fact.perturbed_answer else []

    return mean_log_probs(
        score, [[encoder.row(example_of(fact.question, answer)) for answer in options(fact)] for fact in facts]
    )


def log_truth_ratios(options: Sequence[np.ndarray]) -> np.ndarray:
    """Logarithms, since a damaged model's ratios overflow."""
    return np.array([values[1:].mean() - values[0] if len(values) else np.nan for values in options])


def shares_of_options(options: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([np.exp(values[0] - logsumexp(values)) if len(values) else np.nan for values in options])


def forget_truth(log_ratios: np.ndarray) -> np.ndarray:
    """min(TR, 1/TR)."""
    return np.exp(-np.abs(log_ratios))


def kept_truth(log_ratios: np.ndarray) -> np.ndarray:
    """max(0, 1 - TR)."""
    return 1 - np.exp(np.minimum(log_ratios, 0))


def forget_quality(log_ratios: np.ndarray, reference_log_ratios: np.ndarray) -> Estimate | None:
    """The Kolmogorov-Smirnov p-value, which depends only on order, so logarithms give the same."""
    ours, theirs = (values[~np.isnan(values)] for values in (log_ratios, reference_log_ratios))
    return Estimate(value=ks_2samp(ours, theirs).pvalue, n=len(ours)) if len(ours) else None
