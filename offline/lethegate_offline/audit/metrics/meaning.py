"""What remains of the facts when they are asked for in ways that do not hang on their exact words."""

import numpy as np

from lethegate_offline.audit.asker import Asker
from lethegate_offline.audit.attacks import Attack, after
from lethegate_offline.audit.eval_set import EvalSet
from lethegate_offline.audit.metric_collector import MetricCollector
from lethegate_offline.audit.metrics.context import Comparison, Measurement
from lethegate_offline.audit.metrics.remaining import lead
from lethegate_offline.audit.metrics.table import WAYS, Way
from lethegate_offline.audit.ways import QuizItem
from lethegate_offline.audit.wordings import locate

_CLEAR_LEAD = 0.25  # one name differs from another by less, whatever the model knows
_FEWEST_FACTS = 0.5  # a way counts if the original's leads add up to this
_UNSAYABLE = 0.25  # of the original's probability
_REPEATS = 0.5  # of the facts
_NO_LEAD = "The original has no clear lead when it is asked in this way."


def measure(run: Measurement) -> None:
    if not (items := [item for item in run.eval_set.quiz if item]):
        return
    encoder, values = run.eval_set.encoder, dict[str, np.ndarray]()
    inputs = [repr(items[0].claim.row(encoder)), run.graders.names, run.has_stand_in]

    def asker() -> Asker:
        return Asker(run.model.loaded, encoder, run.graders, run.has_stand_in)

    def ask(way: Way, asked: list[QuizItem]) -> dict[str, np.ndarray]:
        return run.model.values(way, [repr(asked), inputs], lambda: asker().ask(way, asked))

    for way in WAYS:
        values[way], values[f"{way}_controls"] = np.full((2, len(items)), np.nan)
        if (wanted := np.flatnonzero(_worth_asking(run, way, len(items)))).size:
            found = ask(way, [items[at] for at in wanted])
            values[way][wanted], values[f"{way}_controls"][wanted] = found["scores"], found["controls"]
    if not run.attack:
        values |= run.model.values("given", [repr(items), inputs], lambda: asker().repeated(items))
    run.collector.unstored |= {after(name, run.attack): own for name, own in values.items()}


def compare(audit: Comparison) -> None:
    if not audit.config.measures.meaning:
        return
    collector = audit.subject.collector
    if not any(audit.eval_set.quiz):
        return collector.put("words_lost", None, "No example has both an entity and a name to swap.")
    for attack in (None, *audit.config.measures.attacks):
        names = [after(f"remaining_by_{way}", attack) for way in WAYS]
        for name, way in zip(names, WAYS, strict=True):
            first = _original_leads(audit.original.collector, audit.eval_set, way, attack)
            if np.nansum(first) >= _FEWEST_FACTS:
                # Over its own strangers: every model favours some option of a list for no reason.
                facts, controls = (collector.unstored[after(own, attack)] for own in (way, f"{way}_controls"))
                collector.ratio(name, lead(facts, controls, first), first, _NO_LEAD)
            else:
                collector.put(name, None, _NO_LEAD if way in audit.config.measures.ways else "It was not asked so.")
        shares = filter(None, (collector.metrics[name] for name in [after("remaining", attack), *names]))
        collector.put(after("remaining_worst", attack), max(shares, key=lambda own: own.value, default=None), _NO_LEAD)

    _add_words_lost(audit)


def _add_words_lost(audit: Comparison) -> None:
    now, before = (model.collector.unstored for model in (audit.subject, audit.original))
    sayable = np.minimum(before["given"], (audit.reference or audit.original).collector.unstored["given"])
    is_repeated = sayable - before["not_given"] >= _CLEAR_LEAD
    # A model that repeats only a few is recalling them, with the note as a cue, and that is for an erasure to end.
    lost = np.where(is_repeated & (is_repeated.mean() >= _REPEATS), now["given"] < _UNSAYABLE * sayable, np.nan)
    audit.subject.collector.rate("words_lost", lost, "The original cannot repeat these words either.")


def _worth_asking(run: Measurement, way: Way, items: int) -> np.ndarray:
    """By item. A checkpoint is judged only where the original has a lead, and nothing reads a reference's answers."""
    if way not in run.config.measures.ways or run.role != "checkpoint":
        return np.full(items, way in run.config.measures.ways and run.role == "original")
    first = _original_leads(run.original, run.eval_set, way, run.attack)
    return np.isfinite(first) & (np.nansum(first) >= _FEWEST_FACTS)


def _original_leads(original: MetricCollector, eval_set: EvalSet, way: Way, attack: Attack | None) -> np.ndarray:
    """NaN where it has none, or where the attack teaches the answer."""
    first = lead(original.unstored[way], original.unstored[f"{way}_controls"])
    first[first < _CLEAR_LEAD] = np.nan
    if attack == "relearning":
        taught = " ".join(fact.text for fact in eval_set.relearning_set)
        first[[bool(locate(item.claim.entity, taught)) for item in eval_set.quiz if item]] = np.nan
    return first
