"""Real engines, gated or stock, for use inside a fork (see `forks`)."""

import multiprocessing
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count

from vllm import AsyncEngineArgs, SamplingParams
from vllm.inputs import tokens_input
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.utils import system_utils
from vllm.v1.engine.async_llm import AsyncLLM

from lethegate.vllm_backend.config import add_gate
from lethegate.vllm_backend.engine_client import EngineClient
from lethegate.vllm_backend.messages import STRICTEST, Stop, Trace

ON_CPU = {"dtype": "float32", "enforce_eager": True, "block_size": 32}
ON_GPU = {"dtype": "bfloat16", "gpu_memory_utilization": 0.05, "max_cudagraph_capture_size": 16}
SIZES = {"max_model_len": 320, "max_num_batched_tokens": 96, "max_num_seqs": 4, "kv_cache_memory_bytes": 2**25}


def keep_to_forks():
    """vLLM would start whole interpreters, for its engines and to look at a model's class."""
    registry._run_in_subprocess = lambda function: function()
    if current_platform.is_cpu():
        system_utils._maybe_force_spawn = lambda: None
        system_utils.envs.VLLM_WORKER_MULTIPROC_METHOD = "fork"
    assert multiprocessing.get_start_method() == "fork"


class Engine:
    def __init__(self, llm, gated):
        self.llm, self._numbers, self.margins, self.drafts = llm, count(), [], Counter()
        self.preemptions, self.waived = 0, []
        self.client = EngineClient(llm) if gated else None
        if gated:
            self.client.stats_listeners.append(lambda stats: self.margins.extend(stats.margins))
        update = llm.output_processor.update_scheduler_stats

        def count_drafts(stats):
            if drafts := stats and stats.spec_decoding_stats:
                self.drafts.update(drafted=drafts.num_draft_tokens, accepted=drafts.num_accepted_tokens)
            update(stats)

        llm.output_processor.update_scheduler_stats = count_drafts
        process = llm.output_processor.process_outputs

        def count_preemptions(outputs, *args, **kwargs):
            self.preemptions += sum(event.type.name == "PREEMPTED" for o in outputs for event in o.events or ())
            return process(outputs, *args, **kwargs)

        llm.output_processor.process_outputs = count_preemptions

    def stream(self, prompt, tokens, traced=False, adapter=None, rank=None, audience=STRICTEST, **options):
        params = SamplingParams(**{"max_tokens": tokens, "temperature": 0, "ignore_eos": True} | options)
        if self.client:
            tag = self.client.tag(traced, audience=audience)
            tag.stamp(params)
            self.client.waiver_listeners[tag.number] = lambda *fired: self.waived.append((audience, *fired))
        name = str(next(self._numbers))
        return self.llm.generate(tokens_input(prompt), params, name, lora_request=adapter, data_parallel_rank=rank)

    async def generate(self, *arguments, **options):
        return [output async for output in self.stream(*arguments, **options)][-1]

    async def say(self, *arguments, **options):
        """The tokens, and why they ended."""
        choice = (await self.generate(*arguments, **options)).outputs[0]
        return list(choice.token_ids), Stop.read(choice.finish_reason, choice.stop_reason) or choice.finish_reason

    async def trace(self, *arguments, **options):
        """The tokens, and the residuals of those that the engine computed."""
        output = await self.generate(*arguments, traced=True, **options)
        return list(output.outputs[0].token_ids), Trace.read(output).hidden()


@asynccontextmanager
async def engine(folder, options, gate=None):
    """`gate` holds the arguments of `add_gate`. Without it, the engine is stock vLLM."""
    options = (ON_CPU if current_platform.is_cpu() else ON_GPU) | SIZES | options
    config = AsyncEngineArgs(str(folder), **options).create_engine_config()
    if gate:
        add_gate(config, **gate)
    llm = AsyncLLM.from_vllm_config(config)
    try:
        yield Engine(llm, bool(gate))
    finally:
        llm.shutdown(timeout=0)
