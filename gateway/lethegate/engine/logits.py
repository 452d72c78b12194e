"""Logits processors for vLLM's two runners: a stopped row can only sample end-of-text.

The verdict itself goes through the scheduler, because a grammar would reject a forced token.
"""

from typing import Any

from torch import Tensor
from vllm.v1.sample.logits_processor import LogitsProcessor as V1LogitsProcessor
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor as V2LogitsProcessor

from lethegate.engine.messages import TapSettings
from lethegate.engine.tap import current_gate


class V1Processor(V1LogitsProcessor):
    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        self._end_token = TapSettings.read(vllm_config).end_tokens[0]

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        """Verdicts are written in the step's own row order, so there is nothing to move."""

    def apply(self, logits: Tensor) -> Tensor:
        return current_gate().mask(logits, self._end_token)


class V2Processor(V2LogitsProcessor):
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._end_token = TapSettings.read(vllm_config).end_tokens[0]

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        return current_gate().mask(logits, self._end_token)
