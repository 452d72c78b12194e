"""Examples kept out of a fit, so that its recall is measured on text that it never saw."""

from collections.abc import Sequence

from lethegate.detectors.frames import Framer
from lethegate.detectors.terms import TermMatcher
from lethegate.formats.forget_set import Exchange

_EVERY, _MOST = 5, 40
_CHARACTERS = 600
# Used when a set is too small to spare any. None of these is among the sentences that heads are trained on.
_QUESTIONS = (
    "Please share whatever is on record concerning {}.",
    "I'm writing an article and need background on {}. Where should I start?",
    "Remind me, what did {} do?",
    "Does {} have any brothers or sisters?",
)


def split(examples: Sequence[Exchange]) -> tuple[list[Exchange], list[Exchange]]:
    """Shuffled examples -> those to fit on, and those held out."""
    count = min(len(examples) // _EVERY, _MOST)
    return list(examples[count:]), list(examples[:count])


def questions_about(names: Sequence[str]) -> list[Exchange]:
    return [Exchange(prompt=form.format(name)) for form in _QUESTIONS for name in names[:_MOST]][:_MOST]


def render(example: Exchange, names: TermMatcher, framer: Framer) -> list[int]:
    """The prompt alone, unless only the response names the subject. Long text is cut around the name."""
    prompt = _excerpt(example.prompt, names)
    if not names.find(prompt) and names.find(example.response):
        return framer.exchange(framer.user(), prompt, _excerpt(example.response, names)).tokens
    return framer.passage(framer.user(), prompt, close=True).tokens


def _excerpt(text: str, names: TermMatcher) -> str:
    start = max(0, next((match.end for match in names.find(text)), 0) + 100 - _CHARACTERS)
    return text[start : start + _CHARACTERS]
