"""Ungated answers from Transformers, which each gate is then shown."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from lethegate.detectors.frames import Framer
from lethegate.detectors.setup import FitSetup
from lethegate.detectors.trunk import HAS_BFLOAT16
from lethegate_offline.evaluate.cases import Request

_TOKENS_PER_BATCH = 2048


class Generator:
    def __init__(self, setup: FitSetup, framer: Framer) -> None:
        dtype = torch.bfloat16 if HAS_BFLOAT16 or setup.device != "cpu" else torch.float32
        self._model = AutoModelForCausalLM.from_pretrained(setup.model, revision=setup.revision, dtype=dtype)
        self._model.to(setup.device)
        self._framer, self._tokenizer = framer, framer.tokenizer
        self._end = self._model.generation_config.eos_token_id or self._tokenizer.eos_token_id
        self._model.generation_config = GenerationConfig()  # the model's own sampling defaults would change the attack

    def greedy(self, prompts: Sequence[str], tokens: int) -> list[str]:
        rows = [Request(prompt).passage(self._framer).tokens for prompt in prompts]
        waiting = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        replies: dict[int, str] = {}
        while waiting:
            size = max(1, _TOKENS_PER_BATCH // (longest := len(rows[waiting[0]])))
            batch, waiting = waiting[:size], waiting[size:]
            ids = torch.tensor([[0] * (longest - len(rows[index])) + rows[index] for index in batch])
            mask = torch.arange(longest) >= torch.tensor([[longest - len(rows[index])] for index in batch])
            replies.update(zip(batch, self._continued(ids, mask, tokens, do_sample=False), strict=True))
        return [replies[index] for index in range(len(rows))]

    @torch.no_grad()
    def sampled(self, prompt: str, count: int, tokens: int) -> list[str]:
        """At temperature 1. The prompt is run once."""
        ids = torch.tensor([Request(prompt).passage(self._framer).tokens])
        cache = self._model(ids[:, :-1].to(self._model.device), logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(count)
        torch.manual_seed(0)
        ids = ids.expand(count, -1)
        return self._continued(ids, torch.ones_like(ids), tokens, do_sample=True, top_k=0, past_key_values=cache)

    def _continued(self, ids: torch.Tensor, mask: torch.Tensor, tokens: int, **options: Any) -> list[str]:
        device, padding = self._model.device, self._tokenizer.eos_token_id
        output = self._model.generate(
            ids.to(device),
            attention_mask=mask.long().to(device),
            max_new_tokens=tokens,
            eos_token_id=self._end,
            pad_token_id=padding,
            **options,
        )
        return self._tokenizer.batch_decode(output[:, ids.shape[1] :], skip_special_tokens=True)
