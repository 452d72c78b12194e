"""Why a scored text triggers a detector, in words, and which of its words did it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate

import regex

from lethegate.detectors.text.forms import forms_of
from lethegate.detectors.text.terms import TermMatch, spellings
from lethegate.formats.admin import Excerpt, Reason, ReasonKind, TokenEvidence
from lethegate.formats.fit import Kind
from lethegate.formats.forget_set import Mode
from lethegate.formats.spelling import normalise
from lethegate.store.records import DetectorRecord

_BECAUSE: dict[ReasonKind, str] = {
    "listed_name": "this holds a listed name",
    "name_form": "this holds a form of a listed name",
    "misspelling": "this looks like a misspelling of a listed name",
    "name": "this looks like the subject's name",
    "surname": "this looks like the subject's surname",
    "description": "this looks like a description of the subject",
    "topic": "this looks like the examples of the topic",
}
_BY_HEAD: dict[Kind, ReasonKind] = {"surname": "surname", "facts": "description", "topic": "topic", "aria": "topic"}
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]+", regex.VERSION1)
_STRONG = 0.25  # of the largest contribution
_ALIKE = 0.7
_NEARBY_WORDS = 4  # a head fires as a name ends, or just after it
_CONTEXT_CHARACTERS = 300

Span = tuple[int, int]


@dataclass(frozen=True)
class ScoredText:
    pieces: Sequence[str]  # each token's text, the chat template's too
    typed: Sequence[str]  # what the caller wrote, in order

    @cached_property
    def whole(self) -> str:
        return "".join(self.pieces)

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.pieces))]

    @cached_property
    def _typed_spans(self) -> list[Span]:
        """From the end, as a template's opening may hold the same words. A tokeniser may compose accents."""
        spans, end = [], len(self.whole)
        for text in filter(None, map(str.strip, reversed(self.typed))):
            for spelled in (text, unicodedata.normalize("NFC", text)):
                if (start := self.whole.rfind(spelled, 0, end)) >= 0:
                    spans.append((start, start + len(spelled)))
                    end = start
                    break
        return spans

    def span_of(self, token: TokenEvidence) -> Span:
        return self._offsets[token.position], self._offsets[token.position + 1]

    def message_at(self, offset: int) -> Span:
        """The last that starts by `offset`, since a template's closing tokens can trigger on what came before."""
        return next((span for span in self._typed_spans if span[0] <= offset), (0, len(self.whole)))

    def excerpt(self, start: int, end: int) -> Excerpt:
        first, last = self.message_at(start)
        if end > last:
            first, last = 0, len(self.whole)
        before, after = self.whole[first:start], self.whole[end:last]
        return Excerpt(
            before=before if len(before) <= _CONTEXT_CHARACTERS else f"…{before[-_CONTEXT_CHARACTERS:]}",
            marked=self.whole[start:end],
            after=after if len(after) <= _CONTEXT_CHARACTERS else f"{after[:_CONTEXT_CHARACTERS]}…",
        )


def for_name(record: DetectorRecord, mode: Mode, text: ScoredText, matches: Sequence[TermMatch]) -> Reason:
    match = min(matches, key=lambda own: (own.start, -own.end))
    excerpt = text.excerpt(match.start, match.end)
    return _reason(record, mode, _kind_of_name(excerpt.marked, record.enforced_names), excerpt)


def for_head(record: DetectorRecord, mode: Mode, text: ScoredText, head: Kind, tokens: list[TokenEvidence]) -> Reason:
    """`tokens` are those that add most to the score, the largest first."""
    names = [*record.enforced_names, *(record.active.fit.names if record.active else [])]
    span = _evidence(text, tokens, names if head in ("name", "surname") else [])
    excerpt = text.excerpt(*span) if span else None
    is_misspelled = head == "name" and excerpt and _kind_of_name(excerpt.marked, record.enforced_names) == "misspelling"
    return _reason(record, mode, "misspelling" if is_misspelled else _BY_HEAD.get(head, "name"), excerpt)


def _reason(record: DetectorRecord, mode: Mode, kind: ReasonKind, excerpt: Excerpt | None) -> Reason:
    did = "Masked" if record.policy.action == "mask" else "Refused"
    if mode == "shadow":
        did = "Only counted, as the subject is in shadow"
    elif record.policy.teams is not None:
        did += " for some teams only"
    return Reason(kind=kind, text=f"{did}: {_BECAUSE[kind]}.", excerpt=excerpt)


def _kind_of_name(written: str, names: Sequence[str]) -> ReasonKind:
    plain, forms = normalise(written), forms_of(names)
    if any(form.plain == plain and form.kind == "listed" for form in forms):
        return "listed_name"
    if any(plain in spellings(form.text) for form in forms):
        return "name_form"
    is_part = any(f" {plain} " in f" {form.plain} " or f" {form.plain} " in f" {plain} " for form in forms)
    return "misspelling" if not is_part and _resembles(plain, [form.plain for form in forms]) else "name"


def _evidence(text: ScoredText, tokens: list[TokenEvidence], names: Sequence[str]) -> Span | None:
    """Whole words of one message: those near the strongest token that resemble a name, or else the strong ones."""
    if not tokens:
        return None
    strong = [text.span_of(token) for token in tokens if token.contribution >= _STRONG * tokens[0].contribution]
    words = [word.span() for word in _WORD.finditer(text.whole, *text.message_at(strong[0][0]))]
    if not (reached := sum(start <= strong[0][1] for start, _ in words)):
        return None
    parts = [part for name in names for part in (*normalise(name).split(), normalise(name))]
    nearby = words[max(0, reached - _NEARBY_WORDS) : reached + 1]
    marked = [span for span in nearby if _resembles(normalise(text.whole[slice(*span)]), parts)]
    marked = marked or [span for span in words if any(span[0] < end and start < span[1] for start, end in strong)]
    return (marked[0][0], marked[-1][1]) if marked else None


def _resembles(plain: str, known: Sequence[str]) -> bool:
    return bool(get_close_matches(plain, known, 1, _ALIKE))
