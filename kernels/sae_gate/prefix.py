"""ARIA's published statistics, which cover the whole prefix (arXiv 2609.16229)."""

import torch
from torch import Tensor

FREQUENCY, MAXIMUM, EARLY = range(3)
EARLY_TOKENS = 64


def prefix_statistics(
    activations: Tensor, prompt: int, first_position: int = 0, state: Tensor | None = None, early: int = EARLY_TOKENS
) -> Tensor:
    """[tokens, columns] -> [tokens, 3, columns]: how often each has fired, its maximum, and its maximum over the
    first `early` tokens of the response, which starts at position `prompt`.

    `state` is [3, columns]: the counts and the two maxima before `first_position`. It is advanced in place.
    """
    positions = torch.arange(first_position, first_position + len(activations), device=activations.device)[:, None]
    before = activations.new_zeros(3, activations.shape[1]) if state is None else state
    opening = activations * ((positions >= prompt) & (positions < prompt + early))
    counts = (activations > 0).cumsum(0) + before[FREQUENCY]
    maxima = [
        torch.maximum(part.cummax(0).values, before[at]) for part, at in ((activations, MAXIMUM), (opening, EARLY))
    ]
    if state is not None:
        state.copy_(torch.stack([counts[-1], maxima[0][-1], maxima[1][-1]]))
    return torch.stack([counts / (positions + 1), *maxima], 1)
