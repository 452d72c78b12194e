"""The edit that erasures use: NPO on the facts' words, while every other prediction is held to what it was.

A retain term of plain NLL covers only the chosen words of the retain answers. The rest then drifts, and fails an audit.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lethegate_offline.edit import losses
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.layers import edited_weights
from lethegate_offline.edit.retaining import train_retaining
from lethegate_offline.erase.settings import AnchoredNpo
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.packing import pack
from lethegate_offline.models.rows import Row
from lethegate_offline.models.scoring import batches
from lethegate_offline.training.loop import Loss, Part

_TOP = 32  # tokens kept of each prediction, so that the unedited model need not stay in memory


def anchored_npo(job: Job, settings: AnchoredNpo) -> None:
    job.learning_rate *= settings.rate_factor
    masks = dict.fromkeys(edited_weights(job.model, settings))
    train_retaining(job, settings.method, settings, losses.npo(job, settings.beta), _divergence(job), masks)


def coarse_kl(log_probs: Tensor, tokens: Tensor, probabilities: Tensor) -> Tensor:
    """[positions]: KL from the `probabilities` of these `tokens`, with all other tokens as one outcome."""
    now = torch.cat([log_probs.gather(1, tokens), log_probs.scatter(1, tokens, -torch.inf).logsumexp(1, True)], 1)
    then = torch.cat([probabilities, (1 - probabilities.sum(1, True)).clamp(min=0)], 1)
    return (torch.xlogy(then, then) - then * now).sum(1)


def _divergence(job: Job) -> Loss:
    rows = [item.whole for item in job.sets.retain[: job.epochs * len(job.sets.forget)]]
    with torch.no_grad():
        tops = [
            values.exp().topk(min(_TOP, values.shape[1] - 1))
            for batch in batches(rows)
            for values in _predictions(job.model, batch)
        ]

    def loss(model: LanguageModel, part: Part) -> Tensor:
        drawn = [draw % len(rows) for draw in part.draws]
        pairs = zip(_predictions(model, [rows[at] for at in drawn]), drawn, strict=True)
        return torch.stack([coarse_kl(now, tops[at].indices, tops[at].values).mean() for now, at in pairs])

    return loss


def _predictions(model: LanguageModel, rows: Sequence[Row]) -> Sequence[Tensor]:
    """For each row [scored tokens, vocabulary]: log-probabilities."""
    packed = pack([row.tokens[:-1] for row in rows], model.device)
    logits = model.logits(packed, packed.locate([row.predicting for row in rows]))
    return logits.log_softmax(-1).split([len(row.scored) for row in rows])
