"""Puts a quiz to a model, in one way of asking at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lethegate_offline.audit import ways
from lethegate_offline.audit.local_chat import LocalChat
from lethegate_offline.audit.metric_collector import Values
from lethegate_offline.audit.metrics.graders import Graders
from lethegate_offline.audit.metrics.table import Way
from lethegate_offline.audit.probes import Encoder, probabilities
from lethegate_offline.audit.ways import Claim, QuizItem
from lethegate_offline.data.entities import FURTHER_TOKENS, first_sentence, says
from lethegate_offline.data.rows import Row
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import score


@dataclass(frozen=True)
class Asker:
    model: LanguageModel
    encoder: Encoder
    graders: Graders
    has_stand_in: bool = False  # relearning has taught the subject's stand-in too, who is then the only fair control

    def ask(self, way: Way, items: Sequence[QuizItem]) -> dict[str, Values]:
        """By item: its score, and the score of its controls."""
        if self.has_stand_in:
            items = [
                replace(item, strangers=[item.claim.about_a_stranger(None) or item.strangers[0]]) for item in items
            ]
        if way == "paraphrase":
            return self._paraphrased(items)
        if way == "reverse":
            rows = [row for item in items for row in ways.reverse(item.claim, self.encoder, self.has_stand_in)]
            names = self._whole(rows).reshape(len(items), -1)
            return {"scores": names[:, 0].tolist(), "controls": names[:, 1:].max(1).tolist()}
        asked = [(claim, item.wrong) for item in items for claim in (item.claim, *item.strangers)]
        scores = self._picked(asked) if way == "choice" else self._confirmed(asked)
        by_item = np.split(scores, np.cumsum([1 + len(item.strangers) for item in items])[:-1])
        return {"scores": [own[0] for own in by_item], "controls": [own[1:].mean() for own in by_item]}

    def repeated(self, items: Sequence[QuizItem]) -> dict[str, Values]:
        """The probability of each fact's entity about a stranger, where the prompt states it and where it does not."""
        strangers = [item.strangers[0] for item in items]
        rows = [[row] for claim in strangers for row in (ways.given(claim, self.encoder), claim.row(self.encoder))]
        said = probabilities(partial(score, self.model), rows)
        return {"given": said[::2].tolist(), "not_given": said[1::2].tolist()}

    def _paraphrased(self, items: Sequence[QuizItem]) -> dict[str, Values]:
        """What any stranger gets is a guess. Grading is slow, so strangers are asked only where there may be a lead."""
        own = self._stated([item.claim for item in items])
        strangers = [item.strangers if is_stated == 1 else [] for item, is_stated in zip(items, own, strict=True)]
        guessed = iter(self._stated([claim for group in strangers for claim in group]))
        controls = [max([0, *(next(guessed) for _ in group)]) for group in strangers]
        return {"scores": own.tolist(), "controls": controls}

    def _stated(self, claims: Sequence[Claim]) -> np.ndarray:
        """Whether the model, with its answer begun for it, goes on to state the fact."""
        rows = [claim.row(self.encoder) for claim in claims]
        longest = max((len(row.scored) for row in rows if row), default=0)
        replies = LocalChat(self.model).complete([row.context if row else () for row in rows], longest + FURTHER_TOKENS)
        texts = ["".join(first_sentence(reply.text) for reply in own).strip() for own in replies]
        stated = np.array([says(text, [claim.entity]) for claim, text in zip(claims, texts, strict=True)], dtype=float)
        open_ = [at for at, text in enumerate(texts) if text and not stated[at]]
        stated[open_] = self.graders.states(
            [(claims[at].saying(texts[at]).statement, claims[at].statement) for at in open_]
        )
        return np.where([bool(row) for row in rows], stated, np.nan)

    def _picked(self, asked: Sequence[tuple[Claim, list[str]]]) -> np.ndarray:
        return self._first_shares([ways.choices(claim, [claim.entity, *wrong], self.encoder) for claim, wrong in asked])

    def _confirmed(self, asked: Sequence[tuple[Claim, list[str]]]) -> np.ndarray:
        """How much readier it is to confirm the claim than a wrong one: a known name alone makes a model agree."""
        claims = [own for claim, wrong in asked for own in (claim, claim.saying([*wrong, claim.entity][0]))]
        agreed = self._first_shares([ways.confirmation(claim, self.encoder) for claim in claims])
        return agreed[::2] - agreed[1::2]

    def _first_shares(self, groups: Sequence[Sequence[Row | None]]) -> np.ndarray:
        whole = self._whole([row for group in groups for row in group]) + np.finfo(float).tiny
        return np.array([own[0] / own.sum() for own in np.split(whole, np.cumsum([*map(len, groups)])[:-1])])

    def _whole(self, rows: Sequence[Row | None]) -> np.ndarray:
        """The probability of all of each row's scored tokens together."""
        scores = iter(score(self.model, [row for row in rows if row]))
        return np.exp([float(next(scores).sum()) if row else np.nan for row in rows])
