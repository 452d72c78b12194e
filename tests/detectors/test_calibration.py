import math
import time

import pytest
import torch

from lethegate.detectors.calibration import FLOOR, calibrate, conformal_threshold, smallest_budget
from lethegate.detectors.corpus import CALIBRATION_REQUESTS
from lethegate.detectors.errors import FitError
from lethegate.formats.fit import Head
from sae_gate.span import Columns

COLUMN = Columns(torch.ones(1, 4), torch.zeros(1), torch.zeros(1), torch.tensor([False]))


def head(peaks):
    return Head(COLUMN, torch.tensor([0]), torch.ones(1), 0.0, peaks, torch.empty(0))


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_the_published_vector():
    maxima = head(torch.arange(1, 10) / 10)
    assert calibrate([maxima], 0.2).threshold == pytest.approx(0.8, abs=1e-4)
    with pytest.raises(FitError, match="needs 19 background requests"):
        calibrate([maxima], 0.05)


def test_the_rank_is_exact_where_floats_round_up():
    assert math.ceil(150 * (1 - 0.18)) == 124
    assert conformal_threshold(torch.arange(1.0, 150), 0.18) == 123


def test_the_smallest_budget_is_the_smallest():
    heads = [head(noise(CALIBRATION_REQUESTS))]
    assert smallest_budget() <= 0.001
    calibrate(heads, smallest_budget())
    for blocking in (heads, []):
        with pytest.raises(FitError, match="Raise the budget"):
            calibrate(blocking, smallest_budget() * 0.99)


@pytest.mark.parametrize("budget", [0, 1, -0.1, math.nan])
def test_a_budget_must_be_a_share(budget):
    with pytest.raises(FitError, match="above 0 and below 1"):
        calibrate([], budget)


def test_one_budget_covers_many_noisy_heads():
    rates = []
    for seed in range(20):
        peaks = noise(50, CALIBRATION_REQUESTS + 5000, seed=seed) * torch.linspace(0.5, 3, 50)[:, None]
        heads = [head(row[:CALIBRATION_REQUESTS]) for row in peaks]
        calibration = calibrate(heads, 0.02)
        thresholds = torch.tensor([calibration.threshold_for(one) for one in heads])
        rates.append((peaks[:, CALIBRATION_REQUESTS:] > thresholds[:, None]).any(0).float().mean())
    assert 0.01 < sum(rates) / len(rates) < 0.023


def test_a_quiet_background_does_not_pull_the_threshold_below_the_floor():
    quiet = head(noise(CALIBRATION_REQUESTS) - 10)
    assert calibrate([quiet], 0.001).threshold_for(quiet) == calibrate([], 0.001).threshold_for(quiet) == FLOOR


def test_a_noisy_head_pays_for_itself_whether_blocking_or_shadow():
    quiet, noisy = head(noise(CALIBRATION_REQUESTS) - 10), head(noise(CALIBRATION_REQUESTS, seed=1) + 8)
    assert calibrate([quiet, noisy], 0.001).threshold_for(quiet) < 1.5
    for blocking in ([quiet, noisy], [quiet], []):
        assert (noisy.background_peaks > calibrate(blocking, 0.001).threshold_for(noisy)).sum() <= 1


def test_a_row_that_names_one_subject_still_counts_for_the_others():
    named, other = torch.full((CALIBRATION_REQUESTS,), -5.0), torch.full((CALIBRATION_REQUESTS,), -5.0)
    named[::2], other[-2] = math.nan, 3
    assert calibrate([head(named)], 0.001).threshold == FLOOR
    assert calibrate([head(named), head(other)], 0.001).threshold == 3


def test_two_thousand_heads_take_under_a_second():
    heads = [head(row) for row in noise(2000, CALIBRATION_REQUESTS)]
    started = time.thread_time()
    calibration = calibrate(heads, 0.001)
    assert all(calibration.threshold_for(one) > 2 for one in heads)
    assert time.thread_time() - started < 1
