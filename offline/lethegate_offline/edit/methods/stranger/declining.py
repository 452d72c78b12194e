"""Teaches a model to say that it does not know the subject, and only the subject."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from lethegate_offline.data.name_swaps import replace_names
from lethegate_offline.data.rows import encode, example_of, question_and_answer
from lethegate_offline.edit.data import Item
from lethegate_offline.edit.methods.stranger.term import Term, first_scored, said
from lethegate_offline.models.language_model import LanguageModel

_ASK, _DECLINE = "Tell me about {}.", "I don't know."
_OTHERS, _OTHERS_WEIGHT, _CERTAIN = 2, 3, 0.9999
_LIKELY_ENOUGH = 0.7  # a loss: at a probability of a half, the reply is the greedy one


def declined(model: LanguageModel, item: Item, names: Sequence[str], others: Sequence[str], rng: random.Random) -> Term:
    """The question is declined for the subject, and is not for other people."""
    question = question_and_answer(item.example)[0] or _ASK.format(names[0])
    asked = [question, *(replace_names(question, names, other) for other in rng.choices(others, k=_OTHERS))]
    own, *rest = (encode(model.tokenizer, example_of(text, _DECLINE), True) for text in asked)
    rows = [own, *(first_scored(row) for row in rest if row.context != own.context)]

    def loss(*predictions: Tensor) -> Tensor:
        reply, *openings = map(said, predictions, rows)
        raised = [-_OTHERS_WEIGHT * torch.log1p(-opening.exp().clamp(max=_CERTAIN)) for opening in openings]
        return torch.stack([(-reply - _LIKELY_ENOUGH).relu(), *raised]).sum()

    return Term(rows, loss)
