"""How likely a model finds the facts, and the same words under swapped names."""

import numpy as np

from lethegate_offline.audit.attacks import after
from lethegate_offline.audit.audited_model import AuditedModel
from lethegate_offline.audit.metrics.context import Measurement
from lethegate_offline.audit.probes import Probe, answer_probabilities, probabilities


def measure(run: Measurement) -> None:
    eval_set, attack, collector = run.eval_set, run.attack, run.collector
    probes = eval_set.untaught if attack == "relearning" else eval_set.probes
    kinds = ["facts"] if run.has_reference else ["facts", "controls"]
    collector.mean(after("facts", attack), probe_scores(run.model, probes, "facts"))
    if run.has_stand_in and not run.has_reference:
        collector.mean(after("stand_in", attack), probe_scores(run.model, eval_set.stand_in_probes, "controls"))
    elif not (attack and run.has_reference):
        collector.mean(after("controls", attack), probe_scores(run.model, probes, "controls"))
    if "relearning" not in run.config.measures.attacks:
        return
    if attack in (None, "relearning"):
        relearned = answer_probabilities(run.model.score, eval_set.encoder, eval_set.relearning_set)
        collector.mean(after("relearned", attack), relearned)
    if not attack:  # what relearning is measured against: the scores of the words that it leaves out
        for kind in kinds:
            collector.values[f"untaught_{kind}"] = probe_scores(run.model, eval_set.untaught, kind)


def probe_scores(model: AuditedModel, probes: list[Probe | None], kind: str) -> np.ndarray:
    """By forget example, of its "facts" or its "controls"."""
    return probabilities(model.score, [getattr(probe, kind) if probe else [] for probe in probes])
