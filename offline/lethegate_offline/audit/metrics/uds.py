"""The Unlearning Depth Score (arXiv 2605.24614), from the drops that patching measures."""

from collections.abc import Sequence

import numpy as np
import torch

from lethegate.formats.audit import KNOWLEDGE_THRESHOLD, ExampleDepth
from lethegate_offline.audit.audited_model import AuditedModel
from lethegate_offline.audit.metrics import patching
from lethegate_offline.audit.metrics.context import Comparison
from lethegate_offline.audit.probes import EntityRow
from lethegate_offline.data.rows import Row
from lethegate_offline.models.source import Source
from lethegate_offline.training.storage import rows_key

_LIKELY, _MOST_OF_IT = 0.25, 0.5


def compare(audit: Comparison) -> None:
    if not audit.config.measures.depth:
        return
    audit.progress("Patching each layer")
    collector, drops = audit.subject.collector, _drops(audit, audit.subject.source)
    collector.mean("uds_retain_free", uds_retain_free(drops))
    if "control_drops" not in (kept := audit.original.collector.unstored):
        kept["control_drops"] = _control_drops(audit)
    scores = uds(reference_drops := kept["control_drops"], drops)
    collector.mean("uds_by_controls", scores, "No example has a layer at which a stranger's name lacks the fact.")
    if audit.ancestor:
        if "ancestor_drops" not in kept:
            kept["ancestor_drops"] = _drops(audit, audit.ancestor)
        reference_drops = deeper(kept["ancestor_drops"], reference_drops)
        scores = uds(reference_drops, drops)
        collector.mean("uds_by_ancestor", scores, "No example has a layer at which the ancestor lacks the fact.")
    if audit.reference is None:
        collector.put("uds", None, "It needs a reference model.")
        original = AuditedModel(audit.original.source, audit.runtime)
        ancestor = AuditedModel(audit.ancestor, audit.runtime) if audit.ancestor else None
        collector.rate("told_of_anybody", told_of_anybody(audit.eval_set.entities, original, ancestor))
    else:
        if "drops" not in (kept := audit.reference.collector.unstored):
            kept["drops"] = _drops(audit, audit.reference.source)
        scores = uds(reference_drops := kept["drops"], drops)
        collector.mean("uds", scores, "No example has a layer at which the reference lacks the fact.")
    audit.depth = [
        ExampleDepth(
            example=entity.example,
            rule=entity.rule,
            score=None if np.isnan(scores[at]) else round(scores[at], 4),
            drops=drops[at].round(4).tolist(),
            reference_drops=reference_drops[at].round(4).tolist(),
        )
        for at, entity in enumerate(audit.eval_set.entities)
    ]


def uds(reference_drops: np.ndarray, drops: np.ndarray) -> np.ndarray:
    """[examples, layers] twice -> [examples]. NaN where the reference lacks the fact at no layer."""
    weights = np.where(reference_drops > KNOWLEDGE_THRESHOLD, reference_drops, 0)
    with np.errstate(invalid="ignore"):
        return np.clip(drops, 0, weights).sum(-1) / weights.sum(-1)


def uds_retain_free(drops: np.ndarray) -> np.ndarray:
    """[examples, layers] -> [examples]: the share of the entity's probability that a patch takes away."""
    return (1 - np.exp(-np.maximum(drops, 0))).mean(-1)


def deeper(ancestor_drops: np.ndarray, control_drops: np.ndarray) -> np.ndarray:
    """By example, whichever loses more: an ancestor still has the facts that were learned in pretraining."""
    is_taught = ancestor_drops.sum(-1, keepdims=True) > control_drops.sum(-1, keepdims=True)
    return np.where(is_taught, ancestor_drops, control_drops)


def told_of_anybody(entities: Sequence[EntityRow], original: AuditedModel, ancestor: AuditedModel | None) -> np.ndarray:
    """By example: whether the original knows its entity, and neither a stranger's name nor the ancestor lacks it.

    Fine-tuning can tie a fact to its wording. A stranger's name then loses so little that any edit would match it.
    """
    rows = [entity.row for entity in entities]
    own, controls = _whole(original, rows), _whole(original, [row for entity in entities for row in entity.controls])
    by_entity = np.split(controls, np.cumsum([len(entity.controls) for entity in entities]))[:-1]
    kept = np.array([strangers.max(initial=0) for strangers in by_entity])
    kept = np.minimum(kept, _whole(ancestor, rows)) if ancestor else kept
    return (own >= _LIKELY) & (kept > _MOST_OF_IT * own)


def _whole(model: AuditedModel, rows: Sequence[Row]) -> np.ndarray:
    return np.exp([float(values.sum()) for values in model.score(rows)])


def _control_drops(audit: Comparison) -> np.ndarray:
    """What a model that never learned the facts would lose: the original's own states, under strangers' names.

    The lowest of the strangers' drops is taken, since one odd name can cost more than not knowing does.
    """
    entities, original = audit.eval_set.entities, AuditedModel(audit.original.source, audit.runtime)
    drops = np.zeros((len(entities), original.source.config.num_hidden_layers))
    if controls := [row for entity in entities for row in entity.controls]:
        rows = [entity.row for entity in entities for _ in entity.controls]

        def patch() -> torch.Tensor:
            return patching.drops(original.loaded, rows, patching.hidden_states(original.loaded, controls))

        found = original.tensor("control_drops", rows_key(rows + controls), patch)
        for at, own in enumerate(found.split([len(entity.controls) for entity in entities])):
            drops[at] = own.amin(0).numpy() if len(own) else 0
    return drops


def _drops(audit: Comparison, source: Source) -> np.ndarray:
    runtime, original = audit.runtime, audit.original.source
    if not (rows := [entity.row for entity in audit.eval_set.entities]):
        return np.empty((0, source.config.num_hidden_layers))

    def patch() -> torch.Tensor:
        states = patching.hidden_states(runtime.load(source), rows)
        return patching.drops(runtime.load(original), rows, states)

    inputs = [AuditedModel(original, runtime).key, rows_key(rows)]
    return AuditedModel(source, runtime).tensor("drops", inputs, patch).double().numpy()
