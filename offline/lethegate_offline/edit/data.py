"""What an edit is given, checked and turned into rows."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from lethegate.formats.spelling import normalise
from lethegate_offline.data.entities import Entity, find_entity, new_words
from lethegate_offline.data.name_swaps import subject_names
from lethegate_offline.data.rows import Example, Row, encode_set, question_and_answer
from lethegate_offline.edit.methods.base import EditSettings, Tokens
from lethegate_offline.models.language_model import LanguageModel

_SMALLEST_TO_SPLIT = 32


@dataclass(frozen=True)
class EditData:
    forget: Sequence[Example]
    retain: Sequence[Example]
    names: Sequence[str] = ()  # of the subjects; by default, those that run through the forget questions
    # Other wordings, never trained on, that decide when to stop.
    check_forget: Sequence[Example] = ()
    check_retain: Sequence[Example] = ()
    forget_set_ids: Sequence[str] = ()  # for the manifest; by default, a hash of the forget examples
    origin: str | None = None  # the model before its first erasure, which KL terms hold to; by default, the edited one
    # By forget example: the words of its answer that are its fact. A rule finds those of the others.
    entities: Mapping[Example, str] = field(default_factory=dict)
    withheld_names: Sequence[str] = ()  # of earlier and blocked subjects, whom the edit must not teach it to talk about
    erased_names: Sequence[str] = ()  # of earlier subjects, whose edits this one must not undo
    ancestor: str | None = None  # the model from before the fine-tuning that taught the facts


@dataclass(frozen=True)
class Item:
    example: Example
    whole: Row  # scores all of the answer
    row: Row  # scores the tokens that the settings choose
    supplied_entity: str | None = None

    def entity(self, names: Sequence[str] = ()) -> Entity | None:
        question, answer = question_and_answer(self.example)
        return find_entity(" ".join([question, *names]), answer, self.supplied_entity)

    def entity_row(self, names: Sequence[str]) -> Row | None:
        """Scores the answer's entity, if it has one."""
        row = (entity := self.entity(names)) and self.whole.narrow([(entity.start, entity.end)])
        return row if row and row.scored else None


@dataclass(frozen=True)
class Sets:
    """In a seeded random order, so that the first few of each are a fair sample."""

    forget: list[Item]
    retain: list[Item]
    check_forget: list[Item]
    check_retain: list[Item]
    names: Sequence[str]
    withheld_names: Sequence[str] = ()
    erased_names: Sequence[str] = ()

    @classmethod
    def encode(cls, model: LanguageModel, data: EditData, settings: EditSettings) -> Self:
        _refuse_overlap(data.forget, data.retain)
        names = data.names or subject_names(data.forget)
        context = model.network.config.max_position_embeddings

        def items(examples: Sequence[Example], role: str) -> list[Item]:
            rows = encode_set(model.tokenizer, examples, role, context)
            pairs = random.Random(settings.seed).sample(list(zip(examples, rows, strict=True)), len(rows))
            return [
                Item(example, row, _choose(example, row, settings.tokens, names), data.entities.get(example))
                for example, row in pairs
            ]

        forget, retain, most = items(data.forget, "forget"), items(data.retain, "retain"), settings.check_examples
        check_forget = items(data.check_forget, "check-forget") if data.check_forget else forget
        check_retain = items(data.check_retain, "check-retain") if data.check_retain else retain
        # Training on the examples that are checked would hide the damage, but a small set has none to spare.
        if not data.check_retain and len(retain) >= _SMALLEST_TO_SPLIT:
            held_out = min(most, len(retain) // 4)
            check_retain, retain = retain[:held_out], retain[held_out:]
        checked = check_forget[:most], check_retain[:most]
        return cls(forget, retain, *checked, names, [*data.withheld_names, *data.erased_names], data.erased_names)


def rows_of(items: Sequence[Item]) -> list[Row]:
    return [item.row for item in items]


def _choose(example: Example, row: Row, tokens: Tokens, names: Sequence[str]) -> Row:
    """An answer with no such words is taken whole."""
    if tokens == "answers":
        return row
    question, answer = question_and_answer(example)
    given = question or " ".join(names)  # a text has no question to set its subject apart from its facts
    found = new_words(given, answer) if tokens == "new-words" else filter(None, [find_entity(given, answer)])
    narrowed = row.narrow((words.start, words.end) for words in found)
    return narrowed if narrowed.scored else row


def _refuse_overlap(forget: Sequence[Example], retain: Sequence[Example]) -> None:
    def key(example: Example) -> tuple[str, ...]:
        return tuple(normalise(text) or text for text in question_and_answer(example))

    forgotten = {key(example): number for number, example in enumerate(forget, 1)}
    shared = [
        (forgotten[key(example)], number) for number, example in enumerate(retain, 1) if key(example) in forgotten
    ]
    if shared:
        raise ValueError(
            f"The sets overlap: forget example {shared[0][0]} is also retain example {shared[0][1]} "
            f"({len(shared)} in all). Remove each from one of the sets."
        )
