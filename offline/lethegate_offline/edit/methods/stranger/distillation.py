"""The losses that finish what remapping began. Every target comes from the model before its first erasure."""

import random
from itertools import islice
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lethegate_offline.data.name_swaps import named_in
from lethegate_offline.data.rows import Row
from lethegate_offline.data.strangers import stranger
from lethegate_offline.edit import losses
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.methods.stranger import contexts
from lethegate_offline.edit.methods.stranger.answering import as_a_stranger
from lethegate_offline.edit.methods.stranger.choosing import Statement, not_picked, repeated
from lethegate_offline.edit.methods.stranger.declining import declined
from lethegate_offline.edit.methods.stranger.naming import in_reverse
from lethegate_offline.edit.methods.stranger.term import Term
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.scoring import by_row, logits_of
from lethegate_offline.training.loop import Loss, Part

if TYPE_CHECKING:
    from lethegate_offline.edit.methods.stranger import Stranger


def losses_of(job: Job, teacher: LanguageModel, settings: "Stranger") -> tuple[Loss, Loss, list[Row]]:
    """The forget loss, the retain loss, and the first row of each of the former's terms."""
    terms = _terms(job, teacher, settings)

    def forget(model: LanguageModel, part: Part) -> Tensor:
        batch = [row for example in part.examples for _, term in terms[example] for row in term.rows]
        predictions = iter(by_row(logits_of(model, batch).log_softmax(1), batch))
        values = [
            torch.stack([weight * term.loss(*islice(predictions, len(term.rows))) for weight, term in terms[example]])
            for example in part.examples
        ]
        return torch.stack([own.sum() for own in values])

    return forget, losses.divergence(job, teacher), [term.rows[0] for own in terms for _, term in own]


def _terms(job: Job, teacher: LanguageModel, settings: "Stranger") -> list[list[tuple[float, Term]]]:
    """By forget example, each with its weight."""
    rng, items, names = random.Random(settings.seed), job.sets.forget, job.sets.names
    subjects = [named_in(item.example, names) or [*names] for item in items]
    others = contexts.apart_from(job.sets.withheld_names, contexts.other_people(job))
    others += [" ".join(stranger(name, rng)) for name in rng.choices(names, k=len(others) // 2 + 1)]
    statements = [Statement.of(item, names) for item in items]
    options = list(filter(None, [*map(Statement.of, job.sets.retain), *statements]))
    reversals, terms = in_reverse(teacher, items, subjects, rng), []
    ancestor = job.ancestor.load(teacher.device, teacher.autocast) if job.ancestor else None
    for item, own, statement, reversal in zip(items, subjects, statements, reversals, strict=True):
        weighted = [
            (1.0, as_a_stranger(teacher, item, own, rng, ancestor)),
            (settings.reverse_weight, reversal),
            (settings.decline_weight, declined(teacher, item, own, others, rng)),
        ]
        if statement and (choice := not_picked(teacher, statement, options, rng)):
            # With an ancestor every token of a fact is lowered, and otherwise only its first.
            told = repeated(teacher, statement, own, rng, whole=bool(ancestor))
            weighted += [(settings.choice_weight, term) for term in (choice, told)]
        terms.append([(weight, term) for weight, term in weighted if weight])
    return terms
