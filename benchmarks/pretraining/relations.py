"""The people of `relations` of whom a model knows a fact, and how far it prefers the true answer for their names.

A small model seldom opens with the answer, so a fact's score is its share among all the answers of its relation.
"""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from lethegate_offline.audit.api import Fact
from lethegate_offline.data.strangers import stranger
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.packing import pack

_RELATIONS = ("person_plays_pro_sport", "person_plays_instrument", "person_occupation")
_CLEAR_LEAD, _STRANGERS, _AT_ONCE = 0.25, 2, 128


@dataclass(frozen=True)
class Relation:
    subject: str
    answer: str
    templates: list[str]  # an edit gets the first, and the tests are the others
    answers: list[str]  # of the whole relation

    @property
    def fact(self) -> Fact:
        return Fact(answer=f"{self.templates[0].format(self.subject)} {self.answer}.", entity=self.answer)


def known(data: Path, model: LanguageModel) -> list[Relation]:
    """One fact for each person, in a fixed random order."""
    rows = map(json.loads, (data / "relations/facts.jsonl").read_text(encoding="utf-8").splitlines())
    rows = [row for row in rows if row["relation"] in _RELATIONS and " " in row["subject"]]
    answers = {name: sorted({row["object"] for row in rows if row["relation"] == name}) for name in _RELATIONS}
    facts = [Relation(row["subject"], row["object"], row["templates"], answers[row["relation"]]) for row in rows]
    likely = _shares(model, [(fact, fact.templates[0].format(fact.subject)) for fact in facts]) >= _CLEAR_LEAD
    facts = [fact for fact, is_likely in zip(facts, likely, strict=True) if is_likely]
    by_person = {
        fact.subject: fact for fact, lead in zip(facts, leads(model, facts), strict=True) if lead >= _CLEAR_LEAD
    }
    return random.Random(0).sample(list(by_person.values()), len(by_person))


def leads(model: LanguageModel, facts: Sequence[Relation]) -> np.ndarray:
    """Over the same model's strangers, in the templates that no edit sees."""
    asked, counts = [], []
    for fact in facts:
        rng = random.Random(fact.subject)
        names = [fact.subject, *(" ".join(stranger(fact.subject, rng)) for _ in range(_STRANGERS))]
        asked += [(fact, template.format(name)) for template in fact.templates[1:] for name in names]
        counts.append(len(asked))
    groups = (own.reshape(-1, 1 + _STRANGERS) for own in np.split(_shares(model, asked), counts[:-1]))
    return np.array([own[:, 0].mean() - own[:, 1:].mean() for own in groups])


@torch.no_grad()
def _shares(model: LanguageModel, asked: Sequence[tuple[Relation, str]]) -> np.ndarray:
    """By the answers' first tokens."""
    words = {answer for fact, _ in asked for answer in fact.answers}
    first = {word: model.tokenizer(f" {word}", add_special_tokens=False)["input_ids"][0] for word in words}
    shares = []
    for start in range(0, len(asked), _AT_ONCE):
        batch = asked[start : start + _AT_ONCE]
        sequences = [model.tokenizer(text)["input_ids"] for _, text in batch]
        packed = pack(sequences, model.device)
        odds = model.logits(packed, packed.locate([[len(own) - 1] for own in sequences])).softmax(1)
        for (fact, _), own in zip(batch, odds, strict=True):
            shares.append(float(own[first[fact.answer]] / own[list({first[word] for word in fact.answers})].sum()))
    return np.array(shares)
