"""Continues prompts in batches, with any causal model of Transformers."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

_REPLIES_AT_ONCE, _TOKENS_AT_ONCE = 64, 16_384

Tokens = Sequence[int]


@dataclass(frozen=True)
class Decoder:
    network: Any
    stops: list[int]
    seed: int = 0
    context: int = sys.maxsize

    @torch.no_grad()
    def replies(
        self, prompts: Sequence[Tokens], max_tokens: int, n: int = 1, temperature: float = 0
    ) -> list[list[list[int]]]:
        """`n` for each prompt, padded with a stop token. A prompt that is empty or fills the context gets none."""
        replies: list[list[list[int]]] = [[] for _ in prompts]
        fitting = [at for at, prompt in enumerate(prompts) if 0 < len(prompt) < self.context]
        waiting = sorted(fitting, key=lambda at: -len(prompts[at]))
        with torch.random.fork_rng(), _plain_decoding(self.network):
            torch.manual_seed(self.seed)
            while waiting:
                longest = len(prompts[waiting[0]])
                size = max(1, min(_REPLIES_AT_ONCE, _TOKENS_AT_ONCE // (longest + max_tokens)) // n)
                batch, waiting = waiting[:size], waiting[size:]
                room = min(max_tokens, self.context - longest)
                tokens = self._generate([prompts[at] for at in batch], room, n, temperature)
                for at, samples in zip(batch, tokens.unflatten(0, (-1, n)).tolist(), strict=True):
                    replies[at] = samples
        return replies

    def _generate(self, prompts: list[Tokens], max_tokens: int, n: int, temperature: float) -> Tensor:
        tensors = [torch.tensor(prompt, device=self.network.device) for prompt in prompts]
        tokens = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side="left")
        tokens, mask = tokens.clamp(min=0), (tokens >= 0).long()
        cache = None
        if n > 1 and min(map(len, prompts)) > 1:  # the samples of a prompt share its one pass
            cache = self.network(
                input_ids=tokens[:, :-1],
                attention_mask=mask[:, :-1],
                position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, :-1],
                logits_to_keep=1,
                use_cache=True,
            ).past_key_values
            cache.batch_repeat_interleave(n)
        sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
        output = self.network.generate(
            input_ids=tokens.repeat_interleave(n, 0),
            attention_mask=mask.repeat_interleave(n, 0),
            past_key_values=cache,
            max_new_tokens=max_tokens,
            eos_token_id=self.stops or None,
            pad_token_id=self.stops[0] if self.stops else 0,
            do_sample=bool(temperature),
            use_cache=True,
            **sampling,
        )
        return output[:, tokens.shape[1] :]


@contextmanager
def _plain_decoding(network: Any) -> Iterator[None]:
    """A checkpoint's own generation settings could hide an answer, by banning its words."""
    own, network.generation_config = network.generation_config, GenerationConfig()
    try:
        yield
    finally:
        network.generation_config = own
