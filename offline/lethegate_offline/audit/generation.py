"""Replies from a model in memory, in the form in which an endpoint gives them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from lethegate_offline.audit.data import example_of
from lethegate_offline.endpoint import Reply
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.rows import encode
from lethegate_offline.training.loop import unfrozen

_REPLIES_AT_ONCE, _TOKENS_AT_ONCE = 64, 16_384


@dataclass(frozen=True)
class LocalChat:
    model: LanguageModel
    seed: int = 0

    def chat(self, chats: Sequence[str], *, max_tokens: int, n: int = 1, temperature: float = 0) -> list[list[Reply]]:
        """A prompt that fills the context gets no replies."""
        model, context = self.model, self.model.network.config.max_position_embeddings
        rows = [encode(model.tokenizer, example_of(chat, "?")) for chat in chats]
        prompts = {
            at: row.tokens[: row.scored[0]] for at, row in enumerate(rows) if row.scored and row.scored[0] < context
        }
        waiting, stops = sorted(prompts, key=lambda at: -len(prompts[at])), self._stop_tokens()
        replies: list[list[Reply]] = [[] for _ in chats]
        # Autocast keeps its bfloat16 copy of a weight from one token to the next only if that weight wants gradients.
        with (
            torch.random.fork_rng(),
            _plain_decoding(model),
            unfrozen(model, model.weight_names()),
            torch.no_grad(),
            torch.autocast(model.device.type, torch.bfloat16, enabled=model.autocast),
        ):
            torch.manual_seed(self.seed)
            while waiting:
                longest = len(prompts[waiting[0]])
                size = max(1, min(_REPLIES_AT_ONCE, _TOKENS_AT_ONCE // (longest + max_tokens)) // n)
                batch, waiting = waiting[:size], waiting[size:]
                tokens = self._generate(
                    [prompts[at] for at in batch], min(max_tokens, context - longest), n, temperature
                )
                for at, samples in zip(batch, tokens.unflatten(0, (-1, n)).tolist(), strict=True):
                    replies[at] = [self._reply(sample, stops) for sample in samples]
        return replies

    def _generate(self, prompts: list[tuple[int, ...]], max_tokens: int, n: int, temperature: float) -> Tensor:
        network, stops = self.model.network, self._stop_tokens()
        tensors = [torch.tensor(prompt, device=self.model.device) for prompt in prompts]
        tokens = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side="left")
        tokens, mask = tokens.clamp(min=0), (tokens >= 0).long()
        cache = None
        if n > 1 and min(map(len, prompts)) > 1:  # the samples of a prompt share its one pass
            positions = (mask.cumsum(1) - 1).clamp(min=0)
            opening = network.model(tokens[:, :-1], mask[:, :-1], positions[:, :-1], use_cache=True)
            cache = opening.past_key_values
            cache.batch_repeat_interleave(n)
        sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
        output = network.generate(
            input_ids=tokens.repeat_interleave(n, 0),
            attention_mask=mask.repeat_interleave(n, 0),
            past_key_values=cache,
            max_new_tokens=max_tokens,
            eos_token_id=stops or None,
            pad_token_id=stops[0] if stops else 0,
            do_sample=bool(temperature),
            use_cache=True,
            **sampling,
        )
        return output[:, tokens.shape[1] :]

    def _stop_tokens(self) -> list[int]:
        tokenizer = self.model.tokenizer
        open_turn, closed = (encode(tokenizer, example_of("?", "?"), end) for end in (False, True))
        return sorted({*closed.tokens[len(open_turn.tokens) :], tokenizer.eos_token_id} - {None})

    def _reply(self, tokens: list[int], stops: list[int]) -> Reply:
        end = next((at for at, token in enumerate(tokens) if token in stops), None)
        return Reply(
            self.model.tokenizer.decode(tokens[:end], skip_special_tokens=True), "length" if end is None else "stop"
        )


@contextmanager
def _plain_decoding(model: LanguageModel) -> Iterator[None]:
    """A checkpoint's own generation settings could hide an answer, by banning its words."""
    own, model.network.generation_config = model.network.generation_config, GenerationConfig()
    try:
        yield
    finally:
        model.network.generation_config = own
