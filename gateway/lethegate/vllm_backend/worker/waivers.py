"""Tells the scorers which heads do not apply to each row of a step: all for an exempt key, or those of other teams."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lethegate.vllm_backend.messages import STRICTEST, Audience
from sae_gate.buffers import MAX_HEADS


class Waivers:
    """Writes into `Buffers.waivers`, which captured graphs read. An unknown request gets no waiver."""

    def __init__(self, buffer: Tensor) -> None:
        self._buffer = buffer
        self._audiences: dict[str, Audience] = {}  # by request id
        self._exempt: set[str] = set()
        self._scoped: dict[int, list[str]] = {}  # the teams of each head that is not for all callers
        self._bits: dict[Audience, np.ndarray] = {}
        self._written: list[Audience] | None = []  # by row; None once the heads have changed

    def install(self, scoped: dict[int, list[str]]) -> None:
        self._scoped, self._bits, self._written = scoped, {}, None

    def add(self, request_id: str, audience: Audience) -> None:
        self._audiences[request_id] = audience
        if audience.exempt:
            self._exempt.add(request_id)

    def drop(self, request_id: str) -> None:
        self._audiences.pop(request_id, None)
        self._exempt.discard(request_id)

    def write(self, request_ids: Sequence[str]) -> bool:
        """Whether any row may have a waiver. Rows are copied only when they differ from the last step's."""
        is_needed = self._scoped or self._exempt
        rows = [self._audiences.get(request_id, STRICTEST) for request_id in request_ids] if is_needed else []
        if rows != self._written:
            self._buffer[len(rows) :].zero_()
            if rows:
                bits = torch.from_numpy(np.stack([self._bits_for(audience) for audience in rows]))
                self._buffer[: len(rows)].copy_(bits.pin_memory() if self._buffer.is_cuda else bits, non_blocking=True)
            self._written = rows
        return bool(rows)

    def _bits_for(self, audience: Audience) -> np.ndarray:
        if audience not in self._bits:
            waived = np.full(MAX_HEADS, audience.exempt)
            waived[[head for head, teams in self._scoped.items() if not audience.is_among(teams)]] = True
            self._bits[audience] = np.packbits(waived, bitorder="little").view(np.int32)
        return self._bits[audience]
