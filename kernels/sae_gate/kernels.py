# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as kernel types, so only compile-time constants carry one.
"""Triton kernels of the fused path. Grids are fixed and policy sizes are read on the device, for CUDA graphs."""

import triton
import triton.language as tl

from sae_gate import buffers, span

_VERDICT = tl.constexpr(buffers.VERDICT_FIELDS)
_STOP = tl.constexpr(buffers.STOP)
_NON_FINITE = tl.constexpr(buffers.NON_FINITE)
_END = tl.constexpr(buffers.END)
_MARGIN = tl.constexpr(buffers.MARGIN)
_MARGIN_LIMIT = tl.constexpr(buffers.MARGIN_LIMIT)
_MARGIN_SCALE = tl.constexpr(buffers.MARGIN_SCALE)
_MARGIN_BASE = tl.constexpr(buffers.MARGIN_BASE)
_STOP_BASE = tl.constexpr(buffers.STOP_BASE)
_MAX_HEADS = tl.constexpr(buffers.MAX_HEADS)
_RMS_EPSILON = tl.constexpr(span.RMS_EPSILON)

# Fields of a token's note. ROW is -1 for padding. LONE_SLOT is -1 unless the token is its row's only one in the slice.
# CLOSES marks the last token of a span or of a row. Scores only rise within a span, so they peak at such a token.
NOTE_FIELDS = 5
_FIELDS = tl.constexpr(NOTE_FIELDS)
_ROW = tl.constexpr(0)
_POSITION = tl.constexpr(1)
_LONE_SLOT = tl.constexpr(2)
_LIVE = tl.constexpr(3)
_CLOSES = tl.constexpr(4)


@triton.jit
def stage(
    hidden, hidden_stride, starts, ends, slots, tokens, start_tokens, staged, scales, notes, verdicts,
    WIDTH: tl.constexpr, REQUESTS: tl.constexpr, START_TOKENS: tl.constexpr, SLICE: tl.constexpr, SPAN: tl.constexpr,
    BLOCK_W: tl.constexpr, BLOCK_R: tl.constexpr, BLOCK_S: tl.constexpr,
):  # fmt: skip
    """One program per token: copy its residual out of the model's way, and note whose it is."""
    token = tl.program_id(0)
    lanes = tl.arange(0, BLOCK_W)
    x = tl.load(hidden + token.to(tl.int64) * hidden_stride + lanes, lanes < WIDTH, other=0.0).to(tl.float32)
    square = tl.sum(x * x)
    finite = square < float("inf")  # false for NaN too

    candidates = tl.arange(0, BLOCK_R)
    row_ends = tl.load(starts + 1 + candidates, candidates < REQUESTS, other=2**31 - 1)
    row = tl.sum((row_ends <= token).to(tl.int32))
    real = row < REQUESTS
    first = tl.load(starts + row, real, other=0)
    last = tl.load(starts + row + 1, real, other=0)
    position = tl.load(ends + row, real, other=0) - (last - token)
    slice_start = token // SLICE * SLICE
    lone = real & (tl.minimum(last, slice_start + SLICE) - tl.maximum(first, slice_start) == 1)

    sinks = tl.load(start_tokens + tl.arange(0, BLOCK_S), tl.arange(0, BLOCK_S) < START_TOKENS, other=-1)
    is_sink = tl.max((sinks == tl.load(tokens + token)).to(tl.int32)) > 0
    live = real & finite & (position != 0) & (is_sink == 0)

    tl.store(staged + token * WIDTH + lanes, tl.where(real & finite, x, 0.0), lanes < WIDTH)
    tl.store(scales + token, tl.where(live, tl.rsqrt(square / WIDTH + _RMS_EPSILON), 0.0))
    note = notes + token * _FIELDS
    tl.store(note + _ROW, tl.where(real, row, -1))
    tl.store(note + _POSITION, position)
    tl.store(note + _LONE_SLOT, tl.load(slots + row, lone, other=-1))
    tl.store(note + _LIVE, live.to(tl.int32))
    tl.store(note + _CLOSES, (real & ((position % SPAN == SPAN - 1) | (token == last - 1))).to(tl.int32))
    tl.store(verdicts + row * _VERDICT + _NON_FINITE, 1, real & (finite == 0))


@triton.jit(do_not_specialize=["offset", "count"])
def encode(
    staged, scales, notes, weight, bias, threshold, normalised, counts, state, windows, offset, count, stride,
    WIDTH: tl.constexpr, CAPACITY: tl.constexpr, SPAN: tl.constexpr,
    BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_W: tl.constexpr,
):  # fmt: skip
    """Thresholded matrix product into `windows` [columns, tokens]. Decoded tokens are folded into state at once."""
    local = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    token = offset + local % count  # out-of-range lanes read a real token and are masked when written
    note = notes + token * _FIELDS
    scale = tl.load(scales + token)
    live = tl.load(note + _LIVE) != 0
    slot = tl.load(note + _LONE_SLOT, local < count, other=-1)
    opens_span = (tl.load(note + _POSITION) % SPAN == 0)[None, :]
    any_lone = tl.max(slot) >= 0
    column_count = tl.load(counts)
    lanes = tl.arange(0, BLOCK_W)

    for block in range(tl.program_id(1) * BLOCK_C, column_count, tl.num_programs(1) * BLOCK_C):
        wanted = tl.multiple_of(block, BLOCK_C) + tl.arange(0, BLOCK_C)
        column = tl.minimum(wanted, column_count - 1)
        product = tl.zeros((BLOCK_C, BLOCK_T), tl.float32)
        for start in range(0, WIDTH, BLOCK_W):
            w_at = weight + column[:, None] * WIDTH + (start + lanes)[None, :]
            x_at = staged + token[None, :] * WIDTH + (start + lanes)[:, None]
            if WIDTH % BLOCK_W == 0:
                w, x = tl.load(w_at), tl.load(x_at)
            else:
                w = tl.load(w_at, (start + lanes)[None, :] < WIDTH, other=0.0)
                x = tl.load(x_at, (start + lanes)[:, None] < WIDTH, other=0.0)
            product = tl.dot(w, x, product, input_precision="ieee")
        factor = tl.where(tl.load(normalised + column)[:, None] != 0, scale[None, :], 1.0)
        pre = product * factor + tl.load(bias + column)[:, None]
        fires = (pre > tl.load(threshold + column)[:, None]) & live[None, :]
        value = tl.where(fires, pre, 0.0).to(windows.dtype.element_ty)

        in_use = (wanted < column_count)[:, None]
        if any_lone:
            lone = in_use & (slot >= 0)[None, :]
            kept = state + slot[None, :] * (2 * CAPACITY) + wanted[:, None]
            old = tl.load(kept + CAPACITY, lone, other=0.0)
            previous = tl.where(opens_span, old, tl.load(kept, lone, other=0.0))
            current = tl.where(opens_span, value, tl.maximum(old, value))
            value = tl.maximum(previous, current).to(windows.dtype.element_ty)
            # The loads and stores may be spread over threads differently.
            tl.debug_barrier()
            tl.store(kept, previous, lone & opens_span)
            tl.store(kept + CAPACITY, current, lone & (current != old))
        tl.store(windows + wanted[:, None] * stride + local[None, :], value, in_use)


@triton.jit
def _larger(a, b):
    return tl.maximum(a, b)


@triton.jit(do_not_specialize=["offset", "count"])
def fold(
    starts, ends, slots, counts, state, windows, offset, count, stride,
    REQUESTS: tl.constexpr, ROW_PROGRAMS: tl.constexpr, CAPACITY: tl.constexpr, SPAN: tl.constexpr,
    BLOCK_R: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    """Rows with several tokens: turn their activations into window maxima in place, a span at a time."""
    column_count = tl.load(counts)
    lanes = tl.arange(0, BLOCK_T)
    # Most rows of a busy batch hold one token. Look at them together, and visit only the others.
    candidates = tl.program_id(0) + tl.arange(0, BLOCK_R) * ROW_PROGRAMS
    firsts = tl.maximum(tl.load(starts + candidates, candidates < REQUESTS, other=0), offset)
    lasts = tl.minimum(tl.load(starts + candidates + 1, candidates < REQUESTS, other=0), offset + count)
    waiting = tl.where(lasts - firsts > 1, candidates, -1)
    row = tl.max(waiting)
    while row >= 0:
        row_end = tl.load(starts + row + 1)
        first = tl.maximum(tl.load(starts + row), offset)
        last = tl.minimum(row_end, offset + count)
        lead = (tl.load(ends + row) - (row_end - first)) % SPAN
        for block in range(tl.program_id(1) * BLOCK_C, column_count, tl.num_programs(1) * BLOCK_C):
            column = block + tl.arange(0, BLOCK_C)
            in_use = column < column_count
            kept = state + tl.load(slots + row) * (2 * CAPACITY) + column
            previous = tl.load(kept, in_use, other=0.0).to(tl.float32)
            current = tl.load(kept + CAPACITY, in_use, other=0.0).to(tl.float32)
            for span_start in range(first - lead, last, SPAN):
                opens_span = span_start >= first
                previous = tl.where(opens_span, current, previous)
                current = tl.where(opens_span, 0.0, current)
                token = span_start + lanes
                own = in_use[:, None] & ((lanes < SPAN) & (token >= first) & (token < last))[None, :]
                at = windows + column[:, None] * stride + (token - offset)[None, :]
                value = tl.load(at, own, other=0.0).to(tl.float32)
                running = tl.associative_scan(value, 1, _larger)
                tl.store(at, tl.maximum(running, tl.maximum(previous, current)[:, None]), own)
                current = tl.maximum(current, tl.max(value, 1))
            tl.debug_barrier()
            tl.store(kept, previous, in_use)
            tl.store(kept + CAPACITY, current, in_use)
        row = tl.max(tl.where(waiting < row, waiting, -1))


@triton.jit(do_not_specialize=["offset", "count"])
def judge(
    windows, notes, starts, columns, weights, bias, threshold, blocks, counts, verdicts, shadows, scores,
    offset, count, stride, scores_stride, BLOCK_T: tl.constexpr, BLOCK_E: tl.constexpr,
):  # fmt: skip
    """Every head at every token. Only triggers and the highest margin are written."""
    local = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    note = notes + (offset + local) * _FIELDS
    row = tl.load(note + _ROW, local < count, other=-1)
    position = tl.load(note + _POSITION, local < count, other=0).to(tl.int64)
    real = row >= 0
    closes = tl.load(note + _CLOSES, local < count, other=0) != 0
    highest = tl.zeros((BLOCK_T,), tl.int32)

    for head in range(tl.program_id(1), tl.load(counts + 1), tl.num_programs(1)):
        end = tl.load(starts + head + 1)
        total = tl.zeros((BLOCK_T,), tl.float32) + tl.load(bias + head)
        for block in range(tl.load(starts + head), end, BLOCK_E):
            entry = block + tl.arange(0, BLOCK_E)
            column = tl.load(columns + entry, entry < end, other=0)
            window = tl.load(windows + column[:, None] * stride + local[None, :]).to(tl.float32)
            total += tl.sum(window * tl.load(weights + entry, entry < end, other=0.0)[:, None], 0)
        if scores is not None:
            tl.store(scores + head * scores_stride + offset + local, total, real)
        margin = total - tl.load(threshold + head)
        fired = real & (margin > 0)
        if tl.load(blocks + head) != 0:
            bounded = tl.minimum(tl.maximum(tl.where(real, margin, 0.0), -_MARGIN_LIMIT), _MARGIN_LIMIT)
            highest = tl.maximum(highest, tl.ceil(bounded * _MARGIN_SCALE).to(tl.int32) + _MARGIN_BASE)
            stop = _STOP_BASE - (position * _MAX_HEADS + head)
            tl.atomic_max(verdicts + row * _VERDICT + _STOP, stop, fired, sem="relaxed")
        else:
            bit = tl.full((BLOCK_T,), 1, tl.int32) << (head % 32)
            tl.atomic_or(shadows + row * (_MAX_HEADS // 32) + head // 32, bit, fired, sem="relaxed")

    tl.atomic_max(verdicts + row * _VERDICT + _MARGIN, highest.to(tl.int64), closes & (highest > 0), sem="relaxed")
    if tl.program_id(1) == 0:
        tl.atomic_max(verdicts + row * _VERDICT + _END, position + 1, closes, sem="relaxed")


@triton.jit
def mask(logits, stride, verdicts, vocabulary, end_token, BLOCK: tl.constexpr):
    """One program per row. A clean row's logits are not even read."""
    row = tl.program_id(0)
    if (tl.load(verdicts + row * _VERDICT + _STOP) | tl.load(verdicts + row * _VERDICT + _NON_FINITE)) != 0:
        for start in range(0, vocabulary, BLOCK):
            token = start + tl.arange(0, BLOCK)
            masked = tl.where(token == end_token, 0.0, float("-inf"))
            tl.store(logits + row.to(tl.int64) * stride + token, masked, token < vocabulary)
