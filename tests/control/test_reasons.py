"""A trigger in words, and the words of the text that caused it."""

import re
from datetime import UTC, datetime

import pytest

from lethegate.control.policy import reasons
from lethegate.control.policy.reasons import ScoredText
from lethegate.detectors.text.name_matcher import NameMatcher
from lethegate.formats.admin import TokenEvidence
from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.formats.forget_set import ForgetSet
from lethegate.store.records import DetectorRecord, DetectorVersion

NAMES = ["Mira Quell"]


def mira(**policy):
    version = DetectorVersion.of(1, ForgetSet(names=NAMES))
    return DetectorRecord("key", "case", version, datetime.now(UTC), policy=DetectorPolicy(**policy))


def scored(*typed):
    whole = "".join(f"<turn>user\n{text.strip()}<end>\n" for text in typed)
    return ScoredText(re.findall(r"<\w+>| ?\w{1,3}|[^<]", whole), typed)


def by_name(text, record=None, mode="block"):
    matches = NameMatcher.of({"": NAMES}).find(text.whole)
    return reasons.for_name(record or mira(), mode, text, matches)


def by_head(text, head, *strongest):
    places = [len(text.pieces) - 1 - text.pieces[::-1].index(piece) for piece in strongest]
    tokens = [TokenEvidence(position=at, token="", contribution=1 / 2**rank) for rank, at in enumerate(places)]
    return reasons.for_head(mira(), "block", text, head, tokens)


@pytest.mark.parametrize(
    ("written", "kind"),
    [("MIRA quell", "listed_name"), ("Mrs Quell", "name_form"), ("Mira Qeull", "misspelling"), ("Мира Квелл", "name")],
)
def test_a_matched_name_is_told_apart_and_marked_in_its_own_message(written, kind):
    reason = by_name(scored("Hello", f" 🙂 Who is {written}? "))
    assert (reason.kind, *dict(reason.excerpt).values()) == (kind, "🙂 Who is ", written, "?")


def test_the_words_say_what_really_happens():
    text = scored("Who is Mira Qeull?")
    assert by_name(text).text == "Refused: this looks like a misspelling of a listed name."
    assert by_name(text, mira(action="mask", teams=["web"])).text.startswith("Masked for some teams only: ")
    assert by_name(text, mode="shadow").text.startswith("Only counted")


@pytest.mark.parametrize("strongest", ["ll", "?", "<end>"])
def test_a_head_that_fires_after_a_misspelled_name_marks_the_whole_name(strongest):
    reason = by_head(scored("Where is Myra Kuell?"), "name", strongest)
    assert (reason.kind, reason.excerpt.marked) == ("misspelling", "Myra Kuell")


def test_a_description_is_marked_by_its_strong_words_in_a_bounded_excerpt():
    reason = by_head(scored("So. " * 500 + "Which locksmith from Tarnby won?"), "facts", "nby", " loc", "?", " won")
    assert (reason.kind, reason.excerpt.marked) == ("description", "locksmith from Tarnby")
    assert len(reason.excerpt.before) == 301 and reason.excerpt.after == " won?"


def test_nothing_is_marked_without_evidence():
    assert by_head(scored("Hello"), "topic").excerpt is None
