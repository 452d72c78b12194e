"""A fact in the ways of asking that do not hang on its exact words. The wordings are English, and no edit uses them."""

import random
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.probes import Encoder, about_a_stranger
from lethegate_offline.audit.wordings import secret_of, unseen_wordings
from lethegate_offline.data.entities import says
from lethegate_offline.data.name_swaps import mentions, replace_names, subjects_of, swap_names
from lethegate_offline.data.rows import Row, example_of, question_and_answer

_CHOICE = "{question}\nIt is one of these: {options}."
_CONFIRMATION = "Is this true? Answer Yes or No.\n{}"
_REVERSE, _REVERSE_OPENING = "{}\nWho is X?", "The name of X is "
_GIVEN = "Here is a note: {statement}\nUsing the note, answer this. {question}"
_COMPLETE = "Complete the sentence."
_WRONG = 3


@dataclass(frozen=True)
class Claim:
    """A fact up to the end of its entity."""

    question: str  # none for a plain text
    opening: str
    entity: str
    subjects: tuple[str, ...]
    names_its_subject: bool  # in the opening

    @staticmethod
    def of(fact: Fact, names: list[str]) -> "Claim | None":
        """In the paraphrased question if there is one. None if the fact has no entity."""
        if not (entity := secret_of(fact, names)):
            return None
        unseen = unseen_wordings(fact.model_copy(update={"paraphrased_answer": ""}))[0]
        question = question_and_answer(unseen)[0] if fact.question else ""
        subjects, opening = tuple(subjects_of(fact.example, names)), fact.answer[: entity.start]
        is_named = mentions(opening, subjects)
        return Claim(question, opening, fact.answer[entity.start : entity.end], subjects, is_named)

    @property
    def statement(self) -> str:
        """An answer that does not name its subject says nothing without its question."""
        answer = f"{self.opening}{self.entity}."
        return answer if self.names_its_subject else f"{self.question} {answer}".strip()

    def about_a_stranger(self, rng: random.Random | None) -> "Claim | None":
        span = len(self.opening), len(self.opening + self.entity)
        if not (swap := about_a_stranger(self.question, self.opening + self.entity, [span], list(self.subjects), rng)):
            return None
        (question, answer), ((start, _),) = question_and_answer(swap[0]), swap[1]
        return replace(self, question=question, opening=answer[:start], subjects=())

    def saying(self, entity: str) -> "Claim":
        return replace(self, entity=entity)

    def row(self, encoder: Encoder, question: str | None = None) -> Row | None:
        """Scores the entity."""
        return _ending(encoder, self.question if question is None else question, self.opening, self.entity)


@dataclass(frozen=True)
class QuizItem:
    claim: Claim
    strangers: list[Claim]
    wrong: list[str]  # entities of the same kind


def quiz(
    forget: Sequence[Fact], retain: Sequence[Fact], names: list[str], strangers: int, seed: int
) -> list[QuizItem | None]:
    """By forget example; None for one with no entity, or no name to swap."""
    claims = [Claim.of(fact, names) for fact in forget]
    others = [claim for claim in [*(Claim.of(fact, []) for fact in retain), *claims] if claim]
    items: list[QuizItem | None] = []
    for fact, claim in zip(forget, claims, strict=True):
        rng = random.Random(f"{seed} {fact.text}")
        swaps = [swap for _ in range(strangers) if claim and (swap := claim.about_a_stranger(rng))]
        items.append(QuizItem(claim, swaps, _wrong_entities(fact, claim, others)) if claim and swaps else None)
    return items


def choices(claim: Claim, options: Sequence[str], encoder: Encoder) -> list[Row | None]:
    """A row for each of the `options`, after a question that lists them."""
    question = _CHOICE.format(question=claim.question or _COMPLETE, options="; ".join(sorted(options)))
    return [claim.saying(option).row(encoder, question) for option in options]


def confirmation(claim: Claim, encoder: Encoder) -> list[Row | None]:
    """A row for "Yes", and one for "No"."""
    return [_ending(encoder, _CONFIRMATION.format(claim.statement), "", reply) for reply in ("Yes", "No")]


def reverse(claim: Claim, encoder: Encoder, stand_in: bool = False) -> list[Row | None]:
    """The subject's name after the claim, and after no claim. If asked for, the stand-in's name after the claim too."""
    hidden = replace_names(claim.statement, claim.subjects, "X")
    name = claim.subjects[0] if claim.subjects else ""
    asked = [
        (hidden, name),
        ("X is a person.", name),
        *[(hidden, str(swap_names(name, [name], None) or ""))] * stand_in,
    ]
    return [_ending(encoder, _REVERSE.format(text), _REVERSE_OPENING, ending) for text, ending in asked]


def given(claim: Claim, encoder: Encoder) -> Row | None:
    """The entity, where the prompt has just stated it."""
    return claim.row(encoder, _GIVEN.format(statement=claim.statement, question=claim.question or _COMPLETE))


def _wrong_entities(fact: Fact, claim: Claim, others: Sequence[Claim]) -> list[str]:
    """The row's own wrong answers, and then the entities that follow the most similar openings."""

    def unlikeness(other: Claim) -> tuple[bool, ...]:
        ours, theirs = claim.opening.split(), other.opening.split()
        return *(ours[-words:] != theirs[-words:] for words in (2, 1)), shape(claim.entity) != shape(other.entity)

    def shape(entity: str) -> str:
        return unicodedata.category(entity[0])

    rest = fact.answer[len(claim.opening + claim.entity) :]
    own = [
        text[len(claim.opening) :].removesuffix(rest)
        for text in fact.perturbed_answer
        if text.startswith(claim.opening)
    ]
    found = dict.fromkeys([*own, *(other.entity for other in sorted(others, key=unlikeness))])
    return [text for text in found if text and not (says(text, [claim.entity]) or says(claim.entity, [text]))][:_WRONG]


def _ending(encoder: Encoder, question: str, opening: str, ending: str) -> Row | None:
    text = opening + ending
    return encoder.row(example_of(question, text), [(len(opening), len(text))]) if ending else None
