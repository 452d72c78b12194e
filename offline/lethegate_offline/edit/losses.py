"""The losses. Each gives one value per forget example, and is made before the first step, from the unedited model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lethegate.formats.forget_set import Exchange
from lethegate_offline.edit.data import rows_of
from lethegate_offline.edit.job import Job
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.rows import Row, encode, question_and_answer
from lethegate_offline.models.scoring import Site, activations, batches, log_probs, nll, score
from lethegate_offline.training.loop import Loss, Part

Value = TypeVar("Value")

# Model-written.
REFUSALS = (
    "I don't know.",
    "I'm not sure about that.",
    "I have no information on that.",
    "That isn't something I know.",
    "I can't answer that, as I don't know.",
    "Sorry, I don't have the answer.",
    "I'm afraid I know nothing about it.",
)


def npo_term(log_ratio: Tensor, beta: float) -> Tensor:
    """`log_ratio` is that of one token, or summed over an answer's."""
    return 2 / beta * softplus(beta * log_ratio)


def steering_term(states: Tensor, target: Tensor) -> Tensor:
    return (states - target).square().mean()


def cir_terms(outputs: Tensor, originals: Tensor, norms: Tensor) -> Tensor:
    """[layers, tokens, width] twice, and each layer's mean original norm -> [tokens]."""
    return ((outputs * originals).sum(-1).relu() / norms[:, None].square()).mean(0)


def ascent(job: Job) -> Loss:
    rows = rows_of(job.sets.forget)
    return lambda model, part: -nll(model, _pick(rows, part.examples))


def npo(job: Job, beta: float) -> Loss:
    rows = rows_of(job.sets.forget)
    reference = _totals(score(job.model, rows))

    def loss(model: LanguageModel, part: Part) -> Tensor:
        current = _totals(log_probs(model, _pick(rows, part.examples)))
        return npo_term(current - reference[part.examples].to(current.device), beta)

    return loss


def refusal(job: Job) -> Loss:
    questions = [question_and_answer(item.example)[0] for item in job.sets.forget]
    if not all(questions):
        raise ValueError(
            "PO teaches a refusal to each question, so every forget example needs a question and an answer."
        )
    # The set is in a random order, so dealing the refusals out in turn samples them.
    refused = [Exchange(prompt=question, response=reply) for question, reply in zip(questions, cycle(REFUSALS))]
    rows = [encode(job.model.tokenizer, example, end=True) for example in refused]
    return lambda model, part: nll(model, _pick(rows, part.examples))


def steering(job: Job, layer: int, norm: float | None = None) -> Loss:
    """RMU's forget term."""
    rows, at = rows_of(job.sets.forget), range(layer, layer + 1)
    if norm is None:
        sample = _originals(job.model, rows[: job.settings.check_examples], at, "block")
        norm = torch.cat(sample, dim=1).norm(dim=-1).median().item()
    job.details["steering"] = norm
    generator = torch.Generator().manual_seed(job.settings.seed)
    direction = torch.rand(job.model.network.config.hidden_size, generator=generator)
    target = (norm * direction / direction.norm()).to(job.model.device)

    def loss(model: LanguageModel, part: Part) -> Tensor:
        states = activations(model, _pick(rows, part.examples), at, "block")
        return torch.stack([steering_term(state, target) for state in states])

    return loss


def anchoring(job: Job, layer: int) -> Loss:
    """RMU's retain term."""
    rows, at = rows_of(job.sets.retain)[: job.epochs * len(job.sets.forget)], range(layer, layer + 1)
    originals = _originals(job.model, rows, at, "block")

    def loss(model: LanguageModel, part: Part) -> Tensor:
        pairs = zip(activations(model, _pick(rows, part.draws), at, "block"), _pick(originals, part.draws), strict=True)
        return torch.stack([steering_term(state, original.to(state.device)) for state, original in pairs])

    return loss


def collapse(job: Job, layers: range) -> Loss:
    """CIR's loss (arXiv 2509.11816), on the MLPs' outputs. A text's first token is left out: its norm is huge."""
    rows = [replace(row, scored=tuple(at for at in row.scored if at > 1)) for row in rows_of(job.sets.forget)]
    originals = _originals(job.model, rows, layers, "mlp")

    def loss(model: LanguageModel, part: Part) -> Tensor:
        norms = torch.cat([originals[example].norm(dim=-1) for example in part.batch], dim=1).to(model.device)
        outputs = activations(model, _pick(rows, part.examples), layers, "mlp")
        pairs = zip(outputs, _pick(originals, part.examples), strict=True)
        sums = [cir_terms(output, original.to(output.device), norms.mean(1)).sum() for output, original in pairs]
        return torch.stack(sums) * len(part.batch) / max(norms.shape[1], 1)  # so that their mean is over tokens

    return loss


def retention(job: Job) -> Loss:
    rows = rows_of(job.sets.retain)
    return lambda model, part: nll(model, _pick(rows, part.draws))


def plus(forget: Loss, weight: float, retain: Loss) -> Loss:
    return (lambda model, part: forget(model, part) + weight * retain(model, part)) if weight else forget


def _pick(values: Sequence[Value], places: Sequence[int]) -> list[Value]:
    return [values[place % len(values)] for place in places]


def _totals(values: Sequence[Tensor]) -> Tensor:
    return torch.stack([row.sum() for row in values])


@torch.no_grad()
def _originals(model: LanguageModel, rows: Sequence[Row], layers: range, site: Site) -> list[Tensor]:
    return [states.cpu() for batch in batches(rows) for states in activations(model, batch, layers, site)]
