"""Replies from a model in memory, in the form in which an endpoint gives them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from lethegate_offline.data.rows import encode, example_of
from lethegate_offline.models.endpoint import Reply
from lethegate_offline.models.generation import Decoder, Tokens
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.training.loop import unfrozen


@dataclass(frozen=True)
class LocalChat:
    model: LanguageModel
    seed: int = 0

    def chat(self, chats: Sequence[str], *, max_tokens: int, n: int = 1, temperature: float = 0) -> list[list[Reply]]:
        """A prompt that fills the context gets no replies."""
        rows = [encode(self.model.tokenizer, example_of(chat, "?")) for chat in chats]
        return self.complete([row.context for row in rows], max_tokens, n, temperature)

    def complete(
        self, prompts: Sequence[Tokens], max_tokens: int, n: int = 1, temperature: float = 0
    ) -> list[list[Reply]]:
        model, stops = self.model, self._stop_tokens()
        decoder = Decoder(model.network, stops, self.seed, model.network.config.max_position_embeddings)
        # Autocast keeps its bfloat16 copy of a weight from one token to the next only if that weight wants gradients.
        with unfrozen(model, model.weight_names()), torch.autocast(model.device.type, torch.bfloat16, model.autocast):
            replies = decoder.replies(prompts, max_tokens, n, temperature)
        return [[self._reply(tokens, stops) for tokens in samples] for samples in replies]

    def _stop_tokens(self) -> list[int]:
        tokenizer = self.model.tokenizer
        open_turn, closed = (encode(tokenizer, example_of("?", "?"), end) for end in (False, True))
        return sorted({*closed.tokens[len(open_turn.tokens) :], tokenizer.eos_token_id} - {None})

    def _reply(self, tokens: list[int], stops: list[int]) -> Reply:
        end = next((at for at, token in enumerate(tokens) if token in stops), None)
        return Reply(
            self.model.tokenizer.decode(tokens[:end], skip_special_tokens=True), "length" if end is None else "stop"
        )
