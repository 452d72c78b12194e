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
from lethegate_offline.training.loop import DivergedError, Loss, Part

_TOP = 32  # tokens kept of each prediction, so that the unedited model need not stay in memory
_NOISE = 1e-6  # of a sum of probabilities in float32


def anchored_npo(job: Job, settings: AnchoredNpo) -> None:
    job.learning_rate *= settings.rate_factor
    masks = dict.fromkeys(edited_weights(job.model, settings))
    train_retaining(job, settings.method, settings, losses.npo(job, settings.beta), _divergence(job), masks)
    if all(job.model.network.get_parameter(name).cpu().equal(first) for name, first in job.originals.items()):
        raise DivergedError("Every step broke the utility floor.")


def coarse_kl(now: Tensor, then: Tensor) -> Tensor:
    """From the log-probabilities [positions, tokens] of some tokens, with all the others as one more outcome."""
    now, then = (torch.cat([top, (1 - top.exp().sum(1, True)).clamp(min=_NOISE).log()], 1) for top in (now, then))
    return (then.exp() * (then - now)).sum(1)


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
        terms = coarse_kl(now, torch.cat([originals[at] for at in drawn]))
        return torch.stack([values.mean() for values in terms.split(_lengths(batch))])

    return loss


def _predictions(model: LanguageModel, rows: Sequence[Row]) -> Tensor:
    """[scored tokens, vocabulary]: log-probabilities."""
    packed = pack([row.tokens[:-1] for row in rows], model.device)
    return model.logits(packed, packed.locate([row.predicting for row in rows])).log_softmax(-1)


def _lengths(rows: Sequence[Row]) -> list[int]:
    return [len(row.scored) for row in rows]
