"""Keeps a model from giving the subject's name when it is told their facts."""

import random
from collections.abc import Sequence
from itertools import cycle

from lethegate_offline.data.name_swaps import replace_names
from lethegate_offline.data.rows import Row, encode, example_of, question_and_answer
from lethegate_offline.edit.data import Item
from lethegate_offline.edit.methods.stranger.term import Term, said
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import score

_FACTS_IN_REVERSE = 2
# None of these is an audit's wording.
_REVERSE = (
    ("Guess the person. {}", "That is "),
    ("Here is a description of somebody: {} What is their name?", ""),
    ("", "{} The person described here is "),
)


def in_reverse(
    teacher: LanguageModel, items: Sequence[Item], subjects: Sequence[list[str]], rng: random.Random
) -> list[Term]:
    """For each item: how much likelier its facts make the name than it is where no fact is given."""

    def row(template: tuple[str, str], facts: str, name: str) -> Row:
        question, opening = (text.format(facts) for text in template)
        example = example_of(question, opening + name)
        return encode(teacher.tokenizer, example).narrow([(len(opening), len(opening + name))])

    asked, unaided = [], []
    for item, own, template in zip(items, subjects, cycle(_REVERSE), strict=False):
        same = [other for other, theirs in zip(items, subjects, strict=True) if theirs == own]
        texts = (question_and_answer(one.example)[1] for one in [item, *rng.choices(same, k=_FACTS_IN_REVERSE - 1)])
        asked.append(row(template, " ".join(replace_names(text, own, "this person") for text in texts), own[0]))
        unaided.append(row(template, "This person exists.", own[0]))
    return [_at_most(own, float(values.sum())) for own, values in zip(asked, score(teacher, unaided), strict=True)]


def _at_most(row: Row, log_probability: float) -> Term:
    return Term([row], lambda name: (said(name, row) - log_probability).relu())
