"""Non-negative, sparse logistic weights, with the loss taken over the hardest negatives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import softplus

_L1 = 0.002
_FIRM_MARGIN = 4.0
_ITERATIONS = 150


@dataclass(frozen=True)
class Loss:
    positive_weight: float  # against each group of negatives, which holds only the hardest
    l2: float


NAME_LOSS = Loss(positive_weight=3.0, l2=0.0005)
# A topic has true neighbours in harmless text. Spreading its evidence keeps one keyword from triggering, and keeps
# its scores small, so that those neighbours barely raise the threshold that it shares with other heads.
TOPIC_LOSS = Loss(positive_weight=1.0, l2=0.02)


def fit_weights(
    positives: Tensor, firm: int, negatives: Sequence[tuple[Tensor, int]], scale: Tensor, terms: Loss
) -> tuple[Tensor, float]:
    """Weights [columns] and a bias.

    `positives` is [examples, windows, columns], and each example is judged by its best window. Each group of
    `negatives` is [windows, columns] with how many of its highest windows count: in a plain mean the rare window that
    looks like the subject would go unnoticed, and it is the one that sets the policy's threshold.
    The first `firm` positives should pass by a margin, so that a raised threshold still catches them.
    A weight is penalised by what it adds when its column reaches `scale`.
    """
    groups = [(windows / scale, min(hardest, len(windows))) for windows, hardest in negatives if len(windows)]
    positives = positives / scale

    @torch.enable_grad()
    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        weights, bias = parameters[:-1], parameters[-1]
        scores = (positives @ weights).amax(1) + bias
        loss = terms.positive_weight * softplus(-scores).mean()
        if firm:
            loss = loss + softplus(_FIRM_MARGIN - scores[:firm]).mean()
        for windows, hardest in groups:
            loss = loss + softplus((windows @ weights).topk(hardest).values + bias).mean()
        loss = loss + _L1 * weights.sum() + terms.l2 * weights.square().sum()
        loss.backward()
        assert parameters.grad is not None
        return loss.item(), parameters.grad.double().numpy()

    start = np.append(np.full(len(scale), 0.1), -1.0)
    bounds = [(0, None)] * len(scale) + [(None, None)]
    best = minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": _ITERATIONS}
    ).x
    return torch.tensor(best[:-1], dtype=torch.float32) / scale, float(best[-1])
