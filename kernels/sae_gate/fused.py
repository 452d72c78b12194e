"""Launches the fused path. It computes what `twin.score` does, with no allocation and no host synchronisation."""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from sae_gate import kernels
from sae_gate.buffers import Buffers, Step

# Longer batches are scored a slice at a time, which bounds the scratch memory taken from the KV cache.
SLICE = 2048
# Enough to fill a large GPU twice. Programs loop over however many columns and heads the policy has.
PROGRAMS = 512
ROW_PROGRAMS = 4


class Tile(NamedTuple):
    tokens: int
    columns: int
    width: int
    warps: int


def _tile(tokens: int) -> Tile:
    if tokens <= 16:
        return Tile(16, 64, 128, 4)
    if tokens <= 512:
        return Tile(64, 64, 64, 4)
    return Tile(128, 128, 64, 8)


class Fused:
    """Call `stage` on the model's stream, then `score` on any stream that has waited for it."""

    def __init__(self, buffers: Buffers, max_tokens: int, slice_tokens: int = SLICE, programs: int = PROGRAMS) -> None:
        weight = buffers.columns.weight
        self._buffers = buffers
        self._capacity, self._width = weight.shape
        self._slice, self._programs = slice_tokens, programs
        self.staged = weight.new_empty(max_tokens, self._width)
        self._scales = weight.new_empty(max_tokens, dtype=torch.float32)
        self._notes = weight.new_empty(max_tokens, kernels.NOTE_FIELDS, dtype=torch.int32)
        self._windows = weight.new_zeros(self._capacity * cdiv(min(max_tokens, slice_tokens), 128) * 128)

    def stage(self, hidden: Tensor, step: Step) -> None:
        """After this, the model may overwrite `hidden`."""
        buffers, requests = self._buffers, len(step.slots)
        sinks = len(buffers.start_tokens)
        kernels.stage[(len(hidden),)](
            hidden, hidden.stride(0), step.starts, step.ends, step.slots, step.tokens, buffers.start_tokens,
            self.staged, self._scales, self._notes, buffers.verdicts,
            WIDTH=self._width, REQUESTS=requests, START_TOKENS=sinks, SLICE=self._slice, SPAN=buffers.span,
            BLOCK_W=next_power_of_2(self._width), BLOCK_R=next_power_of_2(requests), BLOCK_S=next_power_of_2(sinks),
        )  # fmt: skip

    def score(self, tokens: int, step: Step, scores: Tensor | None = None) -> None:
        for offset in range(0, tokens, self._slice):
            count = min(self._slice, tokens - offset)
            self._score_slice(offset, count, step, scores)

    def _score_slice(self, offset: int, count: int, step: Step, scores: Tensor | None) -> None:
        buffers, tile = self._buffers, _tile(count)
        columns, heads = buffers.columns, buffers.heads
        blocks = cdiv(count, tile.tokens)
        stride = blocks * tile.tokens
        grid = (blocks, cdiv(self._programs, blocks))
        kernels.encode[grid](
            self.staged, self._scales, self._notes, columns.weight, columns.bias, columns.threshold,
            columns.normalised, buffers.counts, buffers.state, self._windows, offset, count, stride,
            WIDTH=self._width, CAPACITY=self._capacity, SPAN=buffers.span,
            BLOCK_T=tile.tokens, BLOCK_C=tile.columns, BLOCK_W=tile.width, num_warps=tile.warps, num_stages=3,
        )  # fmt: skip
        if count > 1:
            requests = len(step.slots)
            kernels.fold[(ROW_PROGRAMS, cdiv(self._programs, 2))](
                step.starts, step.ends, step.slots, buffers.counts, buffers.state, self._windows, offset, count, stride,
                REQUESTS=requests, ROW_PROGRAMS=ROW_PROGRAMS, CAPACITY=self._capacity, SPAN=buffers.span,
                BLOCK_R=next_power_of_2(cdiv(requests, ROW_PROGRAMS)), BLOCK_T=next_power_of_2(buffers.span),
                BLOCK_C=16, num_warps=2,
            )  # fmt: skip
        kernels.judge[grid](
            self._windows, self._notes, heads.starts, heads.columns, heads.weights, heads.bias, heads.threshold,
            heads.blocks, buffers.counts, buffers.verdicts, buffers.shadows, scores,
            offset, count, stride, 0 if scores is None else scores.stride(0), BLOCK_T=tile.tokens, BLOCK_E=64,
        )  # fmt: skip


def mask(logits: Tensor, buffers: Buffers, end_token: int) -> None:
    kernels.mask[(len(logits),)](logits, logits.stride(0), buffers.verdicts, logits.shape[1], end_token, BLOCK=4096)
