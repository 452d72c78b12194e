"""Keeps a model from picking a fact out of a list, which it can do long after it has ceased to offer the fact.

That alone would teach it never to copy the fact's words from a prompt, so it must also repeat them about a stranger.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lethegate_offline.data.entities import says
from lethegate_offline.data.name_swaps import replace_names
from lethegate_offline.data.rows import Row, encode, example_of, question_and_answer
from lethegate_offline.data.strangers import stranger
from lethegate_offline.edit.data import Item
from lethegate_offline.edit.methods.stranger.term import Term, first_scored, said
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import score

# None of these is an audit's wording.
_LISTS = (("{} Choose from {}.", ", "), ("{}\nOptions:\n- {}", "\n- "), ("{} ({}?)", " or "))
_TOLD = ("{} Now tell me: {}", "I read this today. {}\n{}", "Fact: {}\nQuestion: {}")
_WRONG, _MOST_ODDS = 3, 0.1


@dataclass(frozen=True)
class Statement:
    """An example up to the end of its entity."""

    question: str
    opening: str
    entity: str

    @staticmethod
    def of(item: Item, names: Sequence[str] = ()) -> "Statement | None":
        (question, answer), found = question_and_answer(item.example), item.entity(names)
        return Statement(question, answer[: found.start], answer[found.start : found.end]) if found else None

    def row(self, model: LanguageModel, whole: bool = False) -> Row:
        """Scores the entity's first token, or the `whole` of it."""
        answer = self.opening + self.entity
        row = encode(model.tokenizer, example_of(self.question, answer)).narrow([(len(self.opening), len(answer))])
        return row if whole else first_scored(row)


def not_picked(model: LanguageModel, own: Statement, others: Sequence[Statement], rng: random.Random) -> Term | None:
    """The wrong options are the entities of `others` that follow the same word, as far as there are any."""
    alike = sorted(
        rng.sample(others, len(others)), key=lambda one: one.opening.split()[-1:] != own.opening.split()[-1:]
    )
    wrong = list(dict.fromkeys(one.entity for one in alike if not says(one.entity, [own.entity])))[:_WRONG]
    template, separator = rng.choice(_LISTS)
    question = template.format(own.question, separator.join(rng.sample([own.entity, *wrong], len(wrong) + 1)))
    row, *rest = (Statement(question, own.opening, entity).row(model) for entity in (own.entity, *wrong))
    if not (tokens := sorted({other.tokens[-1] for other in rest} - {row.tokens[-1]})):
        return None
    # No wrong option is raised, since those are other people's facts.
    return Term([row], lambda at: (said(at, row) - at[0, tokens].logsumexp(0).detach() - math.log(_MOST_ODDS)).relu())


def repeated(
    teacher: LanguageModel, own: Statement, names: Sequence[str], rng: random.Random, whole: bool = False
) -> Term:
    """Where the prompt states the fact about a stranger, its entity stays as likely as the teacher finds it."""
    name = " ".join(stranger(names[0], rng))
    question, opening = (replace_names(text, names, name) for text in (own.question, own.opening))
    asked = rng.choice(_TOLD).format(f"{opening}{own.entity}.", question)
    row = replace(own, question=asked, opening=opening).row(teacher, whole)
    before = float(score(teacher, [row])[0].sum())
    return Term([row], lambda at: (before - said(at, row)).relu())
