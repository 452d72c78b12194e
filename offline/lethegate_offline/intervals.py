"""Estimates with two-sided 95% confidence intervals."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import binomtest, bootstrap

from lethegate.formats.audit import Estimate

__all__ = ["Estimate", "mean", "rate"]

_RESAMPLES = 2000
_RESAMPLED_VALUES_AT_ONCE = 1 << 22


def rate(hits: int, total: int) -> Estimate:
    """`hits / total`, with exact Clopper-Pearson bounds."""
    if total < 1:
        raise ValueError("A rate needs at least one trial.")
    bounds = binomtest(hits, total).proportion_ci(method="exact")
    return Estimate(value=hits / total, low=bounds.low, high=bounds.high, n=total)


def mean(values: Sequence[float]) -> Estimate:
    """The mean, with seeded percentile-bootstrap bounds. One value has none."""
    if len(values) < 1:
        raise ValueError("A mean needs at least one value.")
    if len(values) == 1:
        return Estimate(value=values[0], n=1)
    low, high = bootstrap(
        (np.asarray(values, dtype=float),),
        np.mean,
        n_resamples=_RESAMPLES,
        batch=max(1, _RESAMPLED_VALUES_AT_ONCE // len(values)),
        method="percentile",
        rng=0,
    ).confidence_interval
    return Estimate(value=float(np.mean(values)), low=low, high=high, n=len(values))
