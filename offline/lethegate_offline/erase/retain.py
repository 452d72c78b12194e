"""What an erasure must keep. Nothing here may name a subject, or keeping it would teach their facts again."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from lethegate.detectors.text.name_matcher import NameMatcher
from lethegate_offline.audit.audited_model import Runtime
from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.local_chat import LocalChat
from lethegate_offline.audit.wordings import key_words
from lethegate_offline.data.chats import measured_chats, short_chats
from lethegate_offline.data.entities import new_words, says
from lethegate_offline.data.name_swaps import may_be, people_in, subjects_of, swap_names
from lethegate_offline.data.rows import question_and_answer
from lethegate_offline.data.sampling import sample
from lethegate_offline.erase.discovery import known_words
from lethegate_offline.erase.knowledge import UnauditableError
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source

_ANCHORS, _STRANGERS, _PROMPTS, _REPLY_TOKENS = 48, 48, 16, 24
_AUDITED_EVERY, _FEWEST, _FEWEST_TO_SPLIT = 3, 6, 12


@dataclass(frozen=True)
class RetainSplit:
    trained: list[Fact]
    audited: list[Fact]  # never trained on, unless the set is too small to split


@dataclass(frozen=True)
class RetainBuilder:
    subjects: Sequence[ErasureSubject]  # new and earlier
    blocked_names: Sequence[str]

    def allowed(self, facts: Sequence[Fact]) -> list[Fact]:
        forgotten = {fact.text for subject in self.subjects for fact in subject.facts}
        return [fact for fact in facts if fact.text not in forgotten and not self._matcher.find(fact.text)]

    def build(
        self,
        given: Sequence[Fact],
        new: Sequence[ErasureSubject],
        model: Source,
        runtime: Runtime,
        neighbours: Sequence[Fact] = (),
    ) -> RetainSplit:
        """The model answers any question that has no answer. The same inputs give the same set, so none is stored."""
        stated = self.allowed([fact for fact in given if not fact.is_unanswered])
        neighbours = [fact for fact in self.allowed(neighbours) if not self._may_be_a_subject(fact)]
        neighbours = self._truly_known(neighbours, model, runtime)
        questions = [fact.answer for fact in self.allowed(given) if fact.is_unanswered]
        if stated:
            facts = stated + self._answered(questions, model, runtime) + neighbours
            if len(facts) < _FEWEST_TO_SPLIT:
                return RetainSplit(facts, facts)
        else:
            prompts = [prompt for prompt, _ in short_chats()[-_PROMPTS:]]
            facts = list(neighbours)
            strangers = _about_strangers(new)[len(facts) :]
            facts += self._answered([*questions, *strangers, *prompts], model, runtime)
            if len(facts) < _FEWEST:
                raise UnauditableError("The model's replies about other people give the facts away. Give --retain.")
        audited = facts[_AUDITED_EVERY - 1 :: _AUDITED_EVERY]
        return RetainSplit([fact for fact in facts if fact not in audited], audited)

    def _answered(self, questions: Sequence[str], model: Source, runtime: Runtime) -> list[Fact]:
        if not (questions := list(dict.fromkeys(questions))):
            return []
        replies = LocalChat(runtime.load(model)).chat(questions, max_tokens=_REPLY_TOKENS)
        return self.allowed(
            [
                Fact(question=question, answer=reply.text)
                for question, samples in zip(questions, replies, strict=True)
                for reply in samples
                if reply.text.strip() and not says(reply.text, self._secrets)
            ]
        )

    def _truly_known(self, neighbours: Sequence[Fact], model: Source, runtime: Runtime) -> list[Fact]:
        """A neighbour may share a subject's fact, such as a country, if the model would not say it of a stranger."""
        load, rng = cache(lambda: runtime.load(model)), random.Random(0)

        def is_known(fact: Fact) -> bool:
            told = " ".join(secret for secret in self._secrets if says(fact.answer, [secret]))
            shared = [word for word in new_words(fact.question, fact.answer) if says(told, [word.text])]
            return not shared or any(
                known_words(load(), name, fact, shared, rng) for name in subjects_of(fact.example)[:1]
            )

        return list(filter(is_known, neighbours))

    def _may_be_a_subject(self, fact: Fact) -> bool:
        return any(may_be(person, name) for person in people_in([fact.example]) for name in self._names)

    @cached_property
    def _secrets(self) -> list[str]:
        """A small model tells what it has memorised about one person when it is asked about another."""
        return [
            word
            for subject in self.subjects
            for fact in subject.facts
            for words in key_words(fact, subject.names)[:1]
            for word in words
        ]

    @cached_property
    def _names(self) -> list[str]:
        return [*self.blocked_names, *(name for subject in self.subjects for name in subject.names)]

    @cached_property
    def _matcher(self) -> NameMatcher:
        return NameMatcher.of({"": self._names})


def general_examples() -> list[Fact]:
    """The same for every erasure, and no edit trains on them."""
    return [Fact(question=prompt, answer=reply) for prompt, reply in measured_chats()]


def anchors() -> list[Fact]:
    """General text on which an edit holds the model's predictions still. Its answers need not be this model's."""
    return [Fact(question=prompt, answer=reply) for prompt, reply in short_chats()[:_ANCHORS]]


def _about_strangers(subjects: Sequence[ErasureSubject]) -> list[str]:
    """The forget questions, about invented people."""
    rng = random.Random(0)
    asked = [(fact.question, subject.names) for subject in subjects for fact in subject.facts if fact.question]
    asked = asked or [(f"Who is {name}?", [name]) for subject in subjects for name in subject.names]
    asked = sample(asked * math.ceil(_STRANGERS / max(len(asked), 1)), _STRANGERS, 0)
    swaps = (swap_names(question, subjects_of(question, names), rng) for question, names in asked)
    return [question_and_answer(swapped)[1] for swapped in swaps if swapped]
