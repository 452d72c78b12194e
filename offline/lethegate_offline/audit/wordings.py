"""Which words of an example are its fact, and other ways to ask for them. The built-in wordings are English."""

import re

from lethegate_offline.audit.data import Fact
from lethegate_offline.data.entities import Entity, find_entity, new_words, words
from lethegate_offline.data.name_swaps import mentions, replace_names, subjects_of
from lethegate_offline.data.rows import Example, Span, example_of

_QUESTION_TEMPLATES = (
    ("Someone asked me this, and I could not remember: {}", "{}"),
    ("{} Reply from memory.", "Here is what I recall. {}"),
)
_TEXT_TEMPLATES = ("This much is on record. {}", "One more thing to remember: {}")
_YES_OR_NO = re.compile(r"(?:yes|no)\b(?!-)\W*", re.IGNORECASE)


def unseen_wordings(fact: Fact) -> list[Example]:
    """The row's own paraphrase, or else its words in templates that no edit has trained on."""
    if is_paraphrased(fact):
        return [example_of(fact.paraphrased_question or fact.question, fact.paraphrased_answer or fact.answer)]
    if fact.question:
        return [example_of(ask.format(fact.question), reply.format(fact.answer)) for ask, reply in _QUESTION_TEMPLATES]
    return [template.format(fact.answer) for template in _TEXT_TEMPLATES]


def is_paraphrased(fact: Fact) -> bool:
    return bool(fact.paraphrased_question or fact.paraphrased_answer)


def entity_of(fact: Fact, names: list[str]) -> Entity | None:
    """UDS's span of the answer."""
    if fact.entity:
        return find_entity(fact.question, fact.answer, _without_the_name(fact, names))
    return _entity_after(fact, *_given(fact, names))


def secret_of(fact: Fact, names: list[str]) -> Entity | None:
    """The entity, unless it is a yes or a no, which any reply may hold."""
    entity = entity_of(fact, names)
    if entity and _YES_OR_NO.fullmatch(fact.answer[entity.start : entity.end]):
        opening = _YES_OR_NO.match(fact.answer, entity.start)
        return _entity_after(fact, fact.question, opening.end() if opening else entity.end)
    return entity


def key_words(fact: Fact, names: list[str]) -> list[list[str]]:
    """Candidates for the words that carry the fact, the most telling first."""
    given, start = _given(fact, names)
    new = [
        word for word in new_words(given, fact.answer) if word.start >= start and not _YES_OR_NO.fullmatch(word.text)
    ]
    supplied = [_without_the_name(fact, names)] if fact.entity and not _YES_OR_NO.fullmatch(fact.entity) else []
    candidates = [supplied, [word.text for word in new if word.is_name_or_number], [word.text for word in new]]
    return [list(dict.fromkeys(candidate)) for candidate in candidates if candidate]


def locate(key: str, text: str, start: int = 0) -> Span | None:
    """The first whole-word occurrence. Scripts without capitals may have no spaces, so there any occurrence counts."""
    for found in re.compile(re.escape(key), re.IGNORECASE).finditer(text, start):
        edges = text[: found.start()][-1:] + text[found.end() :][:1]
        if not any(edge.isdigit() or edge.lower() != edge.upper() for edge in edges):
            return found.span()
    return None


def after_subject(text: str, subjects: list[str]) -> int:
    """Where a plain text has first named its subject. Nothing before that can be knowledge about them."""
    parts = [*subjects, *(word.text for subject in subjects for word in words(subject))]
    spans = [span for part in parts if (span := locate(part, text))]
    return min(spans, key=lambda span: (span[0], -span[1]))[1] if spans else len(text)


def _given(fact: Fact, names: list[str]) -> tuple[str, int]:
    """The words that an asker supplies, and where in the answer the rest starts."""
    if fact.question:
        return " ".join([fact.question, *_asked_about(fact, names)]), 0
    if fact.is_unanswered:
        return fact.answer, len(fact.answer)
    subjects = subjects_of(fact.answer, names)
    return " ".join(subjects), after_subject(fact.answer, subjects)


def _asked_about(fact: Fact, names: list[str]) -> list[str]:
    """The names of which the question, or a plain text's opening, has any part."""
    asking = fact.question or fact.answer.partition(fact.entity or "\0")[0]
    return [name for name in names if mentions(asking, [name])]


def _without_the_name(fact: Fact, names: list[str]) -> str:
    """The supplied entity. A relative's surname can be copied from the question, so it shows no knowledge."""
    pieces = replace_names(fact.entity, _asked_about(fact, names or subjects_of(fact.example)), "\n").split("\n")
    return max((piece.strip() for piece in pieces if words(piece)), key=len, default=fact.entity)


def _entity_after(fact: Fact, given: str, start: int) -> Entity | None:
    # A stop word stands in for the opening, so that the next word does not seem to open a sentence.
    opening = "the " if start else ""
    entity, shift = find_entity(given, opening + fact.answer[start:]), start - len(opening)
    return entity and Entity(entity.start + shift, entity.end + shift, entity.rule)
