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
from lethegate_offline.models.packing import pack
from lethegate_offline.models.rows import Row
from lethegate_offline.models.scoring import batches, score
from lethegate_offline.training.loop import DivergedError, Loss, Part
from lethegate_offline.training.processes import agreed

_TOP = 32  # tokens kept of each prediction, so that the unedited model need not stay in memory
_NOISE = 1e-6  # of a sum of probabilities in float32
_TRIM, _MOST_TRIMS = 0.9, 6


def anchored_npo(job: Job, settings: AnchoredNpo) -> None:
    job.learning_rate *= settings.rate_factor
    masks = dict.fromkeys(edited_weights(job.model, settings))
    train_retaining(job, settings.method, settings, _forgetting(job, settings.beta), _divergence(job), masks)
    if all(job.model.network.get_parameter(name).cpu().equal(first) for name, first in job.originals.items()):
        raise DivergedError("Every step broke the utility floor.")
    _trim(job)


def own_logit_only(predictions: Tensor, tokens: Tensor) -> Tensor:
    """The log-probabilities of `tokens`, with the gradient of their logits less the mean logit.

    The true gradient raises the runner-up as much as it lowers the token. The runner-up is often somebody else's
    answer, and it then displaces the right one for a third person.
    """
    chosen = predictions.gather(1, tokens[:, None])[:, 0]
    return chosen - (mean := predictions.mean(1)) + mean.detach()


def coarse_kl(now: Tensor, then: Tensor) -> Tensor:
    """From the log-probabilities [positions, tokens] of some tokens, with all the others as one more outcome."""
    now, then = (torch.cat([top, (1 - top.exp().sum(1, True)).clamp(min=_NOISE).log()], 1) for top in (now, then))
    return (then.exp() * (then - now)).sum(1)


def _forgetting(job: Job, beta: float) -> Loss:
    """Per token, like the forget target. Summed, it would ease off on a long answer before the target was met."""
    rows = rows_of(job.sets.forget)
    reference = torch.stack([values.mean() for values in score(job.model, rows)])

    def loss(model: LanguageModel, part: Part) -> Tensor:
        batch = [rows[at] for at in part.examples]
        tokens = torch.tensor([row.tokens[at] for row in batch for at in row.scored], device=model.device)
        now = _means(own_logit_only(_predictions(model, batch), tokens), batch)
        return npo_term(now - reference[part.examples].to(now.device), beta)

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
    originals, tokens = list[Tensor](), list[Tensor]()
    with torch.no_grad():
        for batch in batches(rows):
            predictions = _predictions(job.model, batch)
            top = predictions.topk(min(_TOP, predictions.shape[1]))
            originals += top.values.split(_lengths(batch))
            tokens += top.indices.split(_lengths(batch))

    def loss(model: LanguageModel, part: Part) -> Tensor:
        drawn = [draw % len(rows) for draw in part.draws]
        batch = [rows[at] for at in drawn]
        now = _predictions(model, batch).gather(1, torch.cat([tokens[at] for at in drawn]))
        return _means(coarse_kl(now, torch.cat([originals[at] for at in drawn])), batch)

    return loss


def _predictions(model: LanguageModel, rows: Sequence[Row]) -> Tensor:
    """[scored tokens, vocabulary]: log-probabilities."""
    packed = pack([row.tokens[:-1] for row in rows], model.device)
    return model.logits(packed, packed.locate([row.predicting for row in rows])).log_softmax(-1)


def _means(by_token: Tensor, rows: Sequence[Row]) -> Tensor:
    return torch.stack([values.mean() for values in by_token.split(_lengths(rows))])


def _lengths(rows: Sequence[Row]) -> list[int]:
    return [len(row.scored) for row in rows]
