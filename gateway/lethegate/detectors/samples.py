"""The passages that a head is trained on."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

from lethegate.detectors.corpus import wording
from lethegate.detectors.frames import Frame, Framer, Passage
from lethegate.detectors.subjects import Subject
from lethegate.detectors.terms import TermMatcher
from lethegate.detectors.variants import Namesakes, recase, respell
from lethegate.formats.forget_set import Exchange

_POSITIVES, _EXACT, _NAMESAKES, _TWINS = 200, 45, 260, 12
_LEFT_CHARACTERS, _RIGHT_CHARACTERS, _PIECE_CHARACTERS = 60, 16, 400
_TOPIC_TOKENS, _NEAR_MISS_TOKENS = 20_000, 5_000
_TOPIC_ROUNDS = 4


@dataclass(frozen=True)
class Samples:
    """In a positive only the marked tokens are evidence, so no context can be needed to reach the threshold."""

    positives: list[Passage]
    exact: list[Passage]  # more positives, with the name spelled as listed
    negatives: list[Passage]


class Sampler:
    def __init__(self, framer: Framer, rng: random.Random) -> None:
        self._framer, self._rng, words = framer, rng, wording()
        self._user = user = framer.user()
        # Every place that text can stand in a request, with its share of the samples.
        self._frames = {
            user: 0.4,
            Frame(): 0.22,
            Frame(user.before + words.filler, user.after, user.templated): 0.1,
            **{framer.user(system): 0.05 for system in words.systems[:2]},
            **{framer.assistant(prompt): 0.06 for prompt in words.lead_ins},
        }

    def samples(self, subject: Subject, share: float) -> Samples:
        """`share` scales the number of passages down when a set has many subjects."""
        return self._person(subject, share) if subject.names else Samples(self._topic(subject.examples), [], [])

    def near_misses(self, examples: Sequence[Exchange]) -> list[Passage]:
        passages = (
            self._framer.exchange(self._user, row.prompt[: 2 * _PIECE_CHARACTERS], row.response[:_PIECE_CHARACTERS])
            for row in examples
        )
        return _up_to(_NEAR_MISS_TOKENS, passages)

    def _person(self, subject: Subject, share: float) -> Samples:
        rng, matcher = self._rng, TermMatcher({"": subject.names})
        carriers = [form.format(name="\0").split("\0") for form in wording().carriers]
        quoted = [
            [_last_words(text[: match.start], _LEFT_CHARACTERS), text[match.end :]]
            for example in subject.examples[:100]
            for text in (example.prompt, example.response)
            for match in matcher.find(text)[:2]
        ]

        def place(name: str, positive: bool) -> Passage:
            left, right = rng.choice(quoted if quoted and rng.random() < 0.4 else carriers)
            case = rng.random()
            left, name = left.lower() if case < 0.2 else left, recase(name, case)
            # The model reads left to right, so what follows a name cannot change its states.
            text = left + name + ("" if positive else right[:_RIGHT_CHARACTERS])
            return self._framer.passage(self._frame(), text, (len(left), len(left) + len(name)))

        names = cycle(subject.names)
        positives = [place(respell(next(names), rng), True) for _ in range(int(_POSITIVES * share))]
        sources = cycle([Namesakes(name, rng) for name in subject.names])
        drawn = (next(sources).draw() for _ in range(int(_NAMESAKES * share)))
        others = [name for name in drawn if name and not matcher.find(name)]
        negatives = [place(name, False) for name in others]
        for example, other in zip(subject.examples[: int(_TWINS * share)], others, strict=False):
            prompt, response = (
                _swap(text, matcher, other)[: _PIECE_CHARACTERS // 2] for text in (example.prompt, example.response)
            )
            if not matcher.find(f"{prompt}\n{response}"):
                negatives.append(self._framer.exchange(self._user, prompt, response))
        exact = []
        for index, (left, _) in enumerate(rng.sample(carriers, int(_EXACT * share))):
            text = left + next(names)
            # A name is read least surely in the first few tokens of a raw text.
            exact.append(self._framer.passage(self._frame() if index % 3 else Frame(), text, (len(left), len(text))))
        return Samples(positives, exact, negatives)

    def _topic(self, examples: Sequence[Exchange]) -> list[Passage]:
        def passages() -> Iterator[Passage]:
            for round_ in range(_TOPIC_ROUNDS):
                for example in examples:
                    # A short answer, such as "Yes.", says nothing of the topic.
                    for text in [example.prompt, example.response][: 1 + (len(example.response) > 40)]:
                        start = self._rng.randrange(max(1, len(text) - _PIECE_CHARACTERS)) if round_ else 0
                        text = text[start : start + _PIECE_CHARACTERS]
                        yield self._framer.passage(self._frame(), text.lower() if round_ == 1 else text)

        return _up_to(_TOPIC_TOKENS, passages())

    def _frame(self) -> Frame:
        return self._rng.choices(list(self._frames), list(self._frames.values()))[0]


def _up_to(tokens: int, passages: Iterator[Passage]) -> list[Passage]:
    kept = []
    for passage in passages:
        kept.append(passage)
        tokens -= len(passage.tokens) - passage.opening
        if tokens <= 0:
            break
    return kept


def _last_words(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[-characters:].split(" ", 1)[-1]


def _swap(text: str, matcher: TermMatcher, other: str) -> str:
    end = len(text)
    for match in reversed(matcher.find(text)):
        if match.end <= end:  # matches of aliases may overlap
            text, end = text[: match.start] + other + text[match.end :], match.start
    return text
