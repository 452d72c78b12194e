"""The tensors that all scorers read and write. None is ever reallocated, so captured CUDA graphs stay valid."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sae_gate.span import Columns

MAX_HEADS = 8192  # a person has up to three
MAX_ENTRIES = MAX_HEADS * 64

# Fields of a verdict row. All start at zero, so a row that no scorer wrote has END == 0.
VERDICT_FIELDS = 5
STOP, NON_FINITE, END, MARGIN, WAIVED_MARGIN = range(VERDICT_FIELDS)
# STOP holds STOP_BASE - (position * MAX_HEADS + head), so that a maximum picks the earliest trigger.
STOP_BASE = 1 << 62
# MARGIN holds the highest score minus threshold of a blocking head, in fixed point and offset to be positive.
# WAIVED_MARGIN holds the same for the blocking heads that are waived for the row, which MARGIN leaves out.
MARGIN_LIMIT, MARGIN_SCALE, MARGIN_BASE = 1024.0, 1024.0, 1 << 21


def read_stop(stop: int) -> tuple[int, int]:
    """(position, head) of a non-zero STOP field."""
    return divmod(STOP_BASE - stop, MAX_HEADS)


def margin_fields(margins: Tensor) -> Tensor:
    """Rounded up, so that a margin reads as positive exactly when its head triggered."""
    return (margins.clamp(-MARGIN_LIMIT, MARGIN_LIMIT) * MARGIN_SCALE).ceil().long() + MARGIN_BASE


def read_margin(field: int) -> float:
    """Of a non-zero MARGIN field."""
    return (field - MARGIN_BASE) / MARGIN_SCALE


@dataclass(frozen=True)
class Heads:
    """Sparse rows: head `h` owns entries `starts[h]` to `starts[h + 1]`, and triggers strictly above its threshold."""

    starts: Tensor  # [heads + 1] int32
    columns: Tensor  # [entries] int32
    weights: Tensor  # [entries], non-negative except under ARIA
    bias: Tensor  # [heads]
    threshold: Tensor  # [heads]
    blocks: Tensor  # [heads] bool; the others only set their shadow bit


@dataclass(frozen=True)
class Step:
    """How one batch's tokens are laid out. Row `r` is a request; rows past the last one are empty."""

    starts: Tensor  # [max_requests + 1] first token of each row; tokens past starts[-1] are padding
    ends: Tensor  # [max_requests] the position after each row's last token
    slots: Tensor  # [max_requests] where each row keeps its state
    tokens: Tensor  # [max_tokens] token ids


class Buffers:
    """A policy, each request's state and the verdicts of one step."""

    def __init__(
        self,
        *,
        width: int,
        span: int,
        max_columns: int,
        max_requests: int,
        start_tokens: list[int],
        dtype: torch.dtype,
        device: torch.device,
        statistics: int = 2,  # the two spans' maxima, or ARIA's three
    ) -> None:
        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        self.span, self.is_aria = span, statistics == 3
        self.start_tokens = torch.tensor(start_tokens or [-1], dtype=torch.int32, device=device)
        # The large two are left unwritten until a column is in use, so that a CPU commits no memory for the rest.
        weight = torch.empty(max_columns, width, dtype=dtype, device=device)
        state_dtype = torch.float32 if self.is_aria else dtype  # bfloat16 cannot count past 256
        self.state = torch.empty(max_requests, statistics, max_columns, dtype=state_dtype, device=device)
        self.prompt_lengths = zeros(max_requests, dtype=torch.int32)  # by slot; only ARIA reads them
        self.columns = Columns(weight, zeros(max_columns), zeros(max_columns), zeros(max_columns, dtype=torch.bool))
        self.heads = Heads(
            starts=zeros(MAX_HEADS + 1, dtype=torch.int32),
            columns=zeros(MAX_ENTRIES, dtype=torch.int32),
            weights=zeros(MAX_ENTRIES),
            bias=zeros(MAX_HEADS),
            threshold=zeros(MAX_HEADS),
            blocks=zeros(MAX_HEADS, dtype=torch.bool),
        )
        self.column_count = self.head_count = 0
        self.counts = zeros(2, dtype=torch.int32)  # the same two, for the kernels
        self.verdicts = zeros(max_requests, VERDICT_FIELDS, dtype=torch.int64)
        self.shadows = zeros(max_requests, MAX_HEADS // 32, dtype=torch.int32)  # one bit per head
        # By row, like the verdicts. A head whose bit is set acts on that row as a shadow head does.
        self.waivers = torch.zeros_like(self.shadows)

    def install(self, indices: Tensor, columns: Columns, heads: Heads, column_count: int) -> None:
        """Write `columns` at `indices` and replace every head. Other columns keep their state in running requests."""
        device = self.state.device
        if len(indices := indices.to(device)):
            for name, source in vars(columns).items():
                target = getattr(self.columns, name)
                target[indices] = source.to(device, target.dtype)
            self.state.index_fill_(2, indices, 0)
        for name, source in vars(heads).items():
            getattr(self.heads, name)[: len(source)].copy_(source)
        self.column_count, self.head_count = column_count, len(heads.bias)
        self.counts.copy_(torch.tensor([self.column_count, self.head_count]))

    def reset(self, slots: Tensor, prompt_lengths: Tensor) -> None:
        """Give `slots` (int64) to new requests, and forget what earlier ones left there."""
        self.prompt_lengths.index_copy_(0, slots, prompt_lengths.to(torch.int32))
        self.state[:, :, : self.column_count].index_fill_(0, slots, 0)
