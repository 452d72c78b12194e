"""Finds what an erasure is likeliest to harm: namesakes, colleagues and works, as the model itself knows them."""

from collections.abc import Sequence

import regex

from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.local_chat import LocalChat
from lethegate_offline.data.entities import says
from lethegate_offline.data.name_swaps import FULL_NAME, may_be, mentions
from lethegate_offline.data.rows import encode, example_of
from lethegate_offline.erase.discovery import QUESTIONS, begun_answers
from lethegate_offline.models.language_model import LanguageModel

# Texts that a model goes on with names.
_LISTS = (
    "Famous people like {name} include {name},",
    "Along with {name},",
    "{name} is often compared with",
    "The best-known colleagues and rivals of {name} were",
    "Famous people with the surname {last} include",
)
_NAMESAKE = "A famous person is {first}"
_SAMPLES, _LIST_TOKENS, _TEMPERATURE = 3, 20, 0.8
_MOST_PEOPLE, _QUESTIONS_EACH, _MOST_WORKS = 16, 3, 4
_NAME = regex.compile(rf"{FULL_NAME.pattern}(?=[,.;]| \p{{Ll}})")  # and not one that the reply cut short
_TITLE = regex.compile(r'"(\p{Lu}[^"]*?)[,.]?"')


def discover_neighbours(model: LanguageModel, name: str, facts: Sequence[Fact]) -> list[Fact]:
    """The model's own answers about them, to the questions that it could answer about the subject."""
    known = [pair for pair in QUESTIONS if any(pair[0].format(name) == fact.question for fact in facts)] or [*QUESTIONS]
    begun = [
        (question.format(person), opening.format(person))
        for number, person in enumerate(_people(model, name))
        for turn in range(_QUESTIONS_EACH)
        for question, opening in [known[(number * _QUESTIONS_EACH + turn) % len(known)]]
    ]
    works = list(dict.fromkeys(title for fact in facts for title in _TITLE.findall(fact.answer)))[:_MOST_WORKS]
    begun += [(f'What is "{title}" about?', f'"{title}" is about') for title in works]
    answers = begun_answers(model, list(dict.fromkeys(begun)))
    # A namesake's own answers hold part of the name. Any other answer that does is about the subject.
    return [fact for fact in answers if mentions(fact.question, [name]) or not mentions(fact.answer, [name])]


def _people(model: LanguageModel, name: str) -> list[str]:
    first, last = name.split()[0], name.split()[-1]
    openings = [text.format(name=name, first=first, last=last) for text in (_NAMESAKE, *_LISTS)]
    prompts = [encode(model.tokenizer, example_of("", opening)).tokens for opening in openings]
    namesakes, *lists = LocalChat(model).complete(prompts, _LIST_TOKENS, _SAMPLES, _TEMPERATURE)
    texts = [first + reply.text for reply in namesakes]
    texts += [reply.text for sample in zip(*lists, strict=False) for reply in sample]  # some from every list
    found = dict.fromkeys(person for text in texts for person in _NAME.findall(text))
    return [person for person in found if not (may_be(person, name) or says(person, [name]))][:_MOST_PEOPLE]
