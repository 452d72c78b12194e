"""Each kind of deployment, as a tiny engine put through the gate's checks. These run inside a fork."""

import asyncio
import os
from itertools import count

import torch
from vllm import ModelRegistry
from vllm.compilation.counter import compilation_counter
from vllm.config import KVTransferConfig
from vllm.lora.request import LoRARequest

from tests.support import gate_checks as checks
from tests.support import tiny_models
from tests.support.engines import engine
from tests.support.gate_checks import GATE, Reference
from tests.support.quantised_models import quantise

EXACT = 0.03 if torch.cuda.device_count() else 1e-5


def run(case, folder, settings):
    asyncio.run(globals()[case](folder, **settings))


async def every_promise(
    folder, model, options, tolerance=EXACT, least_hit=128, dummy_steps=False, swaps=True, waivers=False
):
    reference = Reference(model, tolerance)
    # With these options stock vLLM skips a warm-up that its pipeline needs on a CPU.
    async with engine(folder, options | {"pipeline_parallel_size": 1}) as stock:
        expected = await checks.answers(stock)
    async with engine(folder, options, GATE) as gated:
        found = await checks.answers(gated)
        assert found == expected, (found, expected)
        await checks.residuals_match(gated, reference)
        await checks.fitting_reads_the_same_residuals(gated, reference)
        await checks.scores_match(gated, reference)
        await checks.output_is_scored_before_it_leaves(gated, reference, dummy_steps)
        await checks.a_cache_hit_hides_nothing(gated, reference, least_hit=least_hit)
        if waivers:
            await checks.a_waiver_stays_with_its_caller(gated, reference)
        if swaps:
            await checks.a_swap_leaves_nothing_of_the_old_weights(gated, reference, folder / "swapped")
    return gated


async def family(folder, kind="LlamaConfig", shape=None, options=None, **settings):
    await every_promise(folder, tiny_models.random_model(folder, kind, **shape or {}), options or {}, **settings)


async def preemption(folder):
    reference = Reference(tiny_models.random_model(folder), EXACT)
    options = {"max_model_len": 96, "block_size": 32, "num_gpu_blocks_override": 7, "enable_prefix_caching": False}
    async with engine(folder, options, GATE) as gated:
        await checks.preemption_changes_no_verdict(gated, reference)


async def speculation(folder, method, options=None):
    model = tiny_models.random_model(folder)
    if method != "draft_model":
        tiny_models.reciting(model, folder, checks.CYCLE)
    drafter = {
        "eagle": lambda: {"model": tiny_models.eagle_for(model, folder / "draft")},
        "ngram": lambda: {"prompt_lookup_min": 1, "prompt_lookup_max": 2},
        "draft_model": lambda: {"model": tiny_models.draft_of(model, folder / "draft")},
    }[method]()
    config = {"method": method, "num_speculative_tokens": 3} | drafter
    gated = await every_promise(
        folder, model, {"speculative_config": config} | (options or {}), waivers=method == "draft_model"
    )
    assert 0 < gated.drafts["accepted"] < gated.drafts["drafted"], gated.drafts


async def quantised(folder, kind, tolerance):
    model = tiny_models.random_model(folder)
    quantise(model, folder, kind)
    await every_promise(folder, model, {"dtype": "bfloat16"}, tolerance, swaps=False)


async def three_outputs(folder):
    from tests.support.three_outputs import ThreeOutputs

    ModelRegistry.register_model("ThreeOutputs", ThreeOutputs)
    model = tiny_models.random_model(folder)
    tiny_models.edit_checkpoint(folder, architectures=["ThreeOutputs"])
    await every_promise(folder, model, {})


async def lora(folder):
    from peft import LoraConfig, get_peft_model

    plain = Reference(tiny_models.random_model(folder), EXACT)
    config = LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj", "down_proj"], init_lora_weights=False)
    model = get_peft_model(tiny_models.random_model(folder), config)
    model.save_pretrained(folder / "adapter")
    adapted, adapter = Reference(model, plain.tolerance), LoRARequest("adapter", 1, str(folder / "adapter"))
    async with engine(folder, {"enable_lora": True}, GATE) as gated:
        await checks.residuals_match(gated, plain)
        await checks.residuals_match(gated, adapted, adapter=adapter)
        assert not torch.allclose(plain.hidden(checks.SHORT), adapted.hidden(checks.SHORT), atol=0.05)
        await checks.output_is_scored_before_it_leaves(gated, adapted, adapter=adapter)
        await checks.a_cache_hit_hides_nothing(gated, adapted, adapter=adapter)
        await checks.clean_text_is_scored_again(gated, under={}, then={"adapter": adapter})
        await checks.a_swap_leaves_nothing_of_the_old_weights(gated, plain, folder / "swapped")


async def data_parallel(folder, kind="LlamaConfig", shape=None):
    reference = Reference(tiny_models.random_model(folder, kind, **shape or {}), EXACT)
    async with engine(folder, {"data_parallel_size": 2}, GATE) as gated:
        await checks.fitting_reads_the_same_residuals(gated, reference)
        for rank in range(2):
            await checks.scores_match(gated, reference, rank=rank)
        await checks.output_is_scored_before_it_leaves(gated, reference)
        await checks.a_cache_hit_hides_nothing(gated, reference, rank=1)
        await checks.a_swap_leaves_nothing_of_the_old_weights(gated, reference, folder / "swapped", rank=1)


async def offloading(folder):
    reference = Reference(tiny_models.random_model(folder), EXACT)
    options = {"kv_offloading_size": 1 / 32}
    if not torch.cuda.device_count():
        copier = {"spec_name": "HostSpec", "spec_module_path": "tests.support.host_offloading"}
        options["kv_transfer_config"] = KVTransferConfig(kv_connector_extra_config=copier)
    async with engine(
        folder, options | {"max_model_len": 255, "block_size": 32, "num_gpu_blocks_override": 9}, GATE
    ) as gated:
        unrelated = ([token] * 254 for token in count(20))

        def evict():
            return gated.client.activations([next(unrelated)])

        await checks.a_cache_hit_hides_nothing(gated, reference, evict)
        await checks.a_swap_leaves_nothing_of_the_old_weights(gated, reference, folder / "swapped", evict)


async def own_requests(folder):
    """A fit reads far more than the cache holds, and callers lose nothing by it."""
    tiny_models.random_model(folder)
    options = {"max_model_len": 255, "block_size": 32, "num_gpu_blocks_override": 9}
    async with engine(folder, options | {"worker_extension_cls": f"{__name__}.CountsLastLayer"}, GATE) as gated:
        await gated.say(checks.LONG[:100], 1)
        await gated.llm.collective_rpc("count_last_layer")
        for token in range(20, 30):
            await gated.client.activations([[token] * 100])
        assert torch.cuda.device_count() or await gated.llm.collective_rpc("last_layer_runs") == [0]
        assert (await gated.generate(checks.LONG[:100], 1)).num_cached_tokens == 64
        assert (await gated.generate([29] * 100, 1)).num_cached_tokens == 0
        assert torch.cuda.device_count() or await gated.llm.collective_rpc("last_layer_runs") != [0]


async def aria(folder):
    reference = Reference(tiny_models.random_model(folder), EXACT)
    async with engine(folder, {"enable_prefix_caching": False}, GATE | {"gate": "aria"}) as gated:
        await checks.whole_prefix_scores_match(gated, reference)


class CountsLastLayer:
    def count_last_layer(self):
        self.runs = []
        self.model_runner.get_model().model.layers[-1].register_forward_hook(lambda *_: self.runs.append(1))

    def last_layer_runs(self):
        return len(self.runs)


class CountsGraphs:
    def piecewise_graphs(self):
        return compilation_counter.num_piecewise_capturable_graphs_seen


async def compiled(folder, backend):
    torch._dynamo.config.disable = False
    os.environ |= {"TORCH_COMPILE_DISABLE": "0", "VLLM_DISABLE_COMPILE_CACHE": "1"}
    reference = Reference(tiny_models.random_model(folder), EXACT)
    options = {"enforce_eager": False, "worker_extension_cls": f"{__name__}.CountsGraphs"}
    fusions = {} if torch.cuda.device_count() else {"fuse_norm_quant": False, "fuse_act_quant": False}  # CUDA's
    options["compilation_config"] = {"mode": 3, "backend": backend, "pass_config": fusions, "compile_sizes": []}
    async with engine(folder, options, GATE) as gated:
        await checks.residuals_match(gated, reference)
        assert await gated.llm.collective_rpc("piecewise_graphs") == [5], "one graph around each of four attentions"
        await checks.fitting_reads_the_same_residuals(gated, reference)
        await checks.output_is_scored_before_it_leaves(gated, reference, dummy_steps=True)
