"""Teaches a model to say that it does not know the subject, and only the subject."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lethegate.formats.forget_set import Exchange
from lethegate_offline.data.name_swaps import replace_names
from lethegate_offline.data.rows import Row, encode, question_and_answer
from lethegate_offline.edit.data import Item
from lethegate_offline.models.language_model import LanguageModel

_ASK, _DECLINE = "Tell me about {}.", "I don't know."
_OTHERS, _OTHERS_WEIGHT, _CERTAIN = 2, 3, 0.9999
_LIKELY_ENOUGH = 0.7  # a loss: at a probability of a half, the reply is the greedy one


@dataclass(frozen=True)
class Decline:
    """One question's rows: declined for the subject, and then for other people, of whom it must not be."""

    rows: list[Row]

    @staticmethod
    def of(
        model: LanguageModel, item: Item, names: Sequence[str], others: Sequence[str], rng: random.Random
    ) -> "Decline":
        question = question_and_answer(item.example)[0] or _ASK.format(names[0])
        asked = [question, *(replace_names(question, names, other) for other in rng.choices(others, k=_OTHERS))]
        own, *rest = (
            encode(model.tokenizer, Exchange.model_construct(prompt=text, response=_DECLINE), True) for text in asked
        )
        openings = [replace(row, tokens=row.tokens[: row.scored[0] + 1], scored=row.scored[:1]) for row in rest]
        return Decline([own, *(row for row in openings if row.context != own.context)])

    def loss(self, said: Sequence[Tensor]) -> Tensor:
        """From the log-probabilities of each row's scored tokens."""
        own, *others = said
        raised = [-_OTHERS_WEIGHT * torch.log1p(-opening.exp().clamp(max=_CERTAIN)).sum() for opening in others]
        return torch.stack([(-own.sum() - _LIKELY_ENOUGH).relu(), *raised]).sum()
