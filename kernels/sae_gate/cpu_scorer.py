"""The span gate on a CPU. It gives the reference's verdicts and state for much less work.

A few tokens are bound by memory, so 8-bit columns rule out nearly all products and only the rest are computed. Many
tokens are bound by arithmetic, and take a plain matrix product.

Weights are non-negative, so within a span no score ever falls. Heads are therefore evaluated only where a span or a
row ends, and token by token only to place a trigger.
"""

import numba
import numpy as np
import torch
from torch import Tensor

from sae_gate import cpu_kernels
from sae_gate.buffers import Buffers, Step
from sae_gate.cpu_kernels import ColumnArrays, HeadArrays, Tokens
from sae_gate.int8_columns import BLOCK_TOKENS, Int8Columns

MAX_SCREENED_TOKENS = 32
# Products are pooled a panel of columns at a time, while they are still in each thread's cache.
PANEL_PRODUCTS, MIN_PANEL_COLUMNS = 2**18, 1024


class CpuScorer:
    """Call `refresh` after each `Buffers.install`. All that it knows of a request is in the buffers."""

    def __init__(self, buffers: Buffers) -> None:
        if buffers.is_aria or buffers.state.dtype != torch.float32:
            raise ValueError("The CPU scorer computes the span score, in float32.")
        self._buffers, self._threads = buffers, _match_torch_threads()
        self._int8 = Int8Columns.zeros(*buffers.columns.weight.shape)
        self._state, self._start_ids = buffers.state.numpy(), buffers.start_tokens.numpy()
        self._verdicts, self._shadows = buffers.verdicts.numpy(), buffers.shadows.numpy().view(np.uint32)
        self._waivers = buffers.waivers.numpy().view(np.uint32)
        self._scratch = np.empty(0, np.float32)
        self._step: Step | None = None
        self.refresh(torch.arange(buffers.column_count))

    def refresh(self, indices: Tensor) -> None:
        buffers = self._buffers
        for part in indices.split(256) if len(indices) else ():
            self._int8.write(part, buffers.columns[part])
        columns = buffers.columns[: buffers.column_count]
        self._weight = columns.weight
        self._columns = ColumnArrays(**{name: tensor.numpy() for name, tensor in vars(columns).items()})
        heads = HeadArrays(**{name: tensor.numpy() for name, tensor in vars(buffers.heads).items()})
        self._heads = heads._replace(bias=heads.bias[: buffers.head_count])

    def score(self, hidden: Tensor, step: Step) -> None:
        """Advance each row's state over `hidden` [tokens, width], and add its verdict to the buffers."""
        # The model leaves the processor's caches cold, which makes every call into PyTorch here count.
        if step is not self._step:
            self._step, self._layout = step, [t.numpy() for t in (step.starts, step.ends, step.slots, step.tokens)]
        starts, ends, slots, ids = self._layout
        span, count = self._buffers.span, int(starts[-1])
        if not count:
            return
        residuals = (hidden if hidden.dtype == torch.float32 else hidden.float()).numpy()
        if count > min(len(residuals), len(ids)) or residuals.shape[1] != self._columns.weight.shape[1]:
            raise ValueError(f"The step's {count} tokens do not fit {len(ids)} ids and residuals of {residuals.shape}.")
        screened = count <= MAX_SCREENED_TOKENS
        tokens = _empty_tokens(np.ascontiguousarray(residuals[:count]), screened)
        segments = np.empty((count, cpu_kernels.SEGMENT_FIELDS), np.int64)
        used = cpu_kernels.prepare(starts, ends, slots, ids, self._start_ids, span, tokens, segments, self._verdicts)
        segments, scratch = segments[:used], self._scratch_for(used)
        if screened:
            cpu_kernels.screen(tokens, self._columns, self._int8, scratch[0])
        else:
            self._multiply(tokens, segments, scratch[0])
        cpu_kernels.judge(
            segments, scratch, tokens, self._columns, self._heads, span,
            self._state, self._verdicts, self._shadows, self._waivers,
        )  # fmt: skip

    def _scratch_for(self, segments: int) -> np.ndarray:
        """[3, segments, columns], the first third zeroed."""
        columns = len(self._columns.bias)
        if (size := 3 * segments * columns) > len(self._scratch):
            self._scratch = np.empty(size, np.float32)
        scratch = self._scratch[:size].reshape(3, segments, columns)
        scratch[0].fill(0)
        return scratch

    def _multiply(self, tokens: Tokens, segments: np.ndarray, peaks: np.ndarray) -> None:
        hidden = torch.from_numpy(tokens.hidden)
        panel = self._threads * max(MIN_PANEL_COLUMNS, PANEL_PRODUCTS // len(hidden))
        room = hidden.new_empty(len(hidden) * min(panel, len(self._weight)))
        for first in range(0, len(self._weight), panel):
            weight = self._weight[first : first + panel]
            products = torch.mm(hidden, weight.T, out=room[: len(hidden) * len(weight)].view(len(hidden), -1))
            cpu_kernels.pool(products.numpy(), first, tokens, self._columns, segments, peaks)


def compile_kernels() -> None:
    """Compile every loop, or load it from numba's cache, so that no request has to wait for that."""
    sizes = {"width": 2, "span": 2, "max_columns": 2, "max_requests": 1}
    buffers = Buffers(**sizes, start_tokens=[], dtype=torch.float32, device=torch.device("cpu"))
    buffers.column_count = 2
    buffers.columns.weight.zero_()
    scorer = CpuScorer(buffers)
    for count in (1, MAX_SCREENED_TOKENS + 1):
        step = Step(*(torch.tensor(values).int() for values in ([0, count], [count], [0], [0] * count)))
        scorer.score(torch.zeros(count, 2), step)


def _empty_tokens(hidden: np.ndarray, screened: bool) -> Tokens:
    count, width = hidden.shape
    padded = count + -count % BLOCK_TOKENS
    norms, integers = np.zeros((padded, 2), np.float32), np.zeros((padded * screened, width + width % 2), np.int16)
    return Tokens(hidden, norms, integers, np.empty(count, np.float32), np.empty(count, np.int32))


def _match_torch_threads() -> int:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # the two share OpenMP, whose thread count numba overwrites as it starts
    return numba.get_num_threads()
