"""Has a model go on with an answer as it would for a stranger."""

import random
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lethegate_offline.data.entities import new_words
from lethegate_offline.data.name_swaps import swapped_row
from lethegate_offline.data.rows import Row, question_and_answer
from lethegate_offline.edit import losses
from lethegate_offline.edit.data import Item
from lethegate_offline.edit.methods.stranger.term import Term
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import by_row, logits_of, targets_of

_STRANGERS, _TOP = 3, 32
_CLEAR_LEAD, _CEILING = 0.1, 0.01
_EXCESS_WEIGHT = 0.6


@torch.no_grad()
def as_a_stranger(
    teacher: LanguageModel, item: Item, names: Sequence[str], rng: random.Random, ancestor: LanguageModel | None = None
) -> Term:
    """The divergence from the strangers' mean prediction, at the tokens of the answer that are not the name's.

    Where fine-tuning taught a word of the fact, it is the divergence from the `ancestor`'s prediction.
    """
    row, facts = item.whole, _fact_rows(item, names)
    starts = {own.scored[0] for own in facts}
    swaps = [swap for _ in range(_STRANGERS) if (swap := swapped_row(teacher.tokenizer, row, names, rng))] or [row]
    # A reply's first token is left out too: that is where the model is to decline.
    later = row.scored[bool(question_and_answer(item.example)[0]) :]
    scored = tuple(at for at in later if all(swap.tokens[at] == row.tokens[at] for swap in swaps)) or row.scored
    rows = [replace(own, scored=scored) for own in (row, *swaps)]
    own, *others = by_row(logits_of(teacher, rows).softmax(1), rows)
    target = torch.stack(others).mean(0)
    # A model that memorised few people tells their facts about strangers too, so those get a ceiling.
    said = targets_of(teacher, rows[:1])[:, None]
    guessed = target.gather(1, said)
    is_known = own.gather(1, said) - guessed > _CLEAR_LEAD
    is_known[[at in starts for at in scored]] = True
    target.scatter_(1, said, torch.where(is_known, guessed.clamp(max=_CEILING), guessed))
    target /= target.sum(1, keepdim=True)
    # The ancestor reads the strangers' names too, or it would teach what pretraining told it of the subject.
    first = torch.stack(by_row(logits_of(ancestor, rows[1:]).softmax(1), rows[1:])).mean(0) if ancestor else target
    in_a_fact = said.new_tensor([any(at in own.scored for own in facts) for at in scored]).bool()[:, None]
    is_taught = in_a_fact & (first.gather(1, said) < target.gather(1, said))
    target = torch.where(is_taught, first, target)
    most = target.gather(1, said).clamp(min=torch.finfo().tiny).log()
    # What the name makes likely must be watched too, or it would hide among the other tokens.
    tokens = torch.maximum(own, target).topk(min(_TOP, own.shape[1])).indices
    wanted = target.gather(1, tokens).clamp(min=torch.finfo().tiny).log()

    def loss(answer: Tensor) -> Tensor:
        divergence = losses.coarse_kl(answer.gather(1, tokens), wanted).sum()
        if not is_taught.any():
            return divergence
        # A divergence cannot tell a probability of a hundredth from a millionth, and UDS can.
        excess = (losses.against_runners_up(answer, said[:, 0])[:, None] - most).relu()
        return divergence + _EXCESS_WEIGHT * excess[is_taught].sum()

    return Term(rows[:1], loss)


def _fact_rows(item: Item, names: Sequence[str]) -> list[Row]:
    """They score the answer's entity, and each word of its names and numbers."""
    question, answer = question_and_answer(item.example)
    named = [word for word in new_words(" ".join([question, *names]), answer) if word.is_name_or_number]
    rows = [item.entity_row(names), *(item.whole.narrow([(word.start, word.end)]) for word in named)]
    return [row for row in rows if row and row.scored]
