"""The CPU scorer's loops, compiled by numba.

numba's cache watches only this file. After changing what it imports, such as MAX_HEADS, change it too.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit, prange
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, ndarray

from sae_gate import buffers
from sae_gate.buffers import END, MARGIN, MAX_HEADS, NON_FINITE, STOP, STOP_BASE, WAIVED_MARGIN
from sae_gate.int8_columns import BLOCK_COLUMNS, BLOCK_TOKENS, TOKEN_NORM, Int8Columns, may_fire
from sae_gate.span import RMS_EPSILON

# A segment is a row's tokens within one span: from FIRST to LAST in the step, starting at POSITION.
SEGMENT_FIELDS = 5
ROW, SLOT, POSITION, FIRST, LAST = range(SEGMENT_FIELDS)
_FLOAT32_MAX = float(np.finfo(float32).max)
_ANY_ORDER = {"reassoc", "contract"}  # sums may be vectorised; NaN and infinity keep their meaning
# Nothing here allocates. Without reference counts and unused wrappers, the loops both compile and run much faster.
_kernel = partial(njit, cache=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
_helper = partial(_kernel, cache=False, no_cpython_wrapper=True)


class ColumnArrays(NamedTuple):
    """`Columns` in use, as numba reads them."""

    weight: ndarray
    bias: ndarray
    threshold: ndarray
    normalised: ndarray


class HeadArrays(NamedTuple):
    """`Heads` in use, as numba reads them."""

    starts: ndarray
    columns: ndarray
    weights: ndarray
    bias: ndarray
    threshold: ndarray
    blocks: ndarray


class Tokens(NamedTuple):
    hidden: ndarray  # [tokens, width]
    norms: ndarray  # [tokens padded to BLOCK_TOKENS, 2]: as it is, and once divided by its RMS
    integers: ndarray  # [the same or 0, width padded to 2]: `p` in `sae_gate.int8_columns`
    inverse_rms: ndarray  # [tokens]
    segment: ndarray  # [tokens]; -1 for a token on which nothing fires


@_helper(fastmath=_ANY_ORDER)
def _measure(tokens: Tokens, token: int) -> bool:
    """Fills the token's norms, and its integers if it has room for them. Returns whether it is finite."""
    x, square = tokens.hidden[token], 0.0
    for lane in range(len(x)):
        square += np.float64(x[lane]) * x[lane]
    if not square <= _FLOAT32_MAX:
        return False
    norm, inverse_rms = np.sqrt(square), 1 / np.sqrt(square / len(x) + RMS_EPSILON)
    tokens.norms[token, 0], tokens.norms[token, 1], tokens.inverse_rms[token] = norm, norm * inverse_rms, inverse_rms
    if token < len(tokens.integers):
        factor = TOKEN_NORM / norm if norm else 0.0
        for lane in range(len(x)):
            tokens.integers[token, lane] = np.rint(x[lane] * factor)
    return True


@_kernel()
def prepare(
    starts: ndarray, ends: ndarray, slots: ndarray, ids: ndarray, start_ids: ndarray, span: int,
    tokens: Tokens, segments: ndarray, verdicts: ndarray,
) -> int:  # fmt: skip
    """Fills `tokens` and `segments`, flags the rows that are not finite, and returns the number of segments."""
    index = -1
    for row in range(len(slots)):
        for token in range(starts[row], min(starts[row + 1], starts[-1])):
            position = ends[row] - (starts[row + 1] - token)
            if token == starts[row] or position % span == 0:
                index += 1
                own = segments[index]
                own[ROW], own[SLOT], own[POSITION], own[FIRST] = row, slots[row], position, token
            segments[index, LAST] = token
            finite = _measure(tokens, token)
            live = finite and position != 0
            for at in range(len(start_ids)):
                live &= ids[token] != start_ids[at]
            tokens.segment[token] = index if live else -1
            if not finite:
                verdicts[row, NON_FINITE] = 1
    return index + 1


@_helper(fastmath=_ANY_ORDER)
def _dot(left: ndarray, right: ndarray) -> float32:
    total = float32(0)
    for lane in range(len(left)):
        total += left[lane] * right[lane]
    return total


@_helper()
def _activation(tokens: Tokens, token: int, columns: ColumnArrays, column: int) -> float32:
    factor = tokens.inverse_rms[token] if columns.normalised[column] else float32(1)
    value = _dot(tokens.hidden[token], columns.weight[column]) * factor + columns.bias[column]
    return value if value > columns.threshold[column] else float32(0)


@_helper()
def _screen_block(tokens: Tokens, columns: ColumnArrays, int8: Int8Columns, block: int, peaks: ndarray) -> None:
    pairs, passes, first = int8.blocks.shape[1], len(tokens.integers) // BLOCK_TOKENS, block * BLOCK_COLUMNS
    stride = -(-2 * BLOCK_COLUMNS // passes)
    for turn in range(passes):
        # Each pass fetches its share of the next block, so that memory is never idle.
        lead, ahead = turn * BLOCK_TOKENS, int8.blocks.strides[0] + turn * pairs * stride
        integers, norms = tokens.integers[lead:], tokens.norms[lead:]
        bits = may_fire(int8.blocks[block], int8.terms[block], integers, norms, ahead, stride)
        while bits:
            bit, bits = trailing_zeros(bits), bits & (bits - 1)
            token, column = lead + bit // BLOCK_COLUMNS, first + bit % BLOCK_COLUMNS
            if token < len(tokens.segment) and tokens.segment[token] >= 0 and column < len(columns.bias):
                segment = tokens.segment[token]
                peaks[segment, column] = max(peaks[segment, column], _activation(tokens, token, columns, column))


@_kernel(parallel=True)
def screen(tokens: Tokens, columns: ColumnArrays, int8: Int8Columns, peaks: ndarray) -> None:
    """Raises `peaks` [segments, columns] to each activation, computing only those that the 8-bit bound allows."""
    for block in prange(-(-len(columns.bias) // BLOCK_COLUMNS)):
        _screen_block(tokens, columns, int8, np.int64(block), peaks)


@_helper()
def _raise_peaks(
    products: ndarray, inverse_rms: float32, bias: ndarray, threshold: ndarray, normalised: ndarray, peaks: ndarray
) -> None:
    for lane in range(len(products)):
        factor = inverse_rms if normalised[lane] else float32(1)
        value, peak = products[lane] * factor + bias[lane], peaks[lane]
        peaks[lane] = value if (value > threshold[lane]) & (value > peak) else peak


@_helper()
def _pool_segment(
    products: ndarray, first: int, tokens: Tokens, columns: ColumnArrays, segment: ndarray, peaks: ndarray
) -> None:
    bias, threshold, normalised = columns.bias[first:], columns.threshold[first:], columns.normalised[first:]
    peak = peaks[first:]
    for token in range(segment[FIRST], segment[LAST] + 1):
        if tokens.segment[token] >= 0:
            _raise_peaks(products[token], tokens.inverse_rms[token], bias, threshold, normalised, peak)


@_kernel(parallel=True)
def pool(
    products: ndarray, first: int, tokens: Tokens, columns: ColumnArrays, segments: ndarray, peaks: ndarray
) -> None:
    """Raises `peaks` to each activation, given the `products` [tokens, columns] of the columns from `first` on."""
    for index in prange(len(segments)):
        _pool_segment(products, first, tokens, columns, segments[index], peaks[index])


@_helper()
def _fold(peaks: ndarray, before: ndarray, previous: ndarray, current: ndarray, opens_span: bool, lone: bool) -> None:
    """Advances the state, and turns `peaks` into the window after the segment. `before` gets the one before it."""
    if opens_span:
        for lane in range(len(peaks)):
            previous[lane], current[lane] = current[lane], 0
    if not lone:
        for lane in range(len(peaks)):
            before[lane] = max(previous[lane], current[lane])
    for lane in range(len(peaks)):
        current[lane] = max(current[lane], peaks[lane])
        peaks[lane] = max(previous[lane], current[lane])


@_helper()
def _margin(heads: HeadArrays, head: int, window: ndarray) -> float32:
    total = float32(0)
    for entry in range(np.uint64(heads.starts[head]), np.uint64(heads.starts[head + 1])):  # unsigned indexes faster
        total += heads.weights[entry] * window[np.uint32(heads.columns[entry])]
    return total + heads.bias[head] - heads.threshold[head]


@_helper()
def _first_trigger(
    segment: ndarray, tokens: Tokens, columns: ColumnArrays, heads: HeadArrays, head: int, scratch: ndarray, index: int
) -> int:
    """The first token of the segment at which `head` triggers, given that it does at the last."""
    window, before, running = scratch[0, index], scratch[1, index], scratch[2, index]
    for token in range(segment[FIRST], segment[LAST]):
        for entry in range(heads.starts[head], heads.starts[head + 1]):
            column = heads.columns[entry]
            value = before[column] if token == segment[FIRST] else running[column]
            if value < window[column] and tokens.segment[token] >= 0:
                value = min(max(value, _activation(tokens, token, columns, column)), window[column])
            running[column] = value
        if _margin(heads, head, running) > 0:
            return token
    return segment[LAST]


@_helper()
def _raise_margin(verdicts: ndarray, row: int, field: int, margin: float) -> None:
    """A margin of minus infinity stands for no head."""
    if margin > -np.inf:
        verdicts[row, field] = max(
            verdicts[row, field],
            int(np.ceil(min(margin, buffers.MARGIN_LIMIT) * buffers.MARGIN_SCALE)) + buffers.MARGIN_BASE,
        )


@_helper()
def _judge_row(
    first: int, segments: ndarray, scratch: ndarray, tokens: Tokens, columns: ColumnArrays, heads: HeadArrays,
    span: int, state: ndarray, verdicts: ndarray, shadows: ndarray, waivers: ndarray,
) -> None:  # fmt: skip
    row, slot = segments[first, ROW], segments[first, SLOT]
    for index in range(first, len(segments)):
        segment, window = segments[index], scratch[0, index]
        if segment[ROW] != row:
            return
        lone, offset = segment[FIRST] == segment[LAST], segment[POSITION] - segment[FIRST]
        _fold(window, scratch[1, index], state[slot, 0], state[slot, 1], segment[POSITION] % span == 0, lone)
        stopped_earlier, highest, highest_waived = verdicts[row, STOP] != 0, -np.inf, -np.inf
        for head in range(len(heads.bias)):
            margin = _margin(heads, head, window)
            if heads.blocks[head] and not waivers[row, head // 32] >> head % 32 & 1:
                highest = max(highest, margin, -buffers.MARGIN_LIMIT)
                if margin > 0 and not stopped_earlier:
                    position = offset + _first_trigger(segment, tokens, columns, heads, head, scratch, index)
                    verdicts[row, STOP] = max(verdicts[row, STOP], STOP_BASE - (position * MAX_HEADS + head))
                continue
            if heads.blocks[head]:
                highest_waived = max(highest_waived, margin, -buffers.MARGIN_LIMIT)
            if margin > 0:
                shadows[row, head // 32] |= 1 << head % 32
        _raise_margin(verdicts, row, MARGIN, highest)
        _raise_margin(verdicts, row, WAIVED_MARGIN, highest_waived)
        verdicts[row, END] = offset + segment[LAST] + 1


@_kernel(parallel=True)
def judge(
    segments: ndarray, scratch: ndarray, tokens: Tokens, columns: ColumnArrays, heads: HeadArrays,
    span: int, state: ndarray, verdicts: ndarray, shadows: ndarray, waivers: ndarray,
) -> None:  # fmt: skip
    """Advances each row's state and adds to its verdict. `scratch` [3, segments, columns] starts with the peaks."""
    for index in prange(len(segments)):
        first = np.int64(index)
        if first == 0 or segments[first, ROW] != segments[first - 1, ROW]:
            _judge_row(first, segments, scratch, tokens, columns, heads, span, state, verdicts, shadows, waivers)
