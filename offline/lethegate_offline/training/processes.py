"""One process, or several under `accelerate launch`, among which FSDP shards the weights and the optimiser."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, parse_flag_from_env
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from lethegate_offline.models.language_model import LanguageModel

Value = TypeVar("Value")


def processes() -> PartialState:
    # Accelerate joins CPU processes into a group only when it is told that they are on a CPU.
    cpu = parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.cuda.is_available()
    # The others wait while the first process finds circuits, which can take hours.
    return PartialState(cpu=cpu, timeout=timedelta(days=1))


def agreed(value: Value) -> Value:
    """The first process's value, so that all take the same branch."""
    return broadcast_object_list([value])[0]


@contextmanager
def sharded(model: LanguageModel) -> Iterator[LanguageModel]:
    """The model to train. With several processes it is a sharded copy, whose trained weights are copied back."""
    state = processes()
    if state.num_processes == 1:
        yield model
        return
    # Accelerate's own wrapping gives DDP on a CPU, which would leave the sharded path untested there.
    device = model.device
    shards = replace(model, network=copy.deepcopy(model.network.cpu()))
    mesh = init_device_mesh(device.type, (state.num_processes,))
    for module in (*shards.layers, shards.network):
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    trained = {name: weight for name, weight in shards.network.named_parameters() if weight.requires_grad}
    yield shards
    with torch.no_grad():
        for name, weight in trained.items():
            model.network.get_parameter(name).copy_(whole(weight))
    model.network.to(device)


def whole(tensor: Tensor) -> Tensor:
    """Every process must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def local(tensor: Tensor) -> Tensor:
    """This process's shard, as a view."""
    return tensor.detach().to_local() if isinstance(tensor, DTensor) else tensor.detach()  # type: ignore[attr-defined]


def laid_out_like(weight: Tensor, values: Tensor) -> Tensor:
    """`values`, which broadcast to the whole weight, on its device and sharded as it is."""
    values = values.to(weight.device).expand(weight.shape)
    if not isinstance(weight, DTensor):
        return values
    return distribute_tensor(values.contiguous(), weight.device_mesh, weight.placements, src_data_rank=None)
