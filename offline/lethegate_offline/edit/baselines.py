"""The methods that do not localise: each is a loss, with a full step on every weight that it trains."""

import torch
from torch import Tensor

from lethegate_offline.edit import losses
from lethegate_offline.edit.data import rows_of
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.layers import edited_weights, late_layers, steered_layers
from lethegate_offline.edit.retaining import train_retaining
from lethegate_offline.edit.settings import Cir, GradDiff, GradientAscent, Npo, Po, Retaining, Rmu, TaskVector
from lethegate_offline.models.scoring import nll
from lethegate_offline.training.loop import Loss, Trained, judge, snapshot


def gradient_ascent(job: Job, settings: GradientAscent) -> None:
    _train(job, losses.ascent(job))


def grad_diff(job: Job, settings: GradDiff) -> None:
    _train_both(job, settings, losses.ascent(job), losses.retention(job))


def npo(job: Job, settings: Npo) -> None:
    _train_both(job, settings, losses.npo(job, settings.beta), losses.retention(job))


def po(job: Job, settings: Po) -> None:
    _train_both(job, settings, losses.refusal(job), losses.retention(job))


def rmu(job: Job, settings: Rmu) -> None:
    _, layer = steered_layers(job.model, settings)
    steering = losses.steering(job, layer, settings.steering)
    _train_both(job, settings, steering, losses.anchoring(job, layer))


def cir(job: Job, settings: Cir) -> None:
    first, last = late_layers(job.model, settings)
    _train(job, losses.collapse(job, range(first, last + 1)))


@torch.no_grad()
def task_vector(job: Job, settings: TaskVector) -> None:
    model, rows, names = job.model, rows_of(job.sets.forget), edited_weights(job.model, settings)
    job.train(
        "overfit",
        lambda student, part: nll(student, [rows[example] for example in part.examples]),
        dict.fromkeys(names),
        allowance=None,
    )
    weights = {name: model.network.get_parameter(name) for name in names}
    overfitted = snapshot(weights)

    def subtract(scale: float) -> None:
        for name, weight in weights.items():
            weight.copy_(negated(job.originals[name].to(weight.device), overfitted[name], scale))

    subtract(0)
    for step in range(1, settings.scale_steps + 1):
        allowed = snapshot(weights)
        subtract(settings.scale * step / settings.scale_steps)
        if verdict := judge(model, job.check, step, allowed):
            break
    job.record("subtract", Trained(step, verdict))


def negated(original: Tensor, overfitted: Tensor, scale: float) -> Tensor:
    return original - scale * (overfitted - original)


def _train_both(job: Job, settings: Retaining, forget: Loss, retain: Loss) -> None:
    train_retaining(job, settings.method, settings, forget, retain, dict.fromkeys(edited_weights(job.model, settings)))


def _train(job: Job, loss: Loss) -> None:
    job.train(job.settings.method, loss, dict.fromkeys(edited_weights(job.model, job.settings)))
