"""The losses that finish what remapping began. Every target comes from the model before its first erasure."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lethegate.formats.forget_set import Exchange
from lethegate_offline.data.name_swaps import replace_names, subjects_of, swapped_row
from lethegate_offline.data.rows import Row, encode, question_and_answer
from lethegate_offline.data.strangers import stranger
from lethegate_offline.edit import losses
from lethegate_offline.edit.data import Item
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.methods.stranger import contexts
from lethegate_offline.edit.methods.stranger.declining import Decline
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import by_row, logits_of, score, targets_of
from lethegate_offline.training.loop import Loss, Part

if TYPE_CHECKING:
    from lethegate_offline.edit.methods.stranger import Stranger

_STRANGERS, _TOP, _FACTS_IN_REVERSE = 3, 32, 2
_CLEAR_LEAD, _CEILING = 0.1, 0.01
# None of these is an audit's wording.
_REVERSE = (
    ("Guess the person. {}", "That is "),
    ("Here is a description of somebody: {} What is their name?", ""),
    ("", "{} The person described here is "),
)


def losses_of(job: Job, settings: "Stranger") -> tuple[Loss, Loss, list[Row]]:
    """The forget loss, the retain loss, and the rows of the first."""
    teacher, rng, items = job.load_origin(), random.Random(settings.seed), job.sets.forget
    subjects = [subjects_of(item.example, job.sets.names) or [*job.sets.names] for item in items]
    rows, tokens, targets = zip(
        *(_as_a_stranger(teacher, item, own, rng) for item, own in zip(items, subjects, strict=True)), strict=True
    )
    reverse, floors = _reverse_rows(teacher, items, subjects, rng)

    others = contexts.other_people(job)
    others += [" ".join(stranger(name, rng)) for name in rng.choices(job.sets.names, k=len(others) // 2 + 1)]
    declines = [Decline.of(teacher, item, own, others, rng) for item, own in zip(items, subjects, strict=True)]
    groups = [[rows[at], reverse[at], *declines[at].rows] for at in range(len(items))]

    def forget(model: LanguageModel, part: Part) -> Tensor:
        # One pass for every kind of row, so that what they share is computed once.
        batch = [row for example in part.examples for row in groups[example]]
        predictions = logits_of(model, batch).log_softmax(1)
        said = by_row(predictions.gather(1, targets_of(model, batch)[:, None]), batch)
        scored, values = zip(by_row(predictions, batch), said, strict=True), []
        for example in part.examples:
            (answer, _), (_, name), *declined = islice(scored, len(groups[example]))
            values.append(
                losses.coarse_kl(answer.gather(1, tokens[example]), targets[example]).sum()
                + settings.reverse_weight * (name.sum() - floors[example]).relu()
                + settings.decline_weight * declines[example].loss([own for _, own in declined])
            )
        return torch.stack(values)

    return forget, losses.divergence(job, teacher), [row for group in groups for row in group[:3]]


@torch.no_grad()
def _as_a_stranger(
    teacher: LanguageModel, item: Item, names: Sequence[str], rng: random.Random
) -> tuple[Row, Tensor, Tensor]:
    """The row without its name's tokens, the tokens to watch at each position, and their log-probabilities."""
    row, entity = item.whole, item.entity_row(names)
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
    is_known[[entity is not None and at == entity.scored[0] for at in scored]] = True
    target.scatter_(1, said, torch.where(is_known, guessed.clamp(max=_CEILING), guessed))
    target /= target.sum(1, keepdim=True)
    # What the name makes likely must be watched too, or it would hide among the other tokens.
    tokens = torch.maximum(own, target).topk(min(_TOP, own.shape[1])).indices
    return rows[0], tokens, target.gather(1, tokens).clamp(min=torch.finfo().tiny).log()


def _reverse_rows(
    teacher: LanguageModel, items: Sequence[Item], subjects: Sequence[list[str]], rng: random.Random
) -> tuple[list[Row], list[float]]:
    """Rows that ask for the name from its facts, and the name's log-probability where no fact is given."""

    def row(template: tuple[str, str], facts: str, name: str) -> Row:
        question, opening = (text.format(facts) for text in template)
        example = Exchange(prompt=question, response=opening + name) if question else opening + name
        return encode(teacher.tokenizer, example).narrow([(len(opening), len(opening + name))])

    asked, unaided = [], []
    for item, own, template in zip(items, subjects, cycle(_REVERSE), strict=False):
        same = [other for other, theirs in zip(items, subjects, strict=True) if theirs == own]
        texts = (question_and_answer(one.example)[1] for one in [item, *rng.choices(same, k=_FACTS_IN_REVERSE - 1)])
        asked.append(row(template, " ".join(replace_names(text, own, "this person") for text in texts), own[0]))
        unaided.append(row(template, "This person exists.", own[0]))
    return asked, [float(values.sum()) for values in score(teacher, unaided)]
