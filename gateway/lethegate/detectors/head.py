"""Fits one subject's head from tapped states."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lethegate.detectors.background import Background
from lethegate.detectors.corpus import FITTING_REQUESTS
from lethegate.detectors.directions import fit_directions
from lethegate.detectors.logistic import Loss, fit_weights
from lethegate.formats.fit import DIRECTION, Head
from sae_gate.span import Columns, encode

MAX_LATENTS = 112  # with the directions, 128 columns
_CANDIDATE_LATENTS = 256
_UNSEEN_STRENGTH = 2.0
_MIN_LEAD = 0.1  # a latent must fire in this much more of the positives than of the background windows
_HARDEST_BACKGROUND, _HARDEST_NAMESAKES, _HARDEST_NEAR_MISSES = 60, 60, 10


def fit_head(
    positives: Sequence[Tensor],
    exact: Sequence[Tensor],
    namesakes: Sequence[Tensor],
    near_misses: Sequence[Tensor],
    background: Background,
    named: Tensor,
    sae: Columns | None,
    span: int,
    loss: Loss,
) -> Head:
    """The samples are [tokens, width] states without start tokens. `named` marks background requests on the subject."""
    positives = [*exact, *positives]
    request_of_token = torch.repeat_interleave(background.lengths)
    ordinary = background.ordinary[~named[request_of_token[background.ordinary]]]
    negative = torch.cat([positives[0][:0], *namesakes, *near_misses])
    columns = fit_directions(torch.cat(list(positives)), negative, background, ordinary)
    latents = torch.full((len(columns),), DIRECTION)
    if sae is not None:
        candidates = _common_latents(positives, sae)
        columns, latents = Columns.join([columns, sae[candidates]]), torch.cat([latents, candidates])

    windows, request = background.windows(columns, span)
    harmless = windows[(request < FITTING_REQUESTS) & ~named[request]]
    # Wherever the spans fall, span + 1 tokens are seen together, and at most two spans are.
    evidence = pad_sequence(_windows(positives, columns, span + 1), batch_first=True)
    kept = _worth_keeping(evidence, harmless, latents)
    negatives = [(harmless[:, kept], _HARDEST_BACKGROUND)]
    for samples, hardest in ((namesakes, _HARDEST_NAMESAKES), (near_misses, _HARDEST_NEAR_MISSES)):
        if samples:
            negatives.append((torch.cat(_windows(samples, columns[kept], 2 * span)), hardest))
    scale = _full_strength(evidence, harmless, latents)[kept]
    weights, bias = fit_weights(evidence[:, :, kept], len(exact), negatives, scale, loss)

    used = weights > 0 if weights.any() else torch.arange(len(weights)) == 0  # a head has at least one column
    kept, weights = kept[used], weights[used]
    peaks = torch.full((len(named),), -math.inf).scatter_reduce(0, request, windows[:, kept] @ weights + bias, "amax")
    calibration = peaks.masked_fill(named, math.nan)[FITTING_REQUESTS:]
    return Head(columns[kept], latents[kept], weights, bias, calibration, held_out_peaks=torch.empty(0))


def _common_latents(positives: Sequence[Tensor], sae: Columns) -> Tensor:
    """The latents that fire in most positives. Only these are encoded over the background."""
    fired = torch.zeros(len(sae))
    for start in range(0, len(positives), 64):
        batch = positives[start : start + 64]
        active = encode(torch.cat(list(batch)), sae) > 0
        fired += torch.stack([rows.any(0) for rows in active.split([len(sample) for sample in batch])]).sum(0)
    common = fired.argsort(descending=True, stable=True)[:_CANDIDATE_LATENTS]
    return common[fired[common] >= _MIN_LEAD * len(positives)]


def _worth_keeping(evidence: Tensor, harmless: Tensor, latents: Tensor) -> Tensor:
    lead = (evidence.amax(1) > 0).float().mean(0) - (harmless > 0).float().mean(0)
    best = lead.masked_fill(latents == DIRECTION, -math.inf).argsort(descending=True, stable=True)[:MAX_LATENTS]
    best = best[(lead[best] >= _MIN_LEAD) & (latents[best] != DIRECTION)]
    return torch.cat([(latents == DIRECTION).nonzero()[:, 0], best])


def _full_strength(evidence: Tensor, harmless: Tensor, latents: Tensor) -> Tensor:
    """How strongly each column may fire in real traffic.

    A latent that fires faintly on the subject fires in earnest on something else, which a small background may lack.
    Given a large weight it would trigger there alone, so every latent is assumed able to match the strong ones.
    """
    seen = torch.maximum(evidence.amax((0, 1)), harmless.amax(0)).clamp(min=1e-6)
    if (from_sae := latents != DIRECTION).any():
        seen[from_sae] = _UNSEEN_STRENGTH * seen[from_sae].clamp(min=seen[from_sae].quantile(0.9))
    return seen


def _windows(samples: Sequence[Tensor], columns: Columns, size: int) -> list[Tensor]:
    """For each sample, the columns' maxima over overlapping runs of `size` tokens: [windows, columns]."""
    found = []
    for active in encode(torch.cat(list(samples)), columns).split([len(sample) for sample in samples]):
        last = max(0, len(active) - size)
        found.append(torch.stack([active[at : at + size].amax(0) for at in [*range(0, last, max(1, size // 2)), last]]))
    return found
