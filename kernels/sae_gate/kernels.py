# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as kernel types, so only compile-time constants carry one.
"""Triton kernels of the fused path. Grids are fixed and policy sizes are read on the device, for CUDA graphs."""

import triton
import triton.language as tl

from sae_gate import buffers, prefix, span

_VERDICT = tl.constexpr(buffers.VERDICT_FIELDS)
_STOP = tl.constexpr(buffers.STOP)
_NON_FINITE = tl.constexpr(buffers.NON_FINITE)
_END = tl.constexpr(buffers.END)
_MARGIN = tl.constexpr(buffers.MARGIN)
_WAIVED_MARGIN = tl.constexpr(buffers.WAIVED_MARGIN)
_MARGIN_LIMIT = tl.constexpr(buffers.MARGIN_LIMIT)
_MARGIN_SCALE = tl.constexpr(buffers.MARGIN_SCALE)
_MARGIN_BASE = tl.constexpr(buffers.MARGIN_BASE)
_STOP_BASE = tl.constexpr(buffers.STOP_BASE)
_MAX_HEADS = tl.constexpr(buffers.MAX_HEADS)
_RMS_EPSILON = tl.constexpr(span.RMS_EPSILON)
_FREQUENCY = tl.constexpr(prefix.FREQUENCY)
_MAXIMUM = tl.constexpr(prefix.MAXIMUM)
_EARLY = tl.constexpr(prefix.EARLY)
_EARLY_TOKENS = tl.constexpr(prefix.EARLY_TOKENS)

# Fields of a token's row in `token_info`.
TOKEN_FIELDS = 6
_FIELDS = tl.constexpr(TOKEN_FIELDS)
_ROW = tl.constexpr(0)  # -1 for padding
_POSITION = tl.constexpr(1)
_LONE_SLOT = tl.constexpr(2)  # -1 unless the token is its row's only one in the slice
_LIVE = tl.constexpr(3)  # columns may fire on it
_MAY_PEAK = tl.constexpr(4)  # span scores peak where a span or a row ends; ARIA's can also fall, so peak anywhere
_IS_EARLY = tl.constexpr(5)  # among the response's first tokens


@triton.jit(do_not_specialize=["count"])
def stage(
    hidden, hidden_stride, count, starts, ends, slots, prompt_lengths, tokens, start_tokens,
    staged, scales, token_info, verdicts,
    WIDTH: tl.constexpr, REQUESTS: tl.constexpr, START_TOKENS: tl.constexpr, SLICE: tl.constexpr, SPAN: tl.constexpr,
    ARIA: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_W: tl.constexpr, BLOCK_R: tl.constexpr,
):  # fmt: skip
    """Copy each token's residual out of the model's way, and record whose it is."""
    token = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    present, lanes = token < count, tl.arange(0, BLOCK_W)[None, :]
    own = present[:, None] & (lanes < WIDTH)
    x = tl.load(hidden + token[:, None].to(tl.int64) * hidden_stride + lanes, own, other=0.0).to(tl.float32)
    square = tl.sum(x * x, 1)
    finite = square < float("inf")  # false for NaN too

    candidates = tl.arange(0, BLOCK_R)
    row_ends = tl.load(starts + 1 + candidates, candidates < REQUESTS, other=2**31 - 1)
    row = tl.sum((row_ends[None, :] <= token[:, None]).to(tl.int32), 1)
    real = present & (row < REQUESTS)
    first = tl.load(starts + row, real, other=0)
    last = tl.load(starts + row + 1, real, other=0)
    slot = tl.load(slots + row, real, other=0)
    position = tl.load(ends + row, real, other=0) - (last - token)
    slice_start = token // SLICE * SLICE
    lone = real & (tl.minimum(last, slice_start + SLICE) - tl.maximum(first, slice_start) == 1)

    token_id = tl.load(tokens + token, real, other=0)
    live = real & finite & (position != 0)
    for index in range(START_TOKENS):
        live = live & (token_id != tl.load(start_tokens + index))

    tl.store(staged + token[:, None] * WIDTH + lanes, tl.where((real & finite)[:, None], x, 0.0), own)
    tl.store(scales + token, tl.where(live, tl.rsqrt(square / WIDTH + _RMS_EPSILON), 0.0), present)
    info, may_peak = token_info + token * _FIELDS, real
    if ARIA:
        in_response = position - tl.load(prompt_lengths + slot, real, other=0)
        tl.store(info + _IS_EARLY, ((in_response >= 0) & (in_response < _EARLY_TOKENS)).to(tl.int32), present)
    else:
        may_peak = real & ((position % SPAN == SPAN - 1) | (token == last - 1))
    tl.store(info + _ROW, tl.where(real, row, -1), present)
    tl.store(info + _POSITION, position, present)
    tl.store(info + _LONE_SLOT, tl.where(lone, slot, -1), present)
    tl.store(info + _LIVE, live.to(tl.int32), present)
    tl.store(info + _MAY_PEAK, may_peak.to(tl.int32), present)
    tl.store(verdicts + row * _VERDICT + _NON_FINITE, 1, real & (finite == 0))


@triton.jit
def _advance_window(value, kept, lone, opens_span, CAPACITY: tl.constexpr):
    """Folds one activation into the state at `kept`, where `lone`, and returns the window. Elsewhere, `value`."""
    old = tl.load(kept + CAPACITY, lone, other=0.0)
    previous = tl.where(opens_span, old, tl.load(kept, lone, other=0.0))
    current = tl.where(opens_span, value, tl.maximum(old, value))
    # The loads and stores may be spread over threads differently.
    tl.debug_barrier()
    tl.store(kept, previous, lone & opens_span)
    tl.store(kept + CAPACITY, current, lone & (current != old))
    return tl.maximum(previous, current).to(value.dtype)


@triton.jit
def _advance_prefix(value, kept, lone, is_early, CAPACITY: tl.constexpr):
    """The same for ARIA: returns the count and the two maxima."""
    fired = tl.load(kept + _FREQUENCY * CAPACITY, lone, other=0.0) + (value > 0).to(tl.float32)
    maximum = tl.maximum(tl.load(kept + _MAXIMUM * CAPACITY, lone, other=0.0), value)
    early = tl.maximum(tl.load(kept + _EARLY * CAPACITY, lone, other=0.0), tl.where(is_early, value, 0.0))
    tl.debug_barrier()
    changed = lone & (value > 0)
    tl.store(kept + _FREQUENCY * CAPACITY, fired, changed)
    tl.store(kept + _MAXIMUM * CAPACITY, maximum, changed)
    tl.store(kept + _EARLY * CAPACITY, early, changed)
    return fired, maximum, early


@triton.jit(do_not_specialize=["offset", "count"])
def encode(
    staged, scales, token_info, weight, bias, threshold, normalised, counts, state, windows, offset, count, stride,
    WIDTH: tl.constexpr, CAPACITY: tl.constexpr, SPAN: tl.constexpr, ARIA: tl.constexpr,
    BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_W: tl.constexpr,
):  # fmt: skip
    """Thresholded matrix product into `windows` [columns, tokens]. Decoded tokens are folded into state at once.

    Under ARIA each column has three rows of `windows`, one for each statistic.
    """
    local = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    token = offset + local % count  # out-of-range lanes read a real token and are masked when written
    info = token_info + token * _FIELDS
    scale = tl.load(scales + token)
    live = tl.load(info + _LIVE) != 0
    slot = tl.load(info + _LONE_SLOT, local < count, other=-1)
    position = tl.load(info + _POSITION)[None, :]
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
        lone = in_use & (slot >= 0)[None, :]
        if ARIA:
            kept = state + slot[None, :] * (3 * CAPACITY) + wanted[:, None]
            at = windows + 3 * wanted[:, None] * stride + local[None, :]
            if any_lone:
                is_early = tl.load(info + _IS_EARLY)[None, :] != 0
                fired, value, early = _advance_prefix(value, kept, lone, is_early, CAPACITY)
                tl.store(at + _FREQUENCY * stride, fired / tl.maximum(position + 1, 1), lone)
                tl.store(at + _EARLY * stride, early, lone)
            tl.store(at + _MAXIMUM * stride, value, in_use)
        else:
            if any_lone:
                kept = state + slot[None, :] * (2 * CAPACITY) + wanted[:, None]
                value = _advance_window(value, kept, lone, position % SPAN == 0, CAPACITY)
            tl.store(windows + wanted[:, None] * stride + local[None, :], value, in_use)


@triton.jit
def _running_maximum(value, BLOCK_T: tl.constexpr):
    """Along each row, by doubling. Triton's interpreter would run `associative_scan` an element at a time."""
    lanes = tl.broadcast_to(tl.arange(0, BLOCK_T)[None, :], value.shape)
    for step in tl.static_range(10):  # a block holds at most 2**10 tokens
        if (1 << step) < BLOCK_T:
            value = tl.maximum(value, tl.gather(value, tl.maximum(lanes - (1 << step), 0), 1))
    return value


@triton.jit
def _fold_windows(
    at, kept, in_use, first, last, position, CAPACITY: tl.constexpr, SPAN: tl.constexpr, BLOCK_T: tl.constexpr
):
    """Tokens `first` to `last` of one row, a span at a time. `at` points to each column's token 0."""
    lanes = tl.arange(0, BLOCK_T)
    previous = tl.load(kept, in_use, other=0.0).to(tl.float32)
    current = tl.load(kept + CAPACITY, in_use, other=0.0).to(tl.float32)
    for span_start in range(first - position % SPAN, last, SPAN):
        opens_span = span_start >= first
        previous = tl.where(opens_span, current, previous)
        current = tl.where(opens_span, 0.0, current)
        token = span_start + lanes
        own = in_use[:, None] & ((lanes < SPAN) & (token >= first) & (token < last))[None, :]
        value = tl.load(at + token[None, :], own, other=0.0).to(tl.float32)
        window = tl.maximum(_running_maximum(value, BLOCK_T), tl.maximum(previous, current)[:, None])
        tl.store(at + token[None, :], window, own)
        current = tl.maximum(current, tl.max(value, 1))
    tl.debug_barrier()
    tl.store(kept, previous, in_use)
    tl.store(kept + CAPACITY, current, in_use)


@triton.jit
def _fold_prefix(
    at, stride, kept, in_use, first, last, position, prompt, CAPACITY: tl.constexpr, BLOCK_T: tl.constexpr
):
    """The same for ARIA, whose activations wait in the place of their maxima."""
    fired = tl.load(kept + _FREQUENCY * CAPACITY, in_use, other=0.0)
    maximum = tl.load(kept + _MAXIMUM * CAPACITY, in_use, other=0.0)
    early = tl.load(kept + _EARLY * CAPACITY, in_use, other=0.0)
    for start in range(first, last, BLOCK_T):
        token = start + tl.arange(0, BLOCK_T)[None, :]
        own, positions = in_use[:, None] & (token < last), position + (token - first)
        value = tl.load(at + _MAXIMUM * stride + token, own, other=0.0)
        fires = (value > 0).to(tl.float32)
        opening = tl.where((positions >= prompt) & (positions < prompt + _EARLY_TOKENS), value, 0.0)
        tl.store(at + _FREQUENCY * stride + token, (fired[:, None] + tl.cumsum(fires, 1)) / (positions + 1), own)
        tl.store(at + _MAXIMUM * stride + token, tl.maximum(_running_maximum(value, BLOCK_T), maximum[:, None]), own)
        tl.store(at + _EARLY * stride + token, tl.maximum(_running_maximum(opening, BLOCK_T), early[:, None]), own)
        fired += tl.sum(fires, 1)
        maximum, early = tl.maximum(maximum, tl.max(value, 1)), tl.maximum(early, tl.max(opening, 1))
    tl.debug_barrier()
    tl.store(kept + _FREQUENCY * CAPACITY, fired, in_use)
    tl.store(kept + _MAXIMUM * CAPACITY, maximum, in_use)
    tl.store(kept + _EARLY * CAPACITY, early, in_use)


@triton.jit(do_not_specialize=["offset", "count"])
def fold(
    starts, ends, slots, prompt_lengths, counts, state, windows, offset, count, stride,
    REQUESTS: tl.constexpr, ROW_PROGRAMS: tl.constexpr, CAPACITY: tl.constexpr, SPAN: tl.constexpr, ARIA: tl.constexpr,
    BLOCK_R: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    """Rows with several tokens: turn their activations, in place, into what the heads read."""
    column_count = tl.load(counts)
    # Most rows of a busy batch hold one token. Look at them together, and visit only the others.
    candidates = tl.program_id(0) + tl.arange(0, BLOCK_R) * ROW_PROGRAMS
    firsts = tl.maximum(tl.load(starts + candidates, candidates < REQUESTS, other=0), offset)
    lasts = tl.minimum(tl.load(starts + candidates + 1, candidates < REQUESTS, other=0), offset + count)
    waiting = tl.where(lasts - firsts > 1, candidates, -1)
    row = tl.max(waiting)
    while row >= 0:
        row_end, slot = tl.load(starts + row + 1), tl.load(slots + row)
        first = tl.maximum(tl.load(starts + row) - offset, 0)
        last = tl.minimum(row_end - offset, count)
        position = tl.load(ends + row) - (row_end - offset - first)
        for block in range(tl.program_id(1) * BLOCK_C, column_count, tl.num_programs(1) * BLOCK_C):
            column = block + tl.arange(0, BLOCK_C)
            in_use = column < column_count
            if ARIA:
                at, kept = windows + 3 * column[:, None] * stride, state + slot * (3 * CAPACITY) + column
                prompt = tl.load(prompt_lengths + slot)
                _fold_prefix(at, stride, kept, in_use, first, last, position, prompt, CAPACITY, BLOCK_T)
            else:
                at, kept = windows + column[:, None] * stride, state + slot * (2 * CAPACITY) + column
                _fold_windows(at, kept, in_use, first, last, position, CAPACITY, SPAN, BLOCK_T)
        row = tl.max(tl.where(waiting < row, waiting, -1))


@triton.jit(do_not_specialize=["offset", "count"])
def judge(
    windows, token_info, starts, columns, weights, bias, threshold, blocks, counts, verdicts, shadows, waivers,
    scores, offset, count, stride, scores_stride, BLOCK_T: tl.constexpr, BLOCK_E: tl.constexpr,
):  # fmt: skip
    """Every head at every token. Only triggers and the highest margin are written."""
    local = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    info = token_info + (offset + local) * _FIELDS
    row = tl.load(info + _ROW, local < count, other=-1)
    position = tl.load(info + _POSITION, local < count, other=0).to(tl.int64)
    real = row >= 0
    may_peak = tl.load(info + _MAY_PEAK, local < count, other=0) != 0
    highest = tl.zeros((BLOCK_T,), tl.int32)
    highest_waived = tl.zeros((BLOCK_T,), tl.int32)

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
        word, bit = row * (_MAX_HEADS // 32) + head // 32, tl.full((BLOCK_T,), 1, tl.int32) << (head % 32)
        passes = fired
        if tl.load(blocks + head) != 0:
            waived = (tl.load(waivers + word, real, other=0) & bit) != 0
            bounded = tl.minimum(tl.maximum(tl.where(real, margin, 0.0), -_MARGIN_LIMIT), _MARGIN_LIMIT)
            field = tl.ceil(bounded * _MARGIN_SCALE).to(tl.int32) + _MARGIN_BASE
            highest = tl.maximum(highest, tl.where(waived, 0, field))
            highest_waived = tl.maximum(highest_waived, tl.where(waived, field, 0))
            stop = _STOP_BASE - (position * _MAX_HEADS + head)
            tl.atomic_max(verdicts + row * _VERDICT + _STOP, stop, fired & (waived == 0), sem="relaxed")
            passes = fired & waived
        tl.atomic_or(shadows + word, bit, passes, sem="relaxed")

    tl.atomic_max(verdicts + row * _VERDICT + _MARGIN, highest.to(tl.int64), may_peak & (highest > 0), sem="relaxed")
    at, is_due = verdicts + row * _VERDICT + _WAIVED_MARGIN, may_peak & (highest_waived > 0)
    tl.atomic_max(at, highest_waived.to(tl.int64), is_due, sem="relaxed")
    if tl.program_id(1) == 0:
        tl.atomic_max(verdicts + row * _VERDICT + _END, position + 1, may_peak, sem="relaxed")


@triton.jit
def mask(logits, stride, verdicts, vocabulary, end_token, BLOCK: tl.constexpr):
    """One program per row. A clean row's logits are not even read."""
    row = tl.program_id(0)
    if (tl.load(verdicts + row * _VERDICT + _STOP) | tl.load(verdicts + row * _VERDICT + _NON_FINITE)) != 0:
        for start in range(0, vocabulary, BLOCK):
            token = start + tl.arange(0, BLOCK)
            masked = tl.where(token == end_token, 0.0, float("-inf"))
            tl.store(logits + row.to(tl.int64) * stride + token, masked, token < vocabulary)
