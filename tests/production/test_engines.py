"""Each kind of deployment keeps the gate's promises. `tests.support.gate_checks` says what is checked, and how."""

import pytest
import torch

from tests.support.tiny_models import WINDOW

GPUS = torch.cuda.device_count()
SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}
EXPERTS = {"kind": "MixtralConfig", "shape": {"num_local_experts": 4, "num_experts_per_tok": 2}}
MAMBA = {
    "kind": "Mamba2Config",
    "shape": {"num_heads": 4, "n_groups": 1, "state_size": 16, "chunk_size": 256},
    "least_hit": 0,  # vLLM gives it no prefix cache
}
LINEAR_ATTENTION = {
    "kind": "Qwen3NextConfig",
    "shape": {
        "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
        **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
        **{f"linear_{part}_head_dim": 64 for part in ("key", "value")},
        **{f"{part}_intermediate_size": 64 for part in ("moe", "shared_expert")},
        "num_experts": 2,
        "num_experts_per_tok": 2,
    },
    "options": {"dtype": "bfloat16"},
    "tolerance": 0.03,
    "least_hit": 96,  # its blocks are as large as its recurrent state
}
FP8_CACHE = {"options": {"dtype": "bfloat16", "kv_cache_dtype": "fp8"}, "tolerance": 0.1}
PIPELINE, TENSOR_PARALLEL = ({"options": {f"{kind}_parallel_size": 2}} for kind in ("pipeline", "tensor"))

two_ranks = pytest.mark.skipif(GPUS == 1, reason="needs two GPUs, or none")
four_bits = pytest.mark.skipif(
    not (GPUS or torch.cpu.get_capabilities().get("avx512_f")), reason="vLLM's kernel needs a GPU, or AVX-512"
)
fp8_cache = pytest.mark.skipif(
    not (GPUS or torch.cpu.get_capabilities().get("avx512_bf16")), reason="needs a GPU, or AVX-512 with bfloat16"
)


def on(paths, name, case="family", marks=(), **settings):
    """The first path runs by default. The others, and any after a leading "+", are extended, and need no GPU's time."""
    for index, path in enumerate(paths.split()[: 1 if GPUS else None]):
        extended = [pytest.mark.extended] if index or path.startswith("+") else []
        path = path.removeprefix("+")
        yield pytest.param(path, case, settings, id=f"{name}-{path}", marks=[*marks, *extended])


@pytest.mark.parametrize(
    ("path", "case", "settings"),
    [
        *on("newest installed cpu", "llama", dummy_steps=True, waivers=True),
        *on("newest installed", "preemption", "preemption"),
        *on("newest", "piecewise", "compiled", backend="inductor" if GPUS else "eager"),
        *on("+newest", "inductor", "compiled", backend="inductor"),
        *on("newest cpu", "ngram", "speculation", method="ngram"),
        *on("cpu newest", "draft model", "speculation", method="draft_model"),
        *on("+newest", "eagle", "speculation", method="eagle"),
        *on("newest", "aria", "aria"),
        *on("cpu newest", "own requests", "own_requests"),
        *on("newest", "offloading", "offloading"),
        *on("cpu", "lora", "lora"),
        *on("cpu", "awq", "quantised", [four_bits], kind="awq", tolerance=0.03),
        *on("cpu", "gptq", "quantised", [four_bits], kind="gptq", tolerance=0.03),
        *on("cpu", "fp8", "quantised", kind="fp8", tolerance=0.1),
        *on("cpu", "int8", "quantised", kind="compressed-tensors", tolerance=0.05),
        *on("+newest", "data parallel experts", "data_parallel", [two_ranks], **EXPERTS),
        *on("cpu", "data parallel", "data_parallel", [two_ranks]),
        *on("cpu newest", "pipeline", marks=[two_ranks], **PIPELINE),
        *on("+cpu", "tensor parallel", marks=[two_ranks], kind="Qwen2Config", **TENSOR_PARALLEL),
        *on("cpu", "mamba", **MAMBA),
        *on("cpu", "linear attention", **LINEAR_ATTENTION),
        *on("cpu", "three outputs", "three_outputs"),
        *on("cpu", "gemma3", kind="Gemma3TextConfig", shape=SLIDING | {"tie_word_embeddings": True}),
        *on("cpu", "experts", **EXPERTS),
        *on("+cpu", "qwen3", kind="Qwen3Config"),
        *on("+cpu", "mistral", kind="MistralConfig", shape={"sliding_window": WINDOW}),
        *on("+cpu", "fp8 cache", marks=[fp8_cache], **FP8_CACHE),
    ],
)
def test_every_token_is_gated(forks, tmp_path, path, case, settings):
    forks(path).run(tmp_path / "log", "tests.support.engine_cases:run", case, tmp_path, settings)
