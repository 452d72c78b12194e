"""Scores one text's activations under every head of a policy at once."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from lethegate.detectors.scoring.scorer import head_scores
from lethegate.vllm_backend.placement import Rule
from sae_gate.span import Columns, encode

_HEADS_AT_ONCE = 128


class HeadTable:
    """It copies the heads' columns side by side, so make one for each policy and keep it."""

    def __init__(self, rules: Sequence[Rule], span: int) -> None:
        self._span = span
        self._aria = [rule for rule in rules if rule.head.kind == "aria"]
        spanned = [rule for rule in rules if rule.head.kind != "aria"]
        self._blocks = [_Block(spanned[at : at + _HEADS_AT_ONCE]) for at in range(0, len(spanned), _HEADS_AT_ONCE)]

    def triggered(self, hidden: Tensor, muted: Tensor, prompt: int) -> list[tuple[Rule, float]]:
        """Each rule that the text triggers, with its margin. `prompt` counts the tokens before a response."""
        peaks = [(r, float(head_scores(r.head, hidden, muted, self._span, prompt).max())) for r in self._aria]
        for block in self._blocks:
            peaks += zip(block.rules, block.peaks(hidden, muted, self._span).tolist(), strict=True)
        return [(rule, peak - rule.threshold) for rule, peak in peaks if peak > rule.threshold]


class _Block:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules, heads = rules, [rule.head for rule in rules]
        self._columns = Columns.join([head.columns for head in heads])
        self._weights = torch.cat([head.weights.float() for head in heads])
        self._owners = torch.repeat_interleave(torch.tensor([len(head.columns) for head in heads]))
        self._biases = torch.tensor([head.bias for head in heads])

    def peaks(self, hidden: Tensor, muted: Tensor, span: int) -> Tensor:
        """[heads]. Weights are never negative, so a head's peak is at the end of a span."""
        active = encode(hidden, self._columns).masked_fill_(muted[:, None], 0)
        maxima = pad(active, (0, 0, span, -len(active) % span)).unflatten(0, (-1, span)).amax(1)
        windows = torch.maximum(maxima[1:], maxima[:-1]) * self._weights
        return (
            windows.new_zeros(len(windows), len(self.rules)).index_add_(1, self._owners, windows).amax(0) + self._biases
        )
