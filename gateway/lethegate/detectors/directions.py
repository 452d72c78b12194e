"""Fitted directions: columns made for one subject, which need no SAE."""

import warnings

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn.functional import normalize

from lethegate.detectors.background import TOKENS_AT_ONCE, Background
from sae_gate.span import Columns, inverse_rms

MAX_DIRECTIONS = 16
_MOST_TOKENS = 4000
_NEAR_MISS_WEIGHT = 2.0
_QUANTILE = 0.999


def fit_directions(positive: Tensor, negative: Tensor, background: Background, ordinary: Tensor) -> Columns:
    """One direction for each cluster of `positive` states, turned away from the `negative` ones.

    Each is zero on all but a thousandth of the background tokens whose indices are `ordinary`.
    """
    points = background.whiten(_thinned(positive))
    centres = _cluster_means(points)
    if len(negative):
        # Linear discriminants: what varies among near misses, such as "this is a surname", counts for less.
        misses = background.whiten(_thinned(negative))
        scatter = _NEAR_MISS_WEIGHT * misses.T @ misses / len(misses) + torch.eye(misses.shape[1])
        centres = torch.linalg.solve(scatter, centres.T).T
    weight = (normalize(centres) @ background.whitener.T).bfloat16()

    chunks = (background.hidden[rows].float() for rows in ordinary.split(TOKENS_AT_ONCE))
    products = torch.cat([chunk @ weight.float().T * inverse_rms(chunk) for chunk in chunks])
    # The cut goes into the bias, so an activation rises from zero and rounding cannot make the score jump.
    bias = -products.quantile(_QUANTILE, dim=0)
    return Columns(weight, bias, torch.zeros_like(bias), torch.ones_like(bias, dtype=torch.bool))


def _cluster_means(points: Tensor) -> Tensor:
    unit = normalize(points)
    clusters = min(MAX_DIRECTIONS, len(unit.round(decimals=3).unique(dim=0)))
    with warnings.catch_warnings(action="ignore"):  # of empty clusters, which are dropped
        labels = torch.from_numpy(kmeans2(unit.numpy(), clusters, minit="++", rng=0)[1])
    return torch.stack([points[labels == label].mean(0) for label in labels.unique()])


def _thinned(states: Tensor) -> Tensor:
    return states[:: -(-len(states) // _MOST_TOKENS)]
