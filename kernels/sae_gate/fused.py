"""Launches the fused path. It computes what `reference.score` does, with no allocation or host synchronisation."""

from typing import NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from sae_gate import kernels
from sae_gate.buffers import Buffers, Step

# Longer batches are scored a slice at a time, which bounds the scratch memory taken from the KV cache.
SLICE = 2048
ARIA_SLICE = 256  # three statistics in float32 take six times the room
# Enough to fill a large GPU twice. Programs loop over however many columns and heads the policy has.
PROGRAMS = 512
ROW_PROGRAMS = 4
STAGED_PER_PROGRAM = 2048  # values; a narrow model's tokens share a program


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

    def __init__(
        self, buffers: Buffers, max_tokens: int, slice_tokens: int | None = None, programs: int = PROGRAMS
    ) -> None:
        weight = buffers.columns.weight
        self._buffers, self._programs = buffers, programs
        self._capacity, self._width = weight.shape
        self._slice = slice_tokens or (ARIA_SLICE if buffers.is_aria else SLICE)
        self.staged = weight.new_empty(max_tokens, self._width)
        self._scales = weight.new_empty(max_tokens, dtype=torch.float32)
        self._token_info = weight.new_empty(max_tokens, kernels.TOKEN_FIELDS, dtype=torch.int32)
        entries = self._capacity * (3 if buffers.is_aria else 1)
        self._windows = buffers.state.new_zeros(entries * cdiv(min(max_tokens, self._slice), 128) * 128)

    def stage(self, hidden: Tensor, step: Step) -> None:
        """After this, the model may overwrite `hidden`."""
        buffers, requests = self._buffers, len(step.slots)
        block_width, block_rows = next_power_of_2(self._width), next_power_of_2(requests)
        block_tokens = max(1, STAGED_PER_PROGRAM // max(block_width, block_rows))
        kernels.stage[(cdiv(len(hidden), block_tokens),)](
            hidden, hidden.stride(0), len(hidden), step.starts, step.ends, step.slots, buffers.prompt_lengths,
            step.tokens, buffers.start_tokens, self.staged, self._scales, self._token_info, buffers.verdicts,
            WIDTH=self._width, REQUESTS=requests, START_TOKENS=len(buffers.start_tokens), SLICE=self._slice,
            SPAN=buffers.span, ARIA=buffers.is_aria, BLOCK_T=block_tokens, BLOCK_W=block_width, BLOCK_R=block_rows,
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
            self.staged, self._scales, self._token_info, columns.weight, columns.bias, columns.threshold,
            columns.normalised, buffers.counts, buffers.state, self._windows, offset, count, stride,
            WIDTH=self._width, CAPACITY=self._capacity, SPAN=buffers.span, ARIA=buffers.is_aria,
            BLOCK_T=tile.tokens, BLOCK_C=tile.columns, BLOCK_W=tile.width, num_warps=tile.warps, num_stages=3,
        )  # fmt: skip
        if count > 1:
            requests, row_programs = len(step.slots), min(ROW_PROGRAMS, self._programs)
            kernels.fold[(row_programs, cdiv(self._programs, 2))](
                step.starts, step.ends, step.slots, buffers.prompt_lengths, buffers.counts, buffers.state,
                self._windows, offset, count, stride,
                REQUESTS=requests, ROW_PROGRAMS=row_programs, CAPACITY=self._capacity, SPAN=buffers.span,
                ARIA=buffers.is_aria, BLOCK_R=next_power_of_2(cdiv(requests, row_programs)),
                BLOCK_T=32 if buffers.is_aria else next_power_of_2(buffers.span), BLOCK_C=16, num_warps=2,
            )  # fmt: skip
        kernels.judge[grid](
            self._windows, self._token_info, heads.starts, heads.columns, heads.weights, heads.bias,
            heads.threshold, heads.blocks, buffers.counts, buffers.verdicts, buffers.shadows, buffers.waivers, scores,
            offset, count, stride, 0 if scores is None else scores.stride(0), BLOCK_T=tile.tokens, BLOCK_E=64,
        )  # fmt: skip


def mask(logits: Tensor, buffers: Buffers, end_token: int) -> None:
    kernels.mask[(len(logits),)](logits, logits.stride(0), buffers.verdicts, logits.shape[1], end_token, BLOCK=4096)
