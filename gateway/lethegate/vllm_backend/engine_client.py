"""The server's end of the gate: installs policies in the workers and asks what the tap sees."""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm import SamplingParams
from vllm.inputs import tokens_input

from lethegate.vllm_backend import patches
from lethegate.vllm_backend.messages import (
    STATS_ID,
    STRICTEST,
    Audience,
    Fault,
    PolicyUpdate,
    RequestTag,
    SchedulerStats,
    Stop,
    TapSettings,
    Trace,
)
from lethegate.vllm_backend.placement import Placement, Rule
from sae_gate.span import is_start


class GateFaultError(RuntimeError):
    def __init__(self, fault: Fault) -> None:
        cause = "a step was not scored" if fault == "unscored" else "the model's activations are not finite"
        super().__init__(f"The gate could not score this request: {cause}.")
        self.fault = fault


@dataclass(frozen=True)
class Traced:
    hidden: Tensor  # [tokens, width]
    muted: Tensor  # [tokens] bool: start tokens, which the gate ignores
    trigger: Stop | None  # the running gate's own verdict


class EngineClient:
    def __init__(self, engine: Any, client_index: int = 0, client_count: int = 1) -> None:
        self.engine = engine
        self.settings = TapSettings.read(engine.vllm_config)
        self.epoch = 0  # how many policies the workers have confirmed
        # By tag number: told which shadow detectors fired.
        self.shadow_listeners: dict[int, Callable[[list[str]], None]] = {}
        # The same for detectors whose heads fired though waived, with their highest margin.
        self.waiver_listeners: dict[int, Callable[[list[str], float], None]] = {}
        self.stats_listeners: list[Callable[[SchedulerStats], None]] = []
        self._placement = Placement(self.settings.max_columns, prefix=self.settings.gate == "aria")
        self._numbers = itertools.count(client_index, client_count)
        self._awaited: dict[str, asyncio.Future[Any]] = {}  # by request id: the last output of a tap-only request
        # Such a request may leave its later layers' cache unwritten, so no caller's hashes may ever match its blocks.
        self._salt = secrets.token_hex(16)
        patches.PROCESS_INPUTS.check(engine.input_processor)
        for patch in patches.ENGINE_CORE_CALLS:
            patch.check(engine.engine_core)
        patches.PROCESS_OUTPUTS.wrap(engine.output_processor, self._read_outputs)

    @property
    def callers(self) -> int:
        """This process's requests in the engine, without those of `activations`."""
        return self.engine.output_processor.get_num_unfinished_requests()

    def tag(self, traced: bool = False, tap_only: bool = False, audience: Audience = STRICTEST) -> RequestTag:
        return RequestTag(next(self._numbers), self.epoch, traced, tap_only, *audience)

    async def install(self, rules: Sequence[Rule]) -> None:
        """Returns once every worker enforces `rules`. Calls must not overlap."""
        await self.commit(await self.prepare(rules))

    async def prepare(self, rules: Sequence[Rule]) -> tuple[Placement, PolicyUpdate]:
        """The half of `install` that changes nothing, and can raise PolicyTooLargeError."""
        return await asyncio.to_thread(self._placement.moved_to, rules)

    async def commit(self, prepared: tuple[Placement, PolicyUpdate]) -> None:
        placement, update = prepared
        await self.engine.collective_rpc("install_policy", args=await asyncio.to_thread(update.encode))
        self._placement = placement
        self.epoch += 1

    async def trace(self, tokens: list[int], adapter: Any = None) -> Traced:
        """Runs `tokens` through the served model, under a LoRA request if given, with the gate only recording."""
        trace = Trace.read(await self._run_traced(tokens, adapter))
        muted = is_start(torch.tensor(tokens), torch.tensor(self.settings.start_tokens, dtype=torch.int64))
        # The one sampled token may have been scored too, and is no part of the text.
        trigger = trace.trigger if trace.trigger and trace.trigger.position < len(tokens) else None
        return Traced(trace.hidden()[: len(tokens)], muted, trigger)

    async def log_probabilities(self, tokens: list[int]) -> Tensor:
        """Of each token after the first. No detector stops this."""
        found = (await self._run_traced(tokens, prompt_logprobs=0)).prompt_logprobs or []
        if len(found) != len(tokens):
            raise RuntimeError("The engine gave no log-probabilities for the probe.")
        return torch.tensor([found[position][tokens[position]].logprob for position in range(1, len(tokens))])

    async def answer(self, tokens: list[int], most: int) -> str:
        """The model's greedy answer. No detector stops this, so it is for operators alone."""
        if (room := self.engine.model_config.max_model_len - len(tokens)) < 1:
            return ""
        params, tag = SamplingParams(max_tokens=min(most, room), temperature=0), self.tag(traced=True)
        params.skip_reading_prefix_cache = True
        tag.stamp(params)
        return (await self._last_output(tokens, params, tag)).outputs[0].text

    async def activations(self, texts: Sequence[list[int]]) -> list[Tensor]:
        """Each text's residuals at the tap, [tokens, width] in float32. Texts must be shorter than the served context.

        These requests pass vLLM's output processor by, so its latency and token metrics stay those of real callers.
        """
        engine, loop, awaited = self.engine, asyncio.get_running_loop(), {}
        try:
            for tokens in texts:
                tag = self.tag(traced=True, tap_only=True)
                request_id, prompt = f"activations-{tag.number}", tokens_input(tokens, cache_salt=self._salt)
                request = engine.input_processor.process_inputs(request_id, prompt, _one_token(tag), ("generate",))
                awaited[request_id] = self._awaited[request_id] = loop.create_future()
                await engine.engine_core.add_request_async(request)
            outputs = asyncio.gather(*awaited.values())
            await asyncio.wait([outputs, engine.output_handler], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await engine.engine_core.abort_requests_async(list(awaited))
            raise
        finally:
            for request_id in awaited:
                del self._awaited[request_id]
        if not outputs.done():
            raise engine.dead_error
        for output in outputs.result():
            _raise_fault(output.finish_reason, output.stop_reason)
        return [Trace.read(output).hidden() for output in outputs.result()]

    async def _run_traced(self, tokens: list[int], adapter: Any = None, **options: Any) -> Any:
        tag = self.tag(traced=True)
        # Any token but end-of-text would cost a second step, to be scored.
        params = _one_token(tag, allowed_token_ids=self.settings.end_tokens[:1], **options)
        return await self._last_output(tokens, params, tag, adapter)

    async def _last_output(self, tokens: list[int], params: Any, tag: RequestTag, adapter: Any = None) -> Any:
        stream = self.engine.generate(tokens_input(tokens), params, f"trace-{tag.number}", lora_request=adapter)
        last = [output async for output in stream][-1]
        _raise_fault(last.outputs[0].finish_reason, last.outputs[0].stop_reason)
        return last

    def _read_outputs(self, process: Callable[..., Any], outputs: list[Any], *args: Any, **kwargs: Any) -> Any:
        if outputs and outputs[0].request_id == STATS_ID:
            stats = SchedulerStats(**outputs[0].kv_transfer_params)
            for number, detectors in stats.shadows:
                if listener := self.shadow_listeners.get(number):
                    listener(detectors)
            for number, detectors, margin in stats.waived:
                if waiver_listener := self.waiver_listeners.get(number):
                    waiver_listener(detectors, margin)
            for stats_listener in self.stats_listeners:
                stats_listener(stats)
        for output in outputs if self._awaited else ():
            if (future := self._awaited.get(output.request_id)) and not future.done():
                future.set_result(output)
        return process(outputs, *args, **kwargs)


def _one_token(tag: RequestTag, **options: Any) -> Any:
    params = SamplingParams(max_tokens=1, temperature=0, detokenize=False, skip_reading_prefix_cache=True, **options)
    tag.stamp(params)
    return params


def _raise_fault(finish_reason: object, stop_reason: object) -> None:
    if (stop := Stop.read(str(finish_reason), stop_reason)) and stop.fault:
        raise GateFaultError(stop.fault)
