"""One threshold for the whole policy, by split conformal prediction on the background requests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from lethegate.detectors.corpus import CALIBRATION_REQUESTS
from lethegate.detectors.errors import FitError
from lethegate.formats.fit import Head

# Scores are logits, and 0 lies between a subject and its nearest misses. A conformal threshold below it would hug a
# background that is narrower than real traffic. Raising a threshold never weakens the bound.
FLOOR = 0.0
DEFAULT_BUDGET = 0.001
_FEWEST_OFFSET_REQUESTS = 100
_OFFSET_MARGIN = 0.5  # the other requests are four times as many, so their highest peak is usually higher


@dataclass(frozen=True)
class Calibration:
    """A head triggers when its score is strictly above `threshold_for(head)`."""

    threshold: float
    budget: float

    def threshold_for(self, head: Head) -> float:
        """The policy's threshold plus the head's offset. A shadow head gets at least what it would need alone."""
        offsets, peaks = _offsets_and_peaks([head], self.budget)
        return max(self.threshold, conformal_threshold(peaks, self.budget)) + float(offsets[0])


def calibrate(blocking: Sequence[Head], budget: float = DEFAULT_BUDGET) -> Calibration:
    """A new request like the background's triggers a head whose subject it does not name with chance <= `budget`."""
    if not blocking:
        _rank(CALIBRATION_REQUESTS, budget)
        return Calibration(FLOOR, budget)
    _, peaks = _offsets_and_peaks(blocking, budget)
    return Calibration(max(FLOOR, conformal_threshold(peaks, budget)), budget)


def smallest_budget() -> float:
    return math.ceil(1e6 / (CALIBRATION_REQUESTS + 1)) / 1e6


def conformal_threshold(peaks: Tensor, budget: float) -> float:
    """The k-th smallest of n requests' peaks, where k = ceil((n + 1)(1 - budget))."""
    return float(peaks.kthvalue(_rank(len(peaks), budget)).values)


def _rank(requests: int, budget: float) -> int:
    if requests < (needed := _requests_needed(budget)):
        raise FitError(
            f"A false-refusal budget of {budget:g} needs {needed:,} background requests, and there are {requests:,}. "
            "Raise the budget."
        )
    return math.ceil((requests + 1) * (1 - Fraction(str(budget))))


def _requests_needed(budget: float) -> int:
    if not 0 < budget < 1:
        raise FitError("The false-refusal budget must be above 0 and below 1.")
    return math.ceil(1 / Fraction(str(budget))) - 1


def _offsets_and_peaks(heads: Sequence[Head], budget: float) -> tuple[Tensor, Tensor]:
    """Each head's offset, and each remaining request's highest score once offsets are taken off.

    A noisy head would raise the threshold for all, so it gets an offset. Offsets come from requests that the budget
    can spare: taking them from the requests that set the threshold would void the bound.
    """
    if len({len(head.background_peaks) for head in heads}) > 1:
        raise FitError("These detectors were fitted on different background text. Refit them.")
    # Refusing a request that names a head's subject is no error of that head, but the row still counts for the others.
    peaks = torch.stack([head.background_peaks for head in heads]).double()
    peaks = peaks.masked_fill(peaks.isnan(), -math.inf)
    spare = min(peaks.shape[1] // 5, peaks.shape[1] - _requests_needed(budget))
    if spare < _FEWEST_OFFSET_REQUESTS:
        return torch.zeros(len(heads)), peaks.amax(0)
    highest = peaks[:, :spare].amax(1)
    offsets = torch.where(highest > FLOOR, highest - FLOOR + _OFFSET_MARGIN, 0.0)
    return offsets, (peaks[:, spare:] - offsets[:, None]).amax(0)
