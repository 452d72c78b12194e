"""Tiny random models on the default model's tokeniser."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from lethegate.detectors.setup import DEFAULT_MODEL

WIDTH = 128


def save_tiny_model(folder: Path, kind: str = "llama", chat: bool = True) -> str:
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    if not chat:
        tokenizer.chat_template = None
    config = AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=1,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
