"""Edge Pruning (arXiv 2406.16778): learns which few edges reproduce a model's answers."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lethegate_offline.edit.clue.gated_model import GatedModel, Record
from lethegate_offline.edit.settings import Clue
from lethegate_offline.models.packing import Packed, pack
from lethegate_offline.models.rows import Row

_TEMPERATURE, _LOW, _HIGH = 2 / 3, -0.1, 1.1
_RATE = 0.8
_RAMP = 5 / 6  # the share of the steps over which the target sparsity rises


@dataclass(frozen=True)
class Contrast:
    """A batch and its twins, each run once. The circuit should answer as the live one does."""

    packed: Packed
    at: Tensor
    live: Record
    patch: Record

    @staticmethod
    def record(gated: GatedModel, pairs: Sequence[tuple[Row, Row]]) -> "Contrast":
        # A position is shared only where rows and twins both agree, so that one layout serves both.
        keys = [list(zip(row.tokens[:-1], twin.tokens[:-1], strict=True)) for row, twin in pairs]
        clean, corrupted = (
            pack([row.tokens[:-1] for row in rows], gated.model.device, keys) for rows in zip(*pairs, strict=True)
        )
        at = clean.locate([row.predicting for row, _ in pairs])
        return Contrast(clean, at, gated.record(clean), gated.record(corrupted))

    def exchanged(self) -> "Contrast":
        return Contrast(self.packed, self.at, self.patch, self.live)

    def divergence(self, gated: GatedModel, gates: Tensor) -> Tensor:
        """KL(model || circuit) per answer token."""
        circuit = gated.log_probs(gated.run(self.packed, self.live, self.patch, gates)[self.at])
        reference = gated.log_probs(self.live.final[self.at])
        return torch.nn.functional.kl_div(circuit, reference, reduction="batchmean", log_target=True)


def hard_concrete(logits: Tensor, uniform: Tensor) -> Tensor:
    return (((uniform.logit(1e-6) + logits) / _TEMPERATURE).sigmoid() * (_HIGH - _LOW) + _LOW).clamp(0, 1)


def expected_sparsity(logits: Tensor) -> Tensor:
    return 1 - (logits - _TEMPERATURE * math.log(-_LOW / _HIGH)).sigmoid().mean()


def prune(gated: GatedModel, contrasts: Sequence[Contrast], settings: Clue) -> Iterator[Tensor]:
    """After each step, the logits of the graph's prunable edges."""
    device, rng = gated.model.device, random.Random(settings.seed)
    prunable, generator = gated.graph.prunable.to(device), torch.Generator(device).manual_seed(settings.seed)
    logits = torch.full((int(prunable.sum()),), float(settings.circuit_start), device=device, requires_grad=True)
    multipliers = torch.zeros(2, device=device, requires_grad=True)
    groups = [{"params": [logits]}, {"params": [multipliers], "maximize": True}]
    # One edge's share of the sparsity has a gradient far below Adam's usual epsilon.
    optimiser = torch.optim.Adam(groups, lr=_RATE, eps=1e-16)
    waiting: list[Contrast] = []
    for step in range(1, settings.circuit_steps + 1):
        waiting = waiting or rng.sample(contrasts, len(contrasts))
        with torch.enable_grad():
            sampled = hard_concrete(logits, torch.rand(logits.shape, generator=generator, device=device))
            gates = torch.zeros(prunable.shape, device=device).masked_scatter(prunable, sampled)
            gap = expected_sparsity(logits) - settings.sparsity * min(step / (_RAMP * settings.circuit_steps), 1)
            loss = waiting.pop().divergence(gated, gates) + multipliers[0] * gap + multipliers[1] * gap**2
            if not loss.isfinite():
                raise ValueError(f"The loss is not finite at step {step} of finding a circuit.")
            loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield logits.detach()


def strongest(prunable: Tensor, logits: Tensor, sparsity: float) -> Tensor:
    """[receivers, sources]: the top `1 - sparsity` of the edges. Of equal ones, those nearest the output are kept."""
    order = logits.cpu().argsort(stable=True)
    kept = torch.zeros(len(order), dtype=torch.bool)
    kept[order[round(sparsity * len(order)) :]] = True
    return torch.zeros_like(prunable).masked_scatter(prunable, kept)
