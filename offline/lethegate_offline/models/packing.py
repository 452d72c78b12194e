"""Runs many sequences as one, with no padding, and with each shared opening computed once.

A chat template's opening is a third of a short example. Only attention needs the sequences apart, so it alone
unpacks them.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

ATTENTION = "lethegate_packed"
_UNPACKED_AT_ONCE = 16_384  # tokens, with padding


@dataclass(frozen=True)
class Packed:
    tokens: Tensor  # [packed tokens]
    positions: Tensor  # [packed tokens]
    index: Tensor  # [sequences, longest]: which packed token each position is; 0 past a sequence's end
    origin: Tensor  # [packed tokens]: a place in the flattened `index` that holds this token

    def locate(self, positions: Sequence[Sequence[int]]) -> Tensor:
        """The packed tokens at each sequence's `positions`, one sequence after another."""
        sequences = [sequence for sequence, wanted in enumerate(positions) for _ in wanted]
        return self.index[sequences, [position for wanted in positions for position in wanted]]

    @cached_property
    def parts(self) -> list[tuple[Tensor, Tensor]]:
        """`index` and `origin` for a few sequences at a time, each part padded only as far as it needs."""
        if self.index.numel() <= _UNPACKED_AT_ONCE:
            return [(self.index, self.origin)]
        longest, parts = self.index.shape[1], []
        at_once, sequences = max(_UNPACKED_AT_ONCE // longest, 1), self.origin // longest
        for start in range(0, len(self.index), at_once):
            if (own := (sequences >= start) & (sequences < start + at_once)).any():
                width = int(self.positions[own].max()) + 1
                origin = (sequences[own] - start) * width + self.positions[own]
                parts.append((self.index[start : start + at_once, :width], origin))
        return parts


def pack(
    sequences: Sequence[Sequence[int]], device: torch.device, keys: Sequence[Sequence[Hashable]] | None = None
) -> Packed:
    """Sequences share positions for as long as their `keys` agree, which are by default their tokens."""
    longest = max(map(len, sequences))
    seen: dict[tuple[int, Hashable], int] = {}
    tokens, positions, index, origin = [], [], [], []
    for number, (sequence, sequence_keys) in enumerate(zip(sequences, keys or sequences, strict=True)):
        path = [-1]
        for position, (token, key) in enumerate(zip(sequence, sequence_keys, strict=True)):
            if (path[-1], key) not in seen:
                seen[path[-1], key] = len(seen)
                tokens.append(token)
                positions.append(position)
                origin.append(number * longest + position)
            path.append(seen[path[-1], key])
        index.append(path[1:] + [0] * (longest - len(sequence)))
    return Packed(*(torch.tensor(values, device=device) for values in (tokens, positions, index, origin)))


def attend(query: Tensor, key: Tensor, value: Tensor, packed: Packed, scaling: float, window: int | None) -> Tensor:
    """Causal attention: [heads, packed tokens, head width] -> [packed tokens, heads, head width]."""
    dtype = torch.float32 if query.is_cpu else value.dtype  # a CPU's attention is slower in bfloat16
    by_token = [states.to(dtype).transpose(0, 1) for states in (query, key, value)]

    def of_part(index: Tensor, origin: Tensor) -> Tensor:
        longest, mask = index.shape[1], None
        if window is not None and longest > window:
            mask = torch.ones(longest, longest, dtype=torch.bool, device=query.device).tril().triu(1 - window)
        queries, keys, values = (
            states.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2) for states in by_token
        )
        with torch.autocast(query.device.type, enabled=False):
            output = scaled_dot_product_attention(
                queries, keys, values, mask, is_causal=mask is None, scale=scaling, enable_gqa=True
            )
        return output.transpose(1, 2).flatten(0, 1).index_select(0, origin).to(value.dtype)

    return torch.cat([of_part(*part) for part in packed.parts])


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if "packed" not in options:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    window = options.get("sliding_window")
    return attend(query[0], key[0], value[0], options["packed"], options["scaling"], window)[None], None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
