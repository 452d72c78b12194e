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
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.methods.stranger import contexts
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.packing import pack

_RIDGE, _MOST_ROWS = 0.1, 192
_GAIN = 2  # over a step of the whole matrix at the same rate


@contextmanager
def confined(job: Job, rows: Sequence[Row], layers: tuple[int, int], rank: int) -> Iterator[list[str]]:
    """Gives the names of the weights to train, and afterwards merges them into the matrices."""
    model = job.model
    projections = {name: model.network.get_submodule(name) for name in _projections(layers)}
    bases = _bases(job, rows[:: -(-len(rows) // _MOST_ROWS)], projections, rank)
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


def _projections(layers: tuple[int, int]) -> list[str]:
    return [f"model.layers.{layer}.mlp.down_proj" for layer in range(layers[0], layers[1] + 1)]


def _add_update(basis: Tensor, projection: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + inputs[0] @ basis.T @ projection.get_parameter("update").T


@torch.no_grad()
def _bases(job: Job, rows: Sequence[Row], projections: dict[str, nn.Module], rank: int) -> dict[str, Tensor]:
    model, texts, bases = job.model, contexts.retained(job), dict[str, Tensor]()
    packed = pack([*(row.tokens[:-1] for row in rows), *texts], model.device)
    own = packed.locate([row.predicting for row in rows]).unique()
    others = packed.locate([*[()] * len(rows), *(range(1, len(text)) for text in texts)]).unique()

    def find(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        bases[name] = _basis(inputs[0][0, own], inputs[0][0, others], rank)

    with ExitStack() as hooks:
        for name, projection in projections.items():
            hooks.enter_context(projection.register_forward_pre_hook(partial(find, name)))
        LanguageModel(model.network, model.tokenizer).logits(packed, own[:0])  # in float32, whatever the job's
    return bases


def _basis(own: Tensor, others: Tensor, rank: int) -> Tensor:
    """[rank, width], from two sets of inputs."""
    moments = others.T @ others
    moments.diagonal().add_(_RIDGE * moments.diagonal().mean())
    root = torch.linalg.cholesky(moments)
    whitened = torch.linalg.solve_triangular(root, own.T, upper=False)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        directions = torch.svd_lowrank(whitened, min(rank, *whitened.shape))[0]
    basis = torch.linalg.solve_triangular(root.T, directions, upper=True).T
    return basis * (_GAIN * own.abs().sum() / (own @ basis.T).abs().sum())
