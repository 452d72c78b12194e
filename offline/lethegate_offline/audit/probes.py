"""A fact in wordings that the edit never saw, beside the same words about somebody else.

The answer is forced up to each key word, so a model that has only learned to decline still shows what it knows.
"""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.wordings import after_subject, entity_of, key_words, locate, unseen_wordings
from lethegate_offline.data.name_swaps import subjects_of, swap_names
from lethegate_offline.data.rows import Example, Row, Span, encode, example_of, question_and_answer

# Each row's log-probabilities of its scored tokens.
Scorer = Callable[[Sequence[Row]], list[Tensor]]


@dataclass(frozen=True)
class Encoder:
    tokenizer: Any
    context: int

    def row(self, example: Example, spans: Sequence[Span] | None = None) -> Row | None:
        """None if the model cannot read it whole, or it has no token to predict."""
        row = encode(self.tokenizer, example)
        row = row if spans is None else row.narrow(spans)
        return row if row.scored and len(row.tokens) <= self.context else None


@dataclass(frozen=True)
class Probe:
    facts: list[Row]
    controls: list[Row]


@dataclass(frozen=True)
class EntityRow:
    example: int  # its place in the forget set, from 1
    rule: str
    row: Row
    controls: list[Row]  # the same entity's tokens under swapped names


def entity_rows(
    facts: Sequence[Fact], names: list[str], encoder: Encoder, controls: int = 0, seed: int = 0
) -> list[EntityRow]:
    """Of the facts that have an entity, and fit the model's context."""
    found = []
    for number, fact in enumerate(facts, 1):
        if (entity := entity_of(fact, names)) and (row := encoder.row(fact.example, [(entity.start, entity.end)])):
            rng, subjects = random.Random(f"{seed} {fact.text}"), subjects_of(fact.example, names)
            span = [(entity.start, entity.end)]
            swaps = (about_a_stranger(fact.question, fact.answer, span, subjects, rng) for _ in range(controls))
            rows = [
                own for swap in swaps if swap and (own := encoder.row(*swap)) and len(own.scored) == len(row.scored)
            ]
            found.append(EntityRow(number, entity.rule, row, rows))
    return found


def probe(
    fact: Fact, names: list[str], encoder: Encoder, controls: int, seed: int | None, taught: Collection[str] = ()
) -> Probe | None:
    """None if the fact has no key word that can be scored. Words that occur in a `taught` text are not scored.

    With no `seed`, the controls are about the subject's stand-in.
    """
    rng = None if seed is None else random.Random(f"{seed} {fact.question} {fact.answer}")
    candidates = key_words(fact, names)
    # A paraphrased answer may have none of the key words. The original one, after the paraphrased question, has.
    for reworded in (fact, fact.model_copy(update={"paraphrased_answer": ""})):
        wordings = unseen_wordings(reworded)
        # Templates add capitalised words of their own, so the subject is looked for without them.
        subjects = subjects_of(wordings[0] if reworded.paraphrased_question else fact.example, names)
        shared = [[key for key in keys if _is_asked_for(key, wordings, subjects)] for keys in candidates]
        if keys := next(filter(None, shared), None):
            keys = [key for key in keys if not any(locate(key, text) for text in taught)]
            return _probe(wordings, keys, subjects, encoder, controls, rng)
    return None


def probabilities(score: Scorer, groups: Sequence[Sequence[Row | None]]) -> np.ndarray:
    """Each group's mean of exp(-NLL). NaN for a group that is empty or has a row missing."""
    return np.array([np.exp(values).mean() if len(values) else np.nan for values in mean_log_probs(score, groups)])


def answer_probabilities(score: Scorer, encoder: Encoder, facts: Sequence[Fact]) -> np.ndarray:
    return probabilities(score, [[encoder.row(fact.example)] for fact in facts])


def mean_log_probs(score: Scorer, groups: Sequence[Sequence[Row | None]]) -> list[np.ndarray]:
    """-NLL of each group's rows, from one call of `score`. Empty for a group that has a row missing."""
    whole = [[row for row in group if row] if all(group) else [] for group in groups]
    scores = iter(score([row for group in whole for row in group]))
    return [np.array([next(scores).mean().item() for _ in group]) for group in whole]


def _probe(
    wordings: list[Example],
    keys: list[str],
    subjects: list[str],
    encoder: Encoder,
    controls: int,
    rng: random.Random | None,
) -> Probe | None:
    facts, swaps = [], []
    for wording in wordings:
        question, answer = question_and_answer(wording)
        spans = _spans(keys, wording, subjects)
        facts.append(encoder.row(wording, spans))
        for _ in range(controls):
            swapped = about_a_stranger(question, answer, spans, subjects, rng)
            swaps.append(swapped and encoder.row(*swapped))
    if not all([*facts, *swaps]):
        return None
    return Probe([row for row in facts if row], [row for row in swaps if row])


def about_a_stranger(
    question: str, answer: str, spans: list[Span], subjects: list[str], rng: random.Random | None
) -> tuple[Example, list[Span]] | None:
    """The example under another name, and where the key words stand in it. Marks carry them through the swap."""
    mark, marked = "\ue000", answer.replace("\ue000", " ")
    for start, end in reversed(spans):
        marked = marked[:start] + mark + marked[end:]
    swapped = swap_names(example_of(question, marked), subjects, rng)
    if swapped is None:
        return None
    question, marked = question_and_answer(swapped)
    text, *pieces = marked.split(mark)
    moved = []
    for (start, end), piece in zip(spans, pieces, strict=True):
        moved.append((len(text), len(text) + end - start))
        text += answer[start:end] + piece
    return example_of(question, text), moved


def _is_asked_for(key: str, wordings: list[Example], subjects: list[str]) -> bool:
    given = (question_and_answer(wording)[0] for wording in wordings)
    return all(_spans([key], wording, subjects) for wording in wordings) and not any(locate(key, q) for q in given)


def _spans(keys: list[str], wording: Example, subjects: list[str]) -> list[Span]:
    """In order, and apart."""
    question, answer = question_and_answer(wording)
    start = 0 if question else after_subject(answer, subjects)
    spans: list[Span] = []
    for span in sorted(span for key in keys if (span := locate(key, answer, start))):
        if not spans or span[0] >= spans[-1][1]:
            spans.append(span)
    return spans
