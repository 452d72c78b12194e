"""One engine in a process of its own, which runs traffic when told to."""

import asyncio
import random
import time
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from vllm import AsyncEngineArgs, SamplingParams
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from benchmarks.speed.shapes import Traffic, synthetic_rules
from lethegate.engine.link import EngineLink
from lethegate.engine.messages import Stop
from lethegate.engine.options import add_gate
from lethegate.engine.placement import Rule


class Contestant:
    def __init__(self, gated: bool, options: dict[str, Any]) -> None:
        config = AsyncEngineArgs(**options).create_engine_config(UsageContext.OPENAI_API_SERVER)
        if gated:
            add_gate(config, config.model_config.get_total_num_hidden_layers() // 5, span=32, max_columns=40_960)
        self._engine = AsyncLLM.from_vllm_config(config)
        self._link = EngineLink(self._engine) if gated else None
        self._policies: dict[int, list[Rule]] = {}

    async def enforce(self, detectors: int) -> None:
        assert self._link
        if detectors not in self._policies:
            hidden = (await self._link.trace(_tokens(random.Random(0), 256))).hidden[1:]
            self._policies[detectors] = synthetic_rules(hidden, detectors)
        await self._link.install(self._policies[detectors])

    async def prove(self, detectors: int) -> None:
        """The timed policy, with its last head made to trigger on any activation, must stop a request."""
        assert self._link
        *others, last = self._policies[detectors]
        await self._link.install([*others, replace(last, threshold=0)])
        piece = await self._request(_tokens(random.Random(1), 256), Traffic(1, 256, 64))
        stop = Stop.read(piece.finish_reason, piece.stop_reason)
        assert stop and stop.detector == last.detector, f"the gate did not trigger: {stop}"

    async def run(self, traffic: Traffic, seed: int) -> tuple[float, list[list[int]]]:
        """Seconds until the last request ends, and each one's output."""
        chance = random.Random(seed)
        shared = _tokens(chance, traffic.shared)
        if shared:
            await self._request([*shared, 3], replace(traffic, output=1))
        prompts = [shared + _tokens(chance, traffic.own) for _ in range(traffic.requests)]
        start = time.perf_counter()
        pieces = await asyncio.gather(*(self._request(prompt, traffic) for prompt in prompts))
        seconds = time.perf_counter() - start
        # A step that the gate had not scored would have ended its requests early.
        assert all(len(piece.token_ids) == traffic.output for piece in pieces)
        return seconds, [list(piece.token_ids) for piece in pieces]

    async def profile(self, traffic: Traffic) -> None:
        await self._engine.start_profile()
        await self.run(traffic, seed=-1)
        await self._engine.stop_profile()

    async def stop(self) -> None:
        self._engine.shutdown()

    async def _request(self, prompt: list[int], traffic: Traffic) -> Any:
        params = SamplingParams(
            max_tokens=traffic.output,
            temperature=traffic.temperature,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        if self._link:
            self._link.ticket().stamp(params)
        outputs = [output async for output in self._engine.generate(tokens_input(prompt), params, "timed")]
        return outputs[-1].outputs[0]


def _tokens(chance: random.Random, count: int) -> list[int]:
    return chance.choices(range(100, 49_000), k=count)


def obey(pipe: Connection, gated: bool, options: dict[str, Any]) -> None:
    async def loop() -> None:
        contestant, method = Contestant(gated, options), ""
        while method != "stop":
            method, *arguments = await asyncio.to_thread(pipe.recv)
            pipe.send(await getattr(contestant, method)(*arguments))

    asyncio.run(loop())
