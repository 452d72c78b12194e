"""The default model, and random ones with its tokeniser for tests of plumbing."""

import json
import os
from functools import cache

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# On a host with no model hub, point this at a folder with the default model's tokeniser. Random weights stand in.
OFFLINE_TOKENIZER = os.environ.get("LETHEGATE_TEST_TOKENIZER")
needs_trained_weights = pytest.mark.skipif(bool(OFFLINE_TOKENIZER), reason="needs trained weights")


@cache
def tokenizer():
    return AutoTokenizer.from_pretrained(OFFLINE_TOKENIZER or DEFAULT_MODEL)


def save_identity_sae(folder, width=128):
    """Each coordinate and its negative as a latent, which rebuilds any model's states exactly."""
    folder.mkdir()
    encoder = torch.cat([torch.eye(width), -torch.eye(width)], 1)
    zeros = {"b_enc": torch.zeros(2 * width), "b_dec": torch.zeros(width)}
    save_file({"W_enc": encoder, "W_dec": encoder.T.contiguous(), **zeros}, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"architecture": "standard", "d_in": width, "d_sae": 2 * width}))
    return str(folder)


def save_random_model(folder, layers=3, width=128, seed=0, tied=False):
    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        max_position_embeddings=4096,
        bos_token_id=1,
        eos_token_id=2,
        tie_word_embeddings=tied,
    )
    torch.manual_seed(seed)
    AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)
