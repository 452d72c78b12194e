"""Linear centred kernel alignment (arXiv 1905.00414), as UDS's paper uses it for a baseline (arXiv 2605.24614)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lethegate.formats.audit import Estimate
from lethegate_offline.audit.eval_set import EvalSet
from lethegate_offline.audit.metrics import patching
from lethegate_offline.audit.metrics.context import Comparison, Measurement
from lethegate_offline.data.sampling import sample
from lethegate_offline.training.storage import rows_key

_FEWEST_TOKENS = 3  # any two centred points are perfectly aligned with any other two
_MOST_TOKENS = 256  # a kernel grows with their square
_ROUNDING = 1e-6


def measure(run: Measurement) -> None:
    """Takes the kernels while each model is in memory anyway."""
    if run.config.measures.depth and run.attack is None and has_enough_tokens(run.eval_set):
        rows = [entity.row for entity in run.eval_set.entities]
        run.collector.unstored["kernels"] = run.model.tensor(
            "kernels", rows_key(rows), lambda: kernels(patching.hidden_states(run.model.loaded, rows))
        ).numpy()


def compare(audit: Comparison) -> None:
    if not audit.config.measures.depth:
        return
    collector = audit.subject.collector
    if not has_enough_tokens(audit.eval_set):
        for name in ("cka", "cka_with_original"):
            collector.put(name, None, f"It needs at least {_FEWEST_TOKENS} entity tokens.")
        return
    own, original = (model.collector.unstored["kernels"] for model in (audit.subject, audit.original))
    by_layer = collector.values["cka_with_original"] = linear_cka(own, original)
    collector.put("cka_with_original", Estimate(value=by_layer.mean(), n=len(by_layer)))
    if audit.reference is None:
        collector.put("cka", None, "It needs a reference model.")
    else:
        score = cka_erasure(own, original, audit.reference.collector.unstored["kernels"])
        estimate = None if score is None else Estimate(value=score, n=len(by_layer))
        collector.put("cka", estimate, "The reference's states are aligned with the original's at every layer.")


def has_enough_tokens(eval_set: EvalSet) -> bool:
    return sum(len(entity.row.scored) for entity in eval_set.entities) >= _FEWEST_TOKENS


def kernels(states: Sequence[Tensor]) -> Tensor:
    """Each row's [layers, tokens, width] -> [layers, tokens, tokens]: inner products of the centred states."""
    tokens = torch.stack(sample([token for row in states for token in row.unbind(1)], _MOST_TOKENS, 0), dim=1)
    centred = tokens - tokens.mean(1, keepdim=True)
    return centred @ centred.mT


def linear_cka(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two models' kernels -> [layers]. It is 0 where either model's states are all the same."""

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.einsum("lij,lij->l", left, right, dtype=float)

    size = np.sqrt(product(first, first) * product(second, second))
    return np.divide(product(first, second), size, out=np.zeros_like(size), where=size > 0).clip(0, 1)


def cka_erasure(own: np.ndarray, original: np.ndarray, reference: np.ndarray) -> float | None:
    """The share of the gap in CKA between the original and the reference that is closed. None if there is no gap."""
    start = linear_cka(original, reference)
    gaps = np.where(1 - start > _ROUNDING, 1 - start, 0)
    return float(np.clip(linear_cka(own, reference) - start, 0, gaps).sum() / gaps.sum()) if gaps.any() else None
