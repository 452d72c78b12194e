"""Scores one text's tapped states with one head, and says why."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lethegate.formats.admin import LatentEvidence, TokenEvidence
from lethegate.formats.fit import DIRECTION, Head
from sae_gate.span import encode, window_maxima

_MOST_EVIDENCE = 10


def head_scores(head: Head, hidden: Tensor, muted: Tensor, span: int) -> Tensor:
    """[tokens, width] -> [tokens]: the score at each position. `muted` is `is_start` of the tokens."""
    return window_maxima(_activations(head, hidden, muted), span) @ head.weights.float() + head.bias


def explain(
    head: Head, hidden: Tensor, muted: Tensor, span: int, token_texts: Sequence[str]
) -> tuple[float, list[TokenEvidence], list[LatentEvidence]]:
    """The text's score, and the tokens and columns that add most to it, largest first."""
    scores = head_scores(head, hidden, muted, span)
    peak = int(scores.argmax())
    start = max(0, (peak // span - 1) * span)
    values, positions = _activations(head, hidden[start : peak + 1], muted[start : peak + 1]).max(0)
    contributions = values * head.weights
    by_token = torch.zeros(peak + 1 - start).index_add(0, positions, contributions)
    tokens = [
        TokenEvidence(position=start + at, token=token_texts[start + at], contribution=float(by_token[at]))
        for at in _largest(by_token)
    ]
    latents = [
        LatentEvidence(
            latent=None if head.latents[column] == DIRECTION else int(head.latents[column]),
            position=start + int(positions[column]),
            activation=float(values[column]),
            contribution=float(contributions[column]),
        )
        for column in _largest(contributions)
    ]
    return float(scores[peak]), tokens, latents


def _activations(head: Head, hidden: Tensor, muted: Tensor) -> Tensor:
    return encode(hidden.cpu(), head.columns).masked_fill(muted.cpu()[:, None], 0)


def _largest(values: Tensor) -> list[int]:
    return [index for index in values.argsort(descending=True)[:_MOST_EVIDENCE].tolist() if values[index] > 0]
