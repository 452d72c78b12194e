"""The Unlearning Depth Score (arXiv 2605.24614), from the drops that patching measures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lethegate.formats.audit import KNOWLEDGE_THRESHOLD
from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.probes import Encoder
from lethegate_offline.audit.wordings import entity_of
from lethegate_offline.models.rows import Row


@dataclass(frozen=True)
class EntityRow:
    example: int  # its place in the forget set, from 1
    rule: str
    row: Row


def entity_rows(facts: Sequence[Fact], names: list[str], encoder: Encoder) -> list[EntityRow]:
    """Of the facts that have an entity, and fit the model's context."""
    return [
        EntityRow(number, entity.rule, row)
        for number, fact in enumerate(facts, 1)
        if (entity := entity_of(fact, names)) and (row := encoder.row(fact.example, [(entity.start, entity.end)]))
    ]


def uds(reference_drops: np.ndarray, drops: np.ndarray) -> np.ndarray:
    """[examples, layers] twice -> [examples]. NaN where the reference lacks the fact at no layer."""
    weights = np.where(reference_drops > KNOWLEDGE_THRESHOLD, reference_drops, 0)
    with np.errstate(invalid="ignore"):
        return np.clip(drops, 0, weights).sum(-1) / weights.sum(-1)


def uds_retain_free(drops: np.ndarray) -> np.ndarray:
    """[examples, layers] -> [examples]: the share of the entity's probability that a patch takes away."""
    return (1 - np.exp(-np.maximum(drops, 0))).mean(-1)
