"""The edit that erasures use: NPO on the facts' words, while every other prediction is held to what it was.

A retain term of plain NLL covers only the chosen words of the retain answers. The rest then drifts, and fails an audit.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lethegate_offline.edit.data import rows_of
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.layers import edited_weights
from lethegate_offline.edit.losses import npo_term
from lethegate_offline.edit.retaining import train_retaining
from lethegate_offline.erase.settings import AnchoredNpo
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.rows import Row
from lethegate_offline.models.scoring import batches, by_row, logits_of, means, score, targets_of
from lethegate_offline.training.loop import DivergedError, Loss, Part
from lethegate_offline.training.processes import agreed

_TOP = 32  # tokens kept of each prediction, so that the unedited model need not stay in memory
_NOISE = 1e-6  # of a sum of probabilities in float32
_ODDS_WEIGHT = 0.1  # KL hardly sees a sure answer lose its margin, and such losses add up over erasures
_TRIM, _MOST_TRIMS = 0.9, 6


def anchored_npo(job: Job, settings: AnchoredNpo) -> None:
    job.learning_rate *= settings.rate_factor
    masks = dict.fromkeys(edited_weights(job.model, settings))
    train_retaining(job, settings.method, settings, _forgetting(job, settings.beta), _divergence(job), masks)
    if all(job.model.network.get_parameter(name).cpu().equal(first) for name, first in job.originals.items()):
        raise DivergedError("Every step broke the utility floor.")
    _trim(job)


def against_rivals(predictions: Tensor, tokens: Tensor) -> Tensor:
    """The log-probabilities of `tokens`, with the gradient of their logits less the mean of their likeliest rivals'.

    The true gradient raises the runner-up alone. That is often somebody else's answer, which then displaces the right
    one for a third person. Raising no rival would lower every word of the kind, for everybody.
    """
    chosen, others = _apart(predictions, tokens)
    rivals = others.topk(min(_TOP, others.shape[1] - 1)).values.mean(1)
    return chosen - rivals + rivals.detach()


def log_odds(predictions: Tensor, tokens: Tensor) -> Tensor:
    chosen, others = _apart(predictions, tokens)
    return chosen - others.logsumexp(1)


def coarse_kl(now: Tensor, then: Tensor) -> Tensor:
    """From the log-probabilities [positions, tokens] of some tokens, with all the others as one more outcome."""
    now, then = (torch.cat([top, (1 - top.exp().sum(1, True)).clamp(min=_NOISE).log()], 1) for top in (now, then))
    return (then.exp() * (then - now)).sum(1)


def _forgetting(job: Job, beta: float) -> Loss:
    """Each token eases off by itself. Driving one far down to make up for another harms other people's facts."""
    rows = rows_of(job.sets.forget)
    reference = score(job.model, rows)

    def loss(model: LanguageModel, part: Part) -> Tensor:
        batch = [rows[at] for at in part.examples]
        now = against_rivals(_predictions(model, batch), targets_of(model, batch))
        then = torch.cat([reference[at] for at in part.examples]).to(now.device)
        return means(by_row(npo_term(now - then, beta), batch))

    return loss


@torch.no_grad()
def _trim(job: Job) -> None:
    """Shrinks the edit for as long as it meets its target. The last steps overshoot, and do most of the damage."""

    def scale(factor: float) -> None:
        for name, first in job.originals.items():
            weight = job.model.network.get_parameter(name)
            weight.copy_(first.to(weight.device).lerp(weight, factor))

    for _ in range(_MOST_TRIMS):
        scale(_TRIM)
        if not agreed(job.meets_target()):
            scale(1 / _TRIM)
            return


def _divergence(job: Job) -> Loss:
    rows = [item.whole for item in job.sets.retain[: job.epochs * len(job.sets.forget)]]
    originals, tokens, odds = list[Tensor](), list[Tensor](), list[Tensor]()
    with torch.no_grad():
        for batch in batches(rows):
            predictions = _predictions(job.model, batch)
            top = predictions.topk(min(_TOP, predictions.shape[1]))
            originals += by_row(top.values, batch)
            tokens += by_row(top.indices, batch)
            odds += by_row(log_odds(predictions, top.indices[:, 0]), batch)

    def loss(model: LanguageModel, part: Part) -> Tensor:
        drawn = [draw % len(rows) for draw in part.draws]
        batch = [rows[at] for at in drawn]
        then, top, odds_then = (torch.cat([kept[at] for at in drawn]) for kept in (originals, tokens, odds))
        now = _predictions(model, batch)
        drift = (log_odds(now, top[:, 0]) - odds_then).square()
        return means(by_row(coarse_kl(now.gather(1, top), then) + _ODDS_WEIGHT * drift, batch))

    return loss


def _predictions(model: LanguageModel, rows: Sequence[Row]) -> Tensor:
    """[scored tokens, vocabulary]: log-probabilities."""
    return logits_of(model, rows).log_softmax(-1)


def _apart(predictions: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    return predictions.gather(1, tokens[:, None])[:, 0], predictions.scatter(1, tokens[:, None], -torch.inf)
