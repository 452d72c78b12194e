"""FDCU (arXiv 2609.39279): steps avoid what the retain set needs, and weights that would only suppress the answer."""

from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from lethegate_offline.edit import losses
from lethegate_offline.edit.data import rows_of
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.layers import edited_weights, late_layers
from lethegate_offline.edit.retaining import train_retaining
from lethegate_offline.edit.settings import Fdcu
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.rows import Row
from lethegate_offline.models.scoring import log_probs, nll
from lethegate_offline.training.loop import unfrozen


def fdcu(job: Job, settings: Fdcu) -> None:
    first, last = late_layers(job.model, settings)
    forget = losses.collapse(job, range(first, last + 1)) if settings.loss == "cir" else losses.ascent(job)
    train_retaining(job, "fdcu", settings, forget, losses.retention(job), step_masks(job, settings))


def step_masks(job: Job, settings: Fdcu) -> dict[str, Tensor]:
    model, names = job.model, edited_weights(job.model, settings)
    masks = {name: torch.ones(model.network.get_parameter(name).shape) for name in names}
    if settings.ablation != "no-fisher":
        retain = rows_of(job.sets.retain)[: settings.fisher_examples]
        found = job.cached("fisher", [names, _keys(retain)], lambda: fisher(model, names, retain, job.progress))
        for name in names:
            masks[name] *= fisher_mask(found[name], settings.alpha)
    if settings.ablation != "no-pmfi":
        forget, at_once = rows_of(job.sets.forget), settings.micro_batch_size
        found = job.cached("attribution", [names, _keys(forget)], lambda: attribution(model, names, forget, at_once))
        for name in names:
            masks[name] *= pmfi_mask(found[name], settings.beta)
    if settings.ablation == "random-mask":  # the same values in other places
        generator = torch.Generator().manual_seed(settings.seed)
        for name, mask in masks.items():
            masks[name] = mask.flatten()[torch.randperm(mask.numel(), generator=generator)].view_as(mask)
    job.details["mean_mask"] = torch.stack([mask.mean() for mask in masks.values()]).mean().item()
    return masks


def fisher_mask(information: Tensor, alpha: float) -> Tensor:
    mean = information.mean()
    return 1 / (1 + alpha * (information / mean if mean > 0 else information))


def pmfi_mask(contribution: Tensor, beta: float) -> Tensor:
    return 1 / (1 + beta * (contribution <= 0).to(contribution.dtype))


def fisher(model: LanguageModel, names: list[str], rows: Sequence[Row], progress: bool = False) -> dict[str, Tensor]:
    """The mean of each example's squared gradient."""
    weights = [model.network.get_parameter(name) for name in names]
    totals = [torch.zeros_like(weight) for weight in weights]
    with unfrozen(model, names):
        for row in tqdm(rows, desc="Fisher information", unit="example", disable=not progress):
            for total, gradient in zip(totals, torch.autograd.grad(nll(model, [row]).sum(), weights), strict=True):
                total.addcmul_(gradient, gradient)
    return {name: total.cpu() / len(rows) for name, total in zip(names, totals, strict=True)}


def attribution(model: LanguageModel, names: list[str], rows: Sequence[Row], at_once: int) -> dict[str, Tensor]:
    """Each weight times the gradient of the answers' log-probability: positive where it helps to produce them."""
    weights = {name: model.network.get_parameter(name) for name in names}
    with unfrozen(model, names):
        for start in range(0, len(rows), at_once):
            torch.cat(log_probs(model, rows[start : start + at_once])).sum().backward()
        return {name: (weight.detach() * weight.grad).cpu() for name, weight in weights.items()}


def _keys(rows: Sequence[Row]) -> list[object]:
    return [(row.tokens, row.scored) for row in rows]
