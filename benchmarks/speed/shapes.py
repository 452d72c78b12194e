"""Model shapes, policies and traffic for the speed benchmark. Weights are random: only sizes matter."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lethegate.engine.placement import Rule
from lethegate.formats.fit import Head
from sae_gate.span import Columns, inverse_rms

COLUMNS_PER_HEAD = 64
# A latent passes this many standard deviations on 0.2% of tokens, like one of 32,768 in an SAE with an L0 of 64.
SPARSITY_SIGMAS = 2.88


def _shape(family: str, width: int, mlp: int, layers: int, heads: int, kv: int, vocabulary: int) -> dict[str, Any]:
    return {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": width < 2048,
        "dtype": "bfloat16",
        "eos_token_id": 2,
    }


SHAPES = {
    "qwen2.5-1.5b": _shape("Qwen2", 1536, 8960, 28, 12, 2, 151936),
    "llama-3-8b": _shape("Llama", 4096, 14336, 32, 32, 8, 128256),
    "smollm2-135m": _shape("Llama", 576, 1536, 30, 9, 3, 49152),
    "rehearsal": _shape("Llama", 128, 256, 3, 2, 2, 49152),
}


@dataclass(frozen=True)
class Traffic:
    requests: int
    own: int
    output: int
    shared: int = 0
    temperature: float = 0


GPU_TRAFFIC = {
    "batch 1": Traffic(1, 128, 256),
    "batch 32": Traffic(32, 128, 256),
    "batch 256": Traffic(256, 128, 256),
    "batch 32, sampled": Traffic(32, 128, 256, temperature=1),
    "batch 256, sampled": Traffic(256, 128, 256, temperature=1),
    "prefill-heavy": Traffic(32, 2048, 8),
    "shared prefix": Traffic(64, 256, 128, shared=2048),
}
CPU_TRAFFIC = {"batch 1": Traffic(1, 64, 64), "batch 8": Traffic(8, 64, 64)}


def synthetic_rules(hidden: Tensor, detectors: int) -> list[Rule]:
    """Each column is read by two heads, fires as rarely as an SAE latent does on `hidden`, and triggers nothing."""
    count = detectors * COLUMNS_PER_HEAD // 2
    weight = torch.randn(count, hidden.shape[1], generator=torch.Generator().manual_seed(0)).bfloat16()
    spread, centre = torch.std_mean(hidden * inverse_rms(hidden) @ weight.float().T, dim=0)
    columns = Columns(weight, -centre, SPARSITY_SIGMAS * spread, torch.ones(count, dtype=torch.bool))
    order = torch.randperm(count, generator=torch.Generator().manual_seed(1))
    none = torch.zeros(0)
    return [
        Rule(f"detector-{index}", Head(columns[own], own, torch.ones(len(own)), 0, none, none), 1e9, blocks=True)
        for index, own in enumerate(torch.cat([torch.arange(count), order]).split(COLUMNS_PER_HEAD))
    ]
