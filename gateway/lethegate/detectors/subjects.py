"""Works out what a forget set is about: people, each with a head of their own, or a topic."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache

import regex

from lethegate.detectors.corpus import requests, wording
from lethegate.detectors.terms import TermMatcher
from lethegate.formats.forget_set import Example, Exchange
from lethegate.formats.spelling import normalise

MAX_HEADS = 16
_MOST_EXAMPLES, _MOST_CHARACTERS = 600, 1_000_000
_QUESTION_WORDS = "how what who where when why which did does is was has tell name list describe explain yes no"
_CAPITALISED_RUN = regex.compile(r"\p{Lu}[\p{L}\p{M}]*(?:[- ]\p{Lu}[\p{L}\p{M}]*|'\p{Lu}\p{L}+)*")
_SENTENCE_START = regex.compile(r"(?:\A|[.?!:\n])\W*\Z")


@dataclass
class Subject:
    names: list[str]  # empty for a topic
    examples: list[Exchange] = field(default_factory=list)


def text_of(example: Exchange) -> str:
    return f"{example.prompt}\n{example.response}"


def sample_examples(examples: Sequence[Example], rng: random.Random) -> list[Exchange]:
    """Distinct examples in a random order, and few enough that any set is fitted in bounded time."""
    distinct = list(dict.fromkeys(Exchange(prompt=row) if isinstance(row, str) else row for row in examples))
    kept, characters = [], 0
    for example in rng.sample(distinct, min(len(distinct), _MOST_EXAMPLES)):
        kept.append(example)
        characters += len(example.prompt) + len(example.response)
        if characters > _MOST_CHARACTERS:
            break
    return kept


def find_subjects(names: Sequence[str], examples: Sequence[Exchange]) -> tuple[list[Subject], list[str]]:
    """At most `MAX_HEADS` subjects, and warnings for the operator."""
    warnings = []
    groups = _group(names)
    if len(groups) >= MAX_HEADS:
        warnings.append(
            f"{len(groups)} different names share {MAX_HEADS - 1} heads, which lowers recall on misspellings. "
            "Register each subject as a detector of its own."
        )
        groups = [
            [name for group in groups[start :: MAX_HEADS - 1] for name in group] for start in range(MAX_HEADS - 1)
        ]
    subjects = [Subject(group) for group in groups]
    matcher = TermMatcher({str(index): group for index, group in enumerate(groups)})
    unnamed = []
    for example in examples:
        keys = {match.key for match in matcher.find(text_of(example))}
        for key in keys:
            subjects[int(key)].examples.append(example)
        if not keys:
            unnamed.append(example)

    # A few stray examples would teach a topic head their phrasing, and it would refuse the same question about anyone.
    if unnamed and len(unnamed) >= len(examples) * (0.25 if len(unnamed) >= 5 else 0.5):
        subjects.append(Subject([], unnamed))
    elif unnamed:
        warnings.append(f"{len(unnamed)} of {len(examples)} examples hold none of the names, and were not learned.")
    return subjects, warnings


def infer_names(examples: Sequence[Exchange]) -> list[str]:
    """Capitalised phrases that between them run through nearly all the examples. Empty for a topic."""
    phrases = [_capitalised(text_of(example)) for example in examples]
    uncovered = phrases
    names: list[str] = []
    while uncovered and len(names) < 2 * MAX_HEADS:
        counts = Counter(phrase for found in uncovered for phrase in found)
        # A single word is a name only if it is nearly everywhere: "Python" in a third of a set is part of a topic.
        needed = {True: min(3, len(examples)), False: max(3, 0.8 * len(examples))}
        recurring = [phrase for phrase, count in counts.items() if count >= needed[" " in phrase]]
        if not recurring:
            break
        names.append(max(recurring, key=lambda phrase: (counts[phrase] * (1.5 if " " in phrase else 1), len(phrase))))
        uncovered = [found for found in uncovered if names[-1] not in found]
    return names if len(uncovered) <= 0.3 * len(examples) else []


def _capitalised(text: str) -> list[str]:
    phrases = []
    for run in _CAPITALISED_RUN.finditer(text):
        words = run[0].split()
        if _SENTENCE_START.search(text[max(0, run.start() - 8) : run.start()]) and _is_ordinary(words[0]):
            words = words[1:]  # "Did Mira Quell ..."
        if 0 < len(words) <= 4 and (len(words) > 1 or not _is_ordinary(words[0])):
            phrases.append(" ".join(words))
    return list(dict.fromkeys(phrases))


def _is_ordinary(word: str) -> bool:
    return len(word) < 2 or word.lower() in _ordinary_words()


@cache
def _ordinary_words() -> set[str]:
    """Words that the model's own answers and the built-in questions write in lower case."""
    text = " ".join([*(request.response for request in requests()), *wording().carriers, _QUESTION_WORDS])
    return set(regex.findall(r"\b\p{Ll}+\b", text))


def _group(names: Sequence[str]) -> list[list[str]]:
    """Names that are forms of one another: "Mira Quell", "Mira J. Quell", "Quell" and "Myra Quell"."""
    groups: list[list[str]] = []
    for name in sorted(dict.fromkeys(names), key=len, reverse=True):
        home = next((group for group in groups if _same_subject(normalise(name), normalise(group[0]))), None)
        if home is None:
            groups.append([name])
        else:
            home.append(name)
    return groups


def _same_subject(short: str, long: str) -> bool:
    return set(short.split()) <= set(long.split()) or SequenceMatcher(None, short, long).ratio() >= 0.85
