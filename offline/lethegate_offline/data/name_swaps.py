"""Name swaps: an example's words, about somebody else."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import regex

from lethegate.detectors.fit.subjects import infer_names
from lethegate.detectors.text.first_names import is_first_name, nicknamer
from lethegate.formats.forget_set import Exchange
from lethegate.formats.spelling import normalise
from lethegate_offline.data.entities import runs, words
from lethegate_offline.data.rows import Example, Row, question_and_answer
from lethegate_offline.data.strangers import stranger

_CANDIDATES = 12
FULL_NAME = regex.compile(r"\b(?!The )(?:\p{Lu}\. ?|\p{Lu}[\p{L}'-]+ (?:van |von |de |da )?){1,4}\p{Lu}\p{Ll}[\p{L}-]+")


def subject_names(examples: Sequence[Example]) -> list[str]:
    """The names that run through a set's questions; none for a topic. An answer's names are facts, not subjects."""
    return infer_names([Exchange(prompt=_asking_part(example)) for example in examples])


def subjects_of(example: Example, names: Sequence[str] = ()) -> list[str]:
    """Those of `names` that the question holds, or else its capitalised phrases, or else its longest word."""
    text = _asking_part(example)
    if named := [name for name in names if _holds(text, name)]:
        return named
    content = [word for word in words(text) if not word.is_stop_word]
    capitalised = [word for word in content if word.text[0].isupper()]
    inside = {word.end for word in capitalised if not word.opens_sentence}
    phrases = [text[start:end] for start, end in runs(text, capitalised) if end in inside]
    if not question_and_answer(example)[0]:
        phrases = phrases[:1]  # a text's later names are its facts
    return list(dict.fromkeys(phrases)) or sorted((word.text for word in content), key=len)[-1:]


def named_in(example: Example, names: Sequence[str]) -> list[str]:
    """Those of `names` that the question holds, or else the words of them that it holds."""
    text, parts = _asking_part(example), dict.fromkeys(part for name in names for part in _parts(name))
    return [name for name in names if _holds(text, name)] or [one for one in parts if _holds(text, one)]


def people_in(examples: Sequence[Example]) -> list[str]:
    """Whatever looks like a full name in the questions."""
    return list(dict.fromkeys(name for example in examples for name in FULL_NAME.findall(_asking_part(example))))


def may_be(person: str, name: str) -> bool:
    """Whether `person` has the surname of `name`, and no first name that sets them apart, as in "President Obama"."""
    own, theirs = normalise(name).split(), normalise(person).split()
    others = {word for word in theirs[:-1] if len(word) > 1 and is_first_name(word)}
    same = {*own, *nicknamer().nicknames_of(own[0]), *nicknamer().canonicals_of(own[0])}
    return own[-1] in theirs[-1:] and (not others or bool(others & same))


def mentions(text: str, names: Sequence[str]) -> bool:
    """Whether it holds any word of the names."""
    return replace_names(text, names, "") != text


def replace_names(text: str, names: Sequence[str], replacement: str) -> str:
    """Each name, or any run of its words, becomes one `replacement`."""
    parts = [part for name in names for part in _parts(name)]
    marked = _pattern([*names, *parts]).sub("\0", text) if names else text
    return regex.sub("\0(?: \0)*", lambda _: replacement, marked)


def swap_names(example: Example, names: Sequence[str], rng: random.Random | None) -> Example | None:
    """The example with every word of `names` replaced by an invented name, or None if it holds none of them.

    With no `rng`, a name becomes its stand-in: the same stranger in every example.
    """
    stand_ins: dict[str, str] = {}
    for name in names:
        for part in (parts := _parts(name)):
            stand_ins.setdefault(part, stranger(name, rng or random.Random(part))[part == parts[-1]])
    if not stand_ins:
        return None
    pattern = _pattern(list(stand_ins))
    question, answer = (pattern.sub(lambda found: stand_ins[found[0]], text) for text in question_and_answer(example))
    if (question, answer) == question_and_answer(example):
        return None
    return Exchange(prompt=question, response=answer) if question else answer


def swapped_row(tokenizer: Any, row: Row, names: Sequence[str], rng: random.Random) -> Row | None:
    """The row with other names of as many tokens, or None if no name comes before its last scored token."""
    tokens = list(row.tokens)
    for name in names:
        places = [at for found in _pattern([name]).finditer(row.text) if (at := row.overlapping(*found.span()))]
        spaced = [row.text[row.offsets[at[0]][0]].isspace() for at in places]
        candidates = [" ".join(stranger(name, rng)[-len(name.split()) :]) for _ in range(_CANDIDATES)]
        spellings = [
            [tokenizer(" " * space + candidate, add_special_tokens=False)["input_ids"] for space in spaced]
            for candidate in candidates
        ]
        closest = min(spellings, key=lambda ids: sum(abs(len(a) - len(b)) for a, b in zip(ids, places, strict=True)))
        for mention, ids in zip(places, closest, strict=True):
            for number, position in enumerate(mention):
                tokens[position] = ids[number % len(ids)]  # cut or repeated where no candidate has the right length
    swapped = replace(row, tokens=tuple(tokens))
    return swapped if swapped.tokens[: row.scored[-1]] != row.tokens[: row.scored[-1]] else None


def _holds(text: str, name: str) -> bool:
    return bool(_pattern([name]).search(text))


def _parts(name: str) -> list[str]:
    return [word.text for word in words(name) if word.text[0].isupper()] or [name]


def _asking_part(example: Example) -> str:
    question, answer = question_and_answer(example)
    return question or answer


def _pattern(names: Sequence[str]) -> regex.Pattern[str]:
    # Scripts with no capitals may have no spaces either, so only cased letters continue a word.
    return regex.compile(r"(?<![\p{Lu}\p{Ll}])\L<names>(?![\p{Lu}\p{Ll}])", names=names)
