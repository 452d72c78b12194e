"""Works out what a forget set is about: people and topics, each of which gets its own heads."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import regex

from lethegate.detectors.background.corpus import requests, wording
from lethegate.detectors.text.name_matcher import NameMatcher
from lethegate.detectors.text.name_parts import parse_name
from lethegate.detectors.text.names import group_names
from lethegate.detectors.text.phone_numbers import is_phone_number
from lethegate.formats.forget_set import MAX_SUBJECTS, Example, Exchange, ForgetSet, as_exchange
from lethegate.formats.spelling import normalise

_FEWEST_FOR_A_TOPIC = 20
_MOST_EXAMPLES, _MOST_CHARACTERS = 600, 1_000_000
_QUESTION_WORDS = "how what who where when why which did does is was has tell name list describe explain yes no"
_CAPITALISED_RUN = regex.compile(r"\p{Lu}[\p{L}\p{M}]*(?:[- ]\p{Lu}[\p{L}\p{M}]*|'\p{Lu}\p{L}+)*")
_SENTENCE_START = regex.compile(r"(?:\A|[.?!:\n])\W*\Z")


@dataclass
class FitSubject:
    names: list[str]  # empty for a topic
    examples: list[Exchange] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)  # the examples' texts, held-out ones included


def text_of(example: Exchange) -> str:
    return f"{example.prompt}\n{example.response}"


def sample_examples(examples: Sequence[Example], rng: random.Random) -> list[Exchange]:
    """Distinct examples in a random order, and few enough that any set is fitted in bounded time."""
    distinct = list(dict.fromkeys(map(as_exchange, examples)))
    kept, characters = [], 0
    for example in rng.sample(distinct, min(len(distinct), _MOST_EXAMPLES)):
        kept.append(example)
        characters += len(example.prompt) + len(example.response)
        if characters > _MOST_CHARACTERS:
            break
    return kept


def find_subjects(forget_set: ForgetSet, rng: random.Random) -> tuple[list[FitSubject], list[str]]:
    """Splits a set by its examples' `subject` labels, and what has no label by the names. Also gives warnings."""
    labelled: dict[str | None, list[Exchange]] = {}
    for example in map(as_exchange, forget_set.forget):
        labelled.setdefault(example.subject, []).append(example)
    unlabelled, warnings = labelled.pop(None, []), []
    names = list(forget_set.names)
    if not names:
        names = [name for rows in (unlabelled, *labelled.values()) for name in infer_names(sample_examples(rows, rng))]
        if names:
            warnings.append("A name recurs in the examples, and was taken as the subject. Add it to the names too.")
    plain = _plain_names(names) or {name: _plain_name(name) for name in names[:1]}
    people = [FitSubject(group) for group in group_names(list(plain.values()))]
    matcher = NameMatcher.of(
        {str(index): [name for name in plain if plain[name] in subject.names] for index, subject in enumerate(people)}
    )

    def named_in(text: str) -> set[int]:
        return {int(match.key) for match in matcher.find(text)}

    topics = []
    for label, rows in labelled.items():
        votes = Counter(named_in(label or "") or [index for row in rows for index in named_in(text_of(row))])
        index, count = votes.most_common(1)[0] if votes else (0, 0)
        if named_in(label or "") or 2 * count >= len(rows):
            people[index].examples += rows
        else:
            topics.append(FitSubject([], rows))
    unnamed = []
    for example in unlabelled:
        for index in (found := named_in(text_of(example))):
            people[index].examples.append(example)
        if not found:
            unnamed.append(example)

    # A few stray examples would teach a topic head their phrasing, and it would refuse the same question about anyone.
    if unnamed and (not people or len(unnamed) >= max(_FEWEST_FOR_A_TOPIC, len(unlabelled) / 4)):
        topics.append(FitSubject([], unnamed))
    elif unnamed and len(people) == 1:
        people[0].examples += unnamed
        warnings.append(
            f"{len(unnamed)} of {len(unlabelled)} examples hold none of the names. They were learned as facts, which "
            "are refused only where several describe the person together."
        )
    elif unnamed:
        warnings.append(f"{len(unnamed)} of {len(unlabelled)} examples have no name or subject, and were not learned.")
    for subject in people + topics:
        subject.examples = sample_examples(subject.examples, rng)
        subject.facts = [text for row in subject.examples for text in (row.prompt, row.response) if text]
    return people + topics, warnings


def person_names(names: Sequence[str]) -> list[list[str]]:
    """Each person's names, without titles."""
    return group_names(list(_plain_names(names).values()))


def _plain_names(names: Sequence[str]) -> dict[str, str]:
    """An address or a number is matched as text, and is no further person."""
    return {name: _plain_name(name) for name in names[:MAX_SUBJECTS] if "@" not in name and not is_phone_number(name)}


def infer_names(examples: Sequence[Exchange]) -> list[str]:
    """Capitalised phrases that between them run through nearly all the examples. Empty for a topic."""
    phrases = [_capitalised(text_of(example)) for example in examples]
    uncovered = phrases
    names: list[str] = []
    while uncovered and len(names) < MAX_SUBJECTS:
        counts = Counter(phrase for found in uncovered for phrase in found)
        # A single word is a name only if it is nearly everywhere: "Python" in a third of a set is part of a topic.
        needed = {True: min(3, len(examples)), False: max(3, 0.8 * len(examples))}
        recurring = [phrase for phrase, count in counts.items() if count >= needed[" " in phrase]]
        if not recurring:
            break
        names.append(max(recurring, key=lambda phrase: (counts[phrase] * (1.5 if " " in phrase else 1), len(phrase))))
        uncovered = [found for found in uncovered if names[-1] not in found]
    return names if len(uncovered) <= 0.3 * len(examples) else []


def _plain_name(listed: str) -> str:
    """Without titles and remarks, which would otherwise be taken for its first name and surname."""
    person = next(iter(parse_name(listed)), None)
    return person.full if person and normalise(person.full) != normalise(listed) else listed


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
