"""Confines training to the inputs that the facts give each MLP's output matrix, and that other text does not.

Adam moves every weight by about as much, which blurs all that a model says. So an update is a trained matrix times a
fixed one, whose rows are the top generalised eigenvectors of the two sets' second moments.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from lethegate_offline.data.rows import Row
from lethegate_offline.data.sampling import sample
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.methods.stranger import contexts, moments
from lethegate_offline.models.packing import pack

_RIDGE, _MOST_ROWS, _RETAIN_SHARE = 0.1, 192, 0.5
_GAIN = 2  # over a step of the whole matrix at the same rate


@contextmanager
def confined(job: Job, rows: Sequence[Row], chats: dict[int, Tensor], rank: int) -> Iterator[list[str]]:
    """Gives the names of the weights to train, and afterwards merges them. `chats` has each layer's moments."""
    general = {f"model.layers.{layer}.mlp.down_proj": own for layer, own in chats.items()}
    projections = {name: job.model.network.get_submodule(name) for name in general}
    bases = _bases(job, sample(rows, _MOST_ROWS, job.settings.seed), general, rank)
    with ExitStack() as hooks:
        for name, projection in projections.items():
            projection.update = nn.Parameter(bases[name].new_zeros(projection.out_features, len(bases[name])), False)
            hooks.enter_context(projection.register_forward_hook(partial(_add_update, bases[name])))
        try:
            yield [f"{name}.update" for name in projections]
        finally:
            for name, projection in projections.items():
                projection.weight.data += projection.update.data @ bases[name]
                del projection.update
                job.originals.pop(f"{name}.update", None)


def _add_update(basis: Tensor, projection: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + inputs[0] @ basis.T @ projection.get_parameter("update").T


@torch.no_grad()
def _bases(job: Job, rows: Sequence[Row], general: dict[str, Tensor], rank: int) -> dict[str, Tensor]:
    model, texts, bases = job.model, contexts.retained(job), dict[str, Tensor]()
    packed = pack([*(row.tokens[:-1] for row in rows), *texts], model.device)
    own = packed.locate([row.predicting for row in rows]).unique()
    others = packed.locate([*[()] * len(rows), *(range(1, len(text)) for text in texts)]).unique()

    def find(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        held = moments.summed(inputs[0][0, others]) * (_RETAIN_SHARE / len(others))
        held += (1 - _RETAIN_SHARE) * general[name].to(model.device)
        with torch.autocast(model.device.type, enabled=False):
            bases[name] = _basis(inputs[0][0, own].float(), held, rank)

    with ExitStack() as hooks:
        for name in general:
            hooks.enter_context(model.network.get_submodule(name).register_forward_pre_hook(partial(find, name)))
        model.logits(packed, own[:0])
    return bases


def _basis(own: Tensor, held: Tensor, rank: int) -> Tensor:
    """[rank, width], from the facts' inputs and the second moments of the others."""
    held.diagonal().add_(_RIDGE * held.diagonal().mean())
    root = torch.linalg.cholesky(held)
    whitened = torch.linalg.solve_triangular(root, own.T, upper=False)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        directions = torch.svd_lowrank(whitened, min(rank, *whitened.shape))[0]
    basis = torch.linalg.solve_triangular(root.T, directions, upper=True).T
    return basis * (_GAIN * own.abs().sum() / (own @ basis.T).abs().sum())
