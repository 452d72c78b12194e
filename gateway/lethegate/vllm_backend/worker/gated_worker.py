"""vLLM's worker with the gate attached. Verdicts travel to the scheduler on each step's output."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from vllm.config import CompilationMode, CUDAGraphMode
from vllm.v1.outputs import AsyncModelRunnerOutput
from vllm.v1.worker.gpu_worker import Worker

from lethegate.vllm_backend import patches
from lethegate.vllm_backend.config import uses_v2_runner
from lethegate.vllm_backend.gated_output import GatedOutput, PendingGatedOutput
from lethegate.vllm_backend.messages import Audience, PolicyUpdate, RequestTag, TapSettings, Verdict
from lethegate.vllm_backend.weights import SwapsWeights
from lethegate.vllm_backend.worker import tap
from lethegate.vllm_backend.worker.deferred import DeferredStep
from lethegate.vllm_backend.worker.gate import Gate, HostBatch
from lethegate.vllm_backend.worker.pipeline import ResidualChannel
from lethegate.vllm_backend.worker.runner_adapters import V1Adapter, V2Adapter


class GatedWorker(SwapsWeights, Worker):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        for patch in (*patches.WORKER_OVERRIDES, patches.RELOAD_WEIGHTS):
            patch.check(Worker)
        super().load_model(*args, **kwargs)
        config, model = self.vllm_config, self.model_runner.get_model()
        settings, width = TapSettings.read(config), self.model_config.get_hidden_size()
        layers = self.model_config.get_total_num_hidden_layers()
        self._speculates = config.speculative_config is not None
        self._adapter = (V2Adapter if uses_v2_runner(config) else V1Adapter)(self.model_runner)
        self._channel = ResidualChannel(settings.layer, layers)
        self._deferred: DeferredStep | None = None
        self._gate: Gate | None = None
        if self._speculates or not (self._channel.has_tap and self._channel.has_gate):
            self._deferred = DeferredStep(self._adapter.step, width, self.model_config.dtype)
        if self._channel.has_gate:
            step = self._deferred.accepted if self._deferred else self._adapter.step
            self._gate = gate_class(self.device, settings)(settings, step, width)
            if not self._deferred:
                self._adapter.mask_logits(self._gate)
        receive = self._deferred.keep if self._deferred else self._sampling_gate.score
        self._tap = tap.Tap(receive, self._gate, width, self.model_config.using_transformers_backend())
        tap.attach(self._tap, model, settings.layer if self._channel.has_tap else None, layers)
        self._can_end_at_tap = _can_end_at_tap(config)
        if self._can_end_at_tap:
            tap.allow_early_end(model, self.model_config.get_vocab_size())
        self._adapter.connect(self._begin_step, self._end_step)
        self._traced: dict[str, RequestTag] = {}  # by request id
        self._tokens = 0  # in the step that is running
        self._read_verdict: Callable[[], Verdict] | None = None

    def execute_model(self, scheduler_output: Any) -> Any:
        self._adapter.expect(scheduler_output)
        for request_id in scheduler_output.finished_req_ids:
            self._traced.pop(request_id, None)
            if self._gate:
                self._gate.waivers.drop(request_id)
        for request in scheduler_output.scheduled_new_reqs:
            if (tag := RequestTag.read(request.sampling_params)).traced:
                self._traced[request.req_id] = tag
            if self._gate:
                self._gate.waivers.add(request.req_id, Audience(tag.team, tag.exempt))
        output = super().execute_model(scheduler_output)
        if self._deferred and self._channel.has_tap and not self._gate and scheduler_output.total_num_scheduled_tokens:
            self._channel.send(self._deferred.residuals[: self._tokens])
        return output

    def sample_tokens(self, grammar_output: Any) -> Any:
        output = super().sample_tokens(grammar_output)
        self._tap.ends_step = False
        read_verdict, self._read_verdict = self._read_verdict, None
        if read_verdict is None:
            return output
        if isinstance(output, AsyncModelRunnerOutput):
            return PendingGatedOutput(output, read_verdict)
        return GatedOutput(output, read_verdict())

    def install_policy(self, *encoded: Any) -> None:
        if self._gate:
            with torch.inference_mode():
                self._gate.install(PolicyUpdate.decode(*encoded))

    @property
    def _sampling_gate(self) -> Gate:
        assert self._gate is not None, "only the last pipeline stage samples"
        return self._gate

    def _begin_step(self, batch: HostBatch, fresh: Tensor | None) -> None:
        self._tokens = int(batch.starts[len(batch.request_ids)])
        self._tap.ends_step = False
        if self._traced:
            tags = {r: self._traced[r] for r in batch.request_ids if r in self._traced}
            tap_only = self._can_end_at_tap and sum(tag.tap_only for tag in tags.values()) == len(batch.request_ids)
            batch, self._tap.ends_step = replace(batch, traced=tags, tap_only=tap_only), tap_only
        if self._deferred:
            self._deferred.begin(self._tokens)
        if self._gate:
            self._gate.begin(replace(batch, ends=None) if self._speculates else batch, fresh)

    def _end_step(self, rejected: Tensor | None) -> None:
        """vLLM has yet to copy the sampled tokens, so its own wait for them covers the verdict's copy too."""
        gate = self._sampling_gate
        if self._deferred:
            if not self._channel.has_tap:
                self._channel.receive(self._deferred.residuals[: self._tokens])
            gate.score(self._deferred.accept(self._tokens, rejected), overlap=False)
        self._read_verdict = gate.end()
        self._adapter.clear()


def _can_end_at_tap(config: Any) -> bool:
    """Not where later layers are compiled, or where other ranks or a drafter wait for what they compute."""
    compilation, parallel = config.compilation_config, config.parallel_config
    is_eager = compilation.mode == CompilationMode.NONE and compilation.cudagraph_mode in (None, CUDAGraphMode.NONE)
    is_alone = parallel.pipeline_parallel_size == parallel.data_parallel_size == 1
    return is_eager and is_alone and config.speculative_config is None


def gate_class(device: torch.device, settings: TapSettings) -> type[Gate]:
    if device.type == "cpu":
        # Imports numba. A GPU install may lack it, and vLLM's CPU worker cannot be created once it is loaded.
        from lethegate.vllm_backend.worker.cpu_gate import CpuGate

        return Gate if settings.gate == "aria" else CpuGate
    from lethegate.vllm_backend.worker.cuda_gate import CudaGate  # imports Triton, which a CPU install may lack

    return CudaGate
