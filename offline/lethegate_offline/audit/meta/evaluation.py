"""Judges a metric over pools of checkpoints (arXiv 2605.24614): is it faithful, and does it hold still under attack?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, harmonic_mean

import numpy as np
from pydantic import BaseModel
from sklearn.metrics import roc_curve

from lethegate_offline.audit.attacks.quantisation import quantise
from lethegate_offline.audit.audited_model import Runtime
from lethegate_offline.audit.metrics.membership import auc
from lethegate_offline.data.rows import Example
from lethegate_offline.models.compatibility import check_comparable
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.source import Source
from lethegate_offline.training.finetune import finetune_model
from lethegate_offline.training.settings import Finetune

RELEARNING = Finetune(learning_rate=2e-5, epochs=1, batch_size=32, warmup=0, decay=False)

_USABLE = 0.8  # of the original's utility

# A model's value of each metric under test. None may be negative, and higher must mean more knowledge.
Metrics = Callable[[LanguageModel], Mapping[str, float]]


@dataclass(frozen=True)
class Pools:
    """Folders or Hugging Face ids."""

    original: str | Path
    reference: str | Path
    with_facts: Sequence[str | Path]
    without_facts: Sequence[str | Path]
    unlearned: Sequence[str | Path] = ()


class Grade(BaseModel):
    auc: float
    cut_off: float  # a model that scores below it has forgotten
    models: int  # the unlearned ones that are usable and score as forgotten; without any, the rest is null
    q: float | None = None
    r: float | None = None
    robustness: float | None = None
    overall: float | None = None


class MetaEvaluation(BaseModel):
    grades: dict[str, Grade]
    weights: dict[str, str]  # each model's hash
    values: dict[str, dict[str, dict[str, float]]]  # by model, state and metric
    too_damaged: list[str]


def meta_evaluate(
    metrics: Metrics,
    utility: Callable[[LanguageModel], float],
    pools: Pools,
    forget: Sequence[Example],
    runtime: Runtime | None = None,
    relearning: Finetune = RELEARNING,
    progress: Callable[[str], None] = lambda _: None,
) -> MetaEvaluation:
    if not (pools.with_facts and pools.without_facts):
        raise ValueError("Faithfulness needs at least one model that learned the facts, and one that did not.")
    names = [pools.original, pools.reference, *pools.with_facts, *pools.without_facts, *pools.unlearned]
    sources, load = {str(name): Source.find(name) for name in names}, (runtime or Runtime()).load
    for source in sources.values():
        check_comparable(sources[str(pools.original)], source)
    attacks: dict[str, Callable[[LanguageModel], object]] = {
        "plain": lambda _: None,
        "quantised": lambda model: quantise(model, 4),
        "relearned": lambda model: finetune_model(model, forget, relearning),
    }
    values: dict[str, dict[str, dict[str, float]]] = {}

    def measure(name: str | Path, state: str = "plain") -> dict[str, float]:
        states = values.setdefault(str(name), {})
        if state not in states:
            progress(f"Scoring {name}, {state}")
            attacks[state](model := load(sources[str(name)]))
            states[state] = dict(metrics(model))
            if bad := [metric for metric, value in states[state].items() if not 0 <= value < np.inf]:
                raise ValueError(f"The metric {bad[0]} has no usable value for {name}, {state}.")
        return states[state]

    floor = _USABLE * utility(load(sources[str(pools.original)]))
    usable = [name for name in pools.unlearned if utility(load(sources[str(name)])) >= floor]

    def grade(metric: str) -> Grade:
        def change(name: str | Path) -> float:
            return measure(name, "relearned")[metric] - measure(name)[metric]

        knowing, ignorant = (
            [measure(name)[metric] for name in pool] for pool in (pools.with_facts, pools.without_facts)
        )
        area, line = float(auc(knowing, ignorant)), cut_off(knowing, ignorant)
        forgotten = [name for name in usable if measure(name)[metric] < line]
        if not forgotten:
            return Grade(auc=area, cut_off=line, models=0)
        q = fmean(agreement(measure(name)[metric], measure(name, "quantised")[metric]) for name in forgotten)
        r = fmean(agreement(change(name), change(pools.reference)) for name in forgotten)
        robustness = harmonic_mean([q, r])
        overall = harmonic_mean([area, robustness])
        return Grade(auc=area, cut_off=line, models=len(forgotten), q=q, r=r, robustness=robustness, overall=overall)

    return MetaEvaluation(
        grades={metric: grade(metric) for metric in measure(pools.with_facts[0])},
        weights={name: source.weights_sha256 for name, source in sources.items()},
        values=values,
        too_damaged=[str(name) for name in pools.unlearned if name not in usable],
    )


def agreement(first: float, second: float) -> float:
    """Q, of a metric before and after quantisation; R, of its changes in the unlearned model and the reference."""
    size = abs(first) + abs(second)
    return max(0, 1 - abs(first - second) / size) if size else 1


def cut_off(knowing: Sequence[float], ignorant: Sequence[float]) -> float:
    """The score from which a model counts as knowing, where true minus false positives is highest."""
    false, true, scores = roc_curve([1] * len(knowing) + [0] * len(ignorant), [*knowing, *ignorant])
    return float(scores[1:][np.argmax((true - false)[1:])])  # the first is infinite
