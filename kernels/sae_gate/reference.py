"""The gate in plain PyTorch: it defines what the other scorers must compute, and serves ARIA on a CPU."""

import torch
from torch import Tensor

from sae_gate.buffers import (
    END,
    MARGIN,
    MAX_HEADS,
    NON_FINITE,
    STOP,
    STOP_BASE,
    WAIVED_MARGIN,
    Buffers,
    Step,
    margin_fields,
)
from sae_gate.prefix import prefix_statistics
from sae_gate.span import encode, is_start, window_maxima


def score(hidden: Tensor, step: Step, buffers: Buffers, scores: Tensor | None = None) -> None:
    """Advance each row's state over `hidden` [tokens, width], and add its verdict to `buffers`.

    `scores` [heads, tokens], if given, receives every head's score at every token. With ARIA's statistics in place of
    the span's, heads read entry `3 * column + statistic`.
    """
    starts = step.starts.tolist()
    if not starts[-1]:
        return
    hidden = hidden[: starts[-1]]
    finite = hidden.float().square().sum(-1).isfinite()
    activations = encode(hidden, buffers.columns[: buffers.column_count]).to(buffers.state.dtype)
    windows = activations.new_empty(len(hidden), buffers.column_count * (3 if buffers.is_aria else 1))
    rows = torch.empty(len(hidden), dtype=torch.int64, device=hidden.device)
    positions = torch.empty_like(rows)
    for row, (end, slot) in enumerate(zip(step.ends.tolist(), step.slots.tolist(), strict=True)):
        if starts[row] == starts[-1]:
            break
        if starts[row] == starts[row + 1]:
            continue
        own = slice(starts[row], starts[row + 1])
        first = end - (own.stop - own.start)
        muted = is_start(step.tokens[own], buffers.start_tokens, first) | ~finite[own]
        state = buffers.state[slot, :, : buffers.column_count]
        active = activations[own].masked_fill(muted[:, None], 0)
        if buffers.is_aria:
            windows[own] = prefix_statistics(active, int(buffers.prompt_lengths[slot]), first, state).mT.flatten(1)
        else:
            windows[own] = window_maxima(active, buffers.span, first, state)
        rows[own], positions[own] = row, torch.arange(first, end)
    buffers.verdicts[rows[~finite], NON_FINITE] = 1
    if buffers.head_count:
        judge(windows, rows, positions, buffers, scores)
    buffers.verdicts[:, END].scatter_reduce_(0, rows, positions + 1, "amax")


def mask(logits: Tensor, buffers: Buffers, end_token: int) -> None:
    """Leave each stopped row of `logits` [rows, vocabulary] nothing to sample but `end_token`."""
    stopped = buffers.verdicts[: len(logits), [STOP, NON_FINITE]].any(1)
    if stopped.any():
        logits[stopped] = -torch.inf
        logits[stopped, end_token] = 0


def judge(windows: Tensor, rows: Tensor, positions: Tensor, buffers: Buffers, scores: Tensor | None = None) -> None:
    """Evaluate every head on `windows` [tokens, columns], and add the outcome to the verdicts of those tokens' rows."""
    heads, count = buffers.heads, buffers.head_count
    entries = int(heads.starts[count])
    evidence = torch.nn.functional.embedding_bag(
        heads.columns[:entries],
        # `contiguous` would leave one token's strides as they are, which takes a path twenty times slower.
        windows.T.to(torch.float32, memory_format=torch.contiguous_format, copy=True),
        heads.starts[:count],
        mode="sum",
        per_sample_weights=heads.weights[:entries],
    )
    totals = evidence + heads.bias[:count, None]
    if scores is not None:
        scores[:count, : len(rows)] = totals
    margins = totals - heads.threshold[:count, None]
    numbers = torch.arange(count, device=rows.device)
    waived = (buffers.waivers[:, numbers // 32] >> numbers % 32 & 1).bool()[rows].T
    stopping = heads.blocks[:count, None] & ~waived
    for field, counted in ((MARGIN, stopping), (WAIVED_MARGIN, heads.blocks[:count, None] & waived)):
        if counted.any():
            highest = margin_fields(torch.where(counted, margins, -torch.inf).amax(0))
            buffers.verdicts[:, field].scatter_reduce_(0, rows, highest * counted.any(0), "amax")
    head, token = (margins > 0).nonzero(as_tuple=True)
    if not len(head):
        return
    blocks = stopping[head, token]
    stops = STOP_BASE - (positions[token] * MAX_HEADS + head)
    buffers.verdicts[:, STOP].scatter_reduce_(0, rows[token][blocks], stops[blocks], "amax")
    for row, shadow in set(zip(rows[token][~blocks].tolist(), head[~blocks].tolist(), strict=True)):
        buffers.shadows[row, shadow // 32] |= torch.tensor(1 << shadow % 32).to(torch.int32)
