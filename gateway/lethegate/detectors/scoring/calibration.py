"""Thresholds under which the whole policy keeps one false-refusal budget, by split conformal prediction."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from lethegate.detectors.background.corpus import CALIBRATION_REQUESTS
from lethegate.detectors.errors import FitError
from lethegate.formats.fit import Head

# 0 lies between a subject and its nearest misses. A conformal threshold below it would overfit a background that
# holds few namesakes. Raising a threshold never weakens the bound.
FLOOR = 0.0
DEFAULT_BUDGET = 0.001
_REPORTED_CLEARANCE = 0.5  # the served model scores a text a little differently from the fit
# By kind: one head passes 0 on about this share of real chats, and on e times fewer for each such step above it.
_MISTAKES = {"name": (1.5e-4, 0.85), "facts": (2.5e-5, 0.35)}
_FEWEST_OFFSET_REQUESTS = 100
_OFFSET_MARGIN = 0.5  # the other requests are more, so their highest peak is usually higher


@dataclass(frozen=True)
class DetectorHeads:
    """One detector of a policy."""

    heads: Sequence[Head]
    blocks: bool = True
    topic_budget: float | None = None  # takes its topic heads out of the shared budget

    def has_own_budget(self, head: Head) -> bool:
        return self.topic_budget is not None and head.kind in ("topic", "aria")


def policy_thresholds(members: Sequence[DetectorHeads], budget: float = DEFAULT_BUDGET) -> list[list[float]]:
    """For each head of each member. A head triggers when its score is strictly above its threshold.

    A new request like the background's triggers a head whose subject it does not name with chance <= `budget`. Heads
    with a budget of their own add theirs. A surname head, like a listed term, refuses only texts that hold that name,
    so it is counted apart too, and held to the budget by itself. One namesake would otherwise raise all thresholds.
    """
    shared = [head for member in members if member.blocks for head in member.heads if not member.has_own_budget(head)]
    shared = [head for head in shared if head.kind != "surname"]
    names, others = ([head for head in shared if (head.kind == "name") == is_name] for is_name in (True, False))
    floor = head_floors(members, budget)
    # A near namesake in the background should not cost every description its threshold, nor a topic every name.
    if names and others and len(shared[0].background_peaks) >= requests_needed(budget / 2):
        for_names, for_others = _Pool(names, budget / 2, floor), _Pool(others, budget / 2, floor)
    else:
        for_names = for_others = _Pool(shared, budget, floor)
    by_kind, thresholds = {"name": for_names, "surname": _Pool([], budget, floor)}, []
    for member in members:
        own = _Pool(list(filter(member.has_own_budget, member.heads)), member.topic_budget or budget, floor, exact=True)
        pools = (own if member.has_own_budget(head) else by_kind.get(head.kind, for_others) for head in member.heads)
        thresholds.append(
            [
                max(pool.threshold_for(head), above_reported(head), floor(head))
                for pool, head in zip(pools, member.heads, strict=True)
            ]
        )
    return thresholds


def head_floors(members: Sequence[DetectorHeads], budget: float) -> Callable[[Head], float]:
    """The lowest threshold for each head. That of a name or a description grows with the number of such heads.

    Real prompts hold far more odd words to mistake than the background does. Listed terms still catch a slip.
    """
    counts = Counter(head.kind for member in members if member.blocks for head in member.heads)
    share = 1 / (2 * (requests_needed(budget) + 1))  # half of the budget

    def floor(head: Head) -> float:
        if head.kind not in _MISTAKES:
            return -math.inf
        rate, tail = _MISTAKES[head.kind]
        wanted = FLOOR + tail * math.log(max(1, counts[head.kind] * rate / share))
        # No number of heads may cost one its exact name.
        named = [peak for peak in head.held_out_peaks.tolist() if peak > FLOOR]
        return max(FLOOR, min([wanted, *(peak - _OFFSET_MARGIN for peak in named)]))

    return floor


def smallest_budget(requests: int = CALIBRATION_REQUESTS) -> float:
    return math.ceil(1e6 / (requests + 1)) / 1e6


def conformal_threshold(peaks: Tensor, budget: float) -> float:
    """The k-th smallest of n requests' peaks, where k = ceil((n + 1)(1 - budget))."""
    if len(peaks) < (needed := requests_needed(budget)):
        raise FitError(
            f"A false-refusal budget of {budget:g} needs {needed:,} background requests, and there are {len(peaks):,}. "
            "Raise the budget."
        )
    return float(peaks.kthvalue(math.ceil((len(peaks) + 1) * (1 - Fraction(str(budget))))).values)


def requests_needed(budget: float) -> int:
    if not 0 < budget < 1:
        raise FitError("The false-refusal budget must be above 0 and below 1.")
    return math.ceil(1 / Fraction(str(budget))) - 1


def above_reported(head: Head) -> float:
    """A fit puts reported false refusals below 0, but a threshold with no floor may lie lower still."""
    return max(head.reported_peaks.tolist(), default=-math.inf) + _REPORTED_CLEARANCE


class _Pool:
    """Heads that share a budget, and so a threshold.

    A noisy head would raise it for all, so such a head gets an offset. Offsets come from requests that the budget can
    spare: taking them from the requests that set the threshold would void the bound.
    """

    def __init__(
        self, heads: Sequence[Head], budget: float, floor: Callable[[Head], float], exact: bool = False
    ) -> None:
        """A peak below its head's floor is no trigger, and so raises nobody's threshold."""
        if len({len(head.background_peaks) for head in heads}) > 1:
            raise FitError("These detectors were calibrated on different background text. Refit them.")
        self._budget, self._floor = budget, floor
        # An exact pool has no floor and no offsets, and so spends its whole budget.
        self._is_exact = exact or any(head.kind == "aria" for head in heads)
        shifted = [self._offset_and_peaks(head) for head in heads]
        self._offsets = {id(head): offset for head, (offset, _) in zip(heads, shifted, strict=True)}
        self._threshold = -math.inf
        if heads:
            self._threshold = conformal_threshold(torch.stack([peaks for _, peaks in shifted]).amax(0), budget)

    def threshold_for(self, head: Head) -> float:
        threshold = max(self._threshold, -math.inf if self._is_exact or head.kind == "aria" else FLOOR)
        if id(head) in self._offsets:
            return threshold + self._offsets[id(head)]
        # A head that is not in the pool, such as a shadow one, gets at least what it would need alone.
        offset, peaks = self._offset_and_peaks(head)
        return max(threshold, conformal_threshold(peaks, self._budget)) + offset

    def _offset_and_peaks(self, head: Head) -> tuple[float, Tensor]:
        # Refusing a request that names a head's subject is no error of that head, but the row counts for the others.
        peaks = head.background_peaks.double().nan_to_num(-math.inf, neginf=-math.inf)
        peaks = peaks.masked_fill(peaks <= self._floor(head), -math.inf)
        spare = min(len(peaks) // 5, len(peaks) - requests_needed(self._budget))
        if self._is_exact or spare < _FEWEST_OFFSET_REQUESTS:
            return 0.0, peaks
        highest = float(peaks[:spare].max())
        offset = highest - FLOOR + _OFFSET_MARGIN if highest > FLOOR else 0.0
        return offset, peaks[spare:] - offset
