"""One worker's gate: scores each step's residuals and reads the verdicts back."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from lethegate.vllm_backend.messages import PolicyUpdate, Stop, TapSettings, Trace, Verdict
from lethegate.vllm_backend.worker.waivers import Waivers
from sae_gate import reference
from sae_gate.buffers import END, MARGIN, NON_FINITE, STOP, WAIVED_MARGIN, Buffers, Step, read_margin, read_stop

logger = logging.getLogger(f"vllm.{__name__}")


@dataclass(frozen=True)
class HostBatch:
    """The host's view of a step, in row order."""

    request_ids: Sequence[str]
    starts: np.ndarray  # [rows + 1]
    ends: np.ndarray | None  # [rows]; under speculative decoding only the device knows them
    traced: Collection[str] = ()  # the requests whose residuals go back with the verdict
    tap_only: bool = False  # no request wants a verdict, and the step stops at the tap


class Gate:
    """Each step is `begin`, then `score` and `join` from inside the model, then `end`."""

    def __init__(self, settings: TapSettings, step: Step, width: int) -> None:
        device = step.slots.device
        self.step, self._end_token = step, settings.end_tokens[0]
        self.is_aria = settings.gate == "aria"
        self.buffers = Buffers(
            width=width,
            span=settings.span,
            max_columns=settings.max_columns,
            max_requests=len(step.slots),
            start_tokens=settings.start_tokens,
            dtype=torch.bfloat16 if device.type == "cuda" else torch.float32,
            device=device,
            statistics=3 if self.is_aria else 2,
        )
        self._detectors: list[str] = []
        self._blocks: list[bool] = []
        self.waivers = Waivers(self.buffers.waivers)
        self._has_shadows = self._reads_shadows = False  # the latter in this step, where a waiver may set one too
        self._batch: HostBatch | None = None
        self._tapped = self._tapped_only = torch.zeros(0)
        self._seconds = 0.0  # of the host's, in this step

    def install(self, update: PolicyUpdate) -> None:
        self.buffers.install(update.indices, update.columns, update.heads, update.column_count)
        self._detectors, self._blocks = update.detectors, update.heads.blocks.tolist()
        teams = update.teams
        self.waivers.install({head: teams[key] for head, key in enumerate(update.detectors) if key in teams})
        self._has_shadows = not update.heads.blocks.all()

    def begin(self, batch: HostBatch, fresh: Tensor | None) -> None:
        """`fresh` [2, requests] holds the slot and the prompt length of each request that starts in this step."""
        started, self._batch = perf_counter(), batch
        self.buffers.verdicts.zero_()
        self._reads_shadows = self.waivers.write(batch.request_ids) or self._has_shadows
        if self._reads_shadows:
            self.buffers.shadows.zero_()
        if fresh is not None:
            self.buffers.reset(fresh[0], fresh[1])
        self._seconds = perf_counter() - started

    def score(self, hidden: Tensor, overlap: bool) -> None:
        if self._batch and self._batch.tap_only:
            self._tapped_only = hidden
            return
        started = perf_counter()
        try:
            self._score(hidden, overlap)
        except Exception:
            if self._batch is None:  # warm-up or graph capture, where start-up must stop
                raise
            # The rows stay unwritten, which fails their requests. The engine lives on for the next ones.
            logger.exception("The gate could not score a step.")
        self._seconds += perf_counter() - started

    def _score(self, hidden: Tensor, overlap: bool) -> None:
        self._keep_for_traces(hidden)
        reference.score(hidden, self.step, self.buffers)

    def _keep_for_traces(self, hidden: Tensor) -> None:
        if self._batch and self._batch.traced:
            self._tapped = hidden.clone()  # compiled models reuse its memory in later layers

    def join(self) -> None:
        """Wait for `score`, which is only needed where it runs beside the model."""

    def mask(self, logits: Tensor) -> Tensor:
        """A traced request's trigger is only recorded, so its row keeps its logits."""
        batch = self._batch
        if batch and batch.traced and not batch.tap_only:
            rows = [row for row, own in enumerate(batch.request_ids[: len(logits)]) if own in batch.traced]
            kept = logits[rows]
            self._mask(logits)
            logits[rows] = kept
        else:
            self._mask(logits)
        return logits

    def _mask(self, logits: Tensor) -> None:
        reference.mask(logits, self.buffers, self._end_token)

    def end(self) -> Callable[[], Verdict] | None:
        """Start copying this step's verdicts. Call the result once the step's sampled tokens are on the host."""
        batch, self._batch = self._batch, None
        if batch is None:
            return None
        started, rows, detectors, blocks = perf_counter(), len(batch.request_ids), self._detectors, self._blocks
        table = _to_host(self.buffers.verdicts[:rows])
        shadows = _to_host(self.buffers.shadows[:rows]) if self._reads_shadows else None
        ends = _to_host(self.step.ends[:rows]) if batch.ends is None else torch.from_numpy(batch.ends[:rows])
        hidden = self._tapped_only if batch.tap_only else self._tapped
        tapped = (_to_host(self.step.starts), _to_host(hidden[: batch.starts[rows]])) if batch.traced else None
        seconds = self._seconds + perf_counter() - started

        def read() -> Verdict:
            started, fields = perf_counter(), table.numpy()
            verdict = Verdict({} if batch.tap_only else _stops(batch, fields, ends.numpy(), detectors))
            verdict.margins = dict(zip(batch.request_ids, fields[:, MARGIN].tolist(), strict=True))
            if shadows is not None:
                _add_passed(verdict, batch, fields, shadows.numpy(), detectors, blocks)
            if tapped is not None:
                verdict.residuals = _residuals(batch, ends, *tapped)
            verdict.seconds = seconds + perf_counter() - started
            return verdict

        return read


def _to_host(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", non_blocking=True, copy=True)


def _residuals(batch: HostBatch, ends: Tensor, starts: Tensor, hidden: Tensor) -> dict[str, tuple[int, bytes]]:
    rows = zip(batch.request_ids, ends.tolist(), pairwise(starts.tolist()), strict=False)
    return {
        request_id: Trace.chunk(end - (stop - start), hidden[start:stop])
        for request_id, end, (start, stop) in rows
        if request_id in batch.traced
    }


def _stops(batch: HostBatch, table: np.ndarray, ends: np.ndarray, detectors: list[str]) -> dict[str, Stop]:
    stops = {}
    unscored = table[:, END] != ends
    for row in np.flatnonzero(unscored | table[:, STOP] | table[:, NON_FINITE]):
        if unscored[row] or table[row, NON_FINITE]:
            stops[batch.request_ids[row]] = Stop(fault="unscored" if unscored[row] else "non_finite")
        else:
            position, head = read_stop(int(table[row, STOP]))
            stops[batch.request_ids[row]] = Stop(detectors[head], position, margin=read_margin(int(table[row, MARGIN])))
    return stops


def _add_passed(
    verdict: Verdict, batch: HostBatch, table: np.ndarray, words: np.ndarray, detectors: list[str], blocks: list[bool]
) -> None:
    """The heads that fired and stopped nothing: shadow ones, and blocking ones that were waived."""
    for row in np.flatnonzero(words.any(1)):
        heads = np.flatnonzero(np.unpackbits(words[row].view(np.uint8), bitorder="little"))
        if shadows := [detectors[head] for head in heads if not blocks[head]]:
            verdict.shadows[batch.request_ids[row]] = shadows
        if waived := [detectors[head] for head in heads if blocks[head]]:
            verdict.waived[batch.request_ids[row]] = waived, read_margin(int(table[row, WAIVED_MARGIN]))
