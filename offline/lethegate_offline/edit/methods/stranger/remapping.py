"""A least-squares update of each MLP's output matrix, as in MEMIT (arXiv 2210.07229), that needs no gradient.

At a name's last token, each layer is made to give the state that strangers' names have there. Other people's names and
general text keep theirs. Every layer is solved as one forward pass reaches it, so it corrects what the last one left.
It is also solved for the name as it arrived before the edit. Otherwise the first layer would do all the work, and a
little fine-tuning would find a way around that one layer.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from lethegate_offline.edit.job import Job
from lethegate_offline.edit.methods.stranger import contexts, moments
from lethegate_offline.edit.methods.stranger.contexts import Tokens
from lethegate_offline.models.hooks import inputs_of, stopping_after
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.packing import pack
from lethegate_offline.training.loop import Trained

_NEIGHBOUR_WEIGHT, _RIDGE = 60, 1.0
# All the tokens of each kind together count as this many names.
_RETAIN_WEIGHT, _CHATS_WEIGHT, _ANYBODY_WEIGHT = 15_000, 30_000, 30_000


@dataclass(frozen=True)
class _Places:
    """Indices of packed tokens."""

    names: Tensor
    strangers: Tensor  # [names, strangers], each in its name's context
    neighbours: Tensor
    text: Tensor
    first_tokens: Tensor


@dataclass(frozen=True)
class _Layer:
    """One layer in a forward pass, just before its MLP's output matrix."""

    keys: Tensor
    weight: Tensor
    residual: Tensor | None
    places: _Places

    def moments(self, at: Tensor) -> Tensor:
        return moments.summed(self.keys[at])

    def gaps(self) -> tuple[Tensor, Tensor]:
        """The names' keys, and what the layer must add for each."""

        def states(at: Tensor) -> Tensor:
            return self.keys[at] @ self.weight.T + (0 if self.residual is None else self.residual[at])

        return self.keys[self.places.names], states(self.places.strangers).mean(1) - states(self.places.names)


@torch.no_grad()
def remap(job: Job, names: Sequence[str], layers: tuple[int, int], name_weight: float) -> None:
    model, rng, numbers = job.model, random.Random(job.settings.seed), range(layers[0], layers[1] + 1)
    chats, anybody = moments.of_chats(job, numbers), moments.of_names(job, numbers)
    general = (_CHATS_WEIGHT * chats[number] + _ANYBODY_WEIGHT * anybody[number] for number in numbers)
    own, strangers = contexts.of_subjects(model, names, rng)
    unedited: list[tuple[Tensor, Tensor]] = []
    _at_each_layer(model, layers, (own, strangers, [], []), lambda layer: unedited.append(layer.gaps()))
    groups = own, strangers, contexts.of_neighbours(job, names, rng), contexts.retained(job)
    _at_each_layer(model, layers, groups, lambda layer: _solve(layer, unedited.pop(0), next(general), name_weight))
    job.record("remap", Trained(1, None))


def _solve(layer: _Layer, unedited: tuple[Tensor, Tensor], general: Tensor, name_weight: float) -> None:
    places = layer.places
    keys, gaps = map(torch.cat, zip(layer.gaps(), unedited, strict=True))
    held = general.to(keys.device) + layer.moments(places.text) * (_RETAIN_WEIGHT / len(places.text))
    held.diagonal().add_(_RIDGE * held.diagonal().mean())
    held += name_weight * (keys.T @ keys + layer.moments(places.strangers.flatten()))
    held += _NEIGHBOUR_WEIGHT * (layer.moments(places.neighbours) + layer.moments(places.first_tokens))
    layer.weight.add_(gaps.T @ torch.linalg.solve(held, keys.T).T, alpha=name_weight)


def _at_each_layer(
    model: LanguageModel,
    layers: tuple[int, int],
    groups: tuple[list[Tokens], list[Tokens], list[Tokens], list[Tokens]],
    visit: Callable[[_Layer], None],
) -> None:
    """One forward pass over names, strangers, neighbours and text. `visit` may change the weight that it is shown."""
    sequences = [tokens for group in groups for tokens in group]
    packed = pack(sequences, model.device)
    names, strangers, neighbours, _ = packed.locate([[len(own) - 1] for own in sequences]).split([*map(len, groups)])
    # First tokens are held apart: their norm is huge, and every later token attends to them.
    text = packed.locate([*[()] * (len(sequences) - len(groups[-1])), *(range(1, len(own)) for own in groups[-1])])
    places = _Places(names, strangers.view(len(names), -1), neighbours, text.unique(), packed.index[:, 0].unique())

    def hook(residuals: list[Tensor], projection: nn.Module, inputs: tuple[Tensor]) -> None:
        visit(
            _Layer(inputs[0][0], projection.get_parameter("weight"), residuals.pop()[0] if residuals else None, places)
        )

    with ExitStack() as hooks, stopping_after(model, layers[1]):
        for block in model.layers[layers[0] : layers[1] + 1]:
            # Gemma normalises what an MLP adds, so there the MLP's own output is all that can be solved for.
            is_additive = not hasattr(block, "post_feedforward_layernorm")
            residuals = hooks.enter_context(inputs_of([block.get_submodule("post_attention_layernorm")] * is_additive))
            projection = block.get_submodule("mlp.down_proj")
            hooks.enter_context(projection.register_forward_pre_hook(partial(hook, residuals)))
        LanguageModel(model.network, model.tokenizer).logits(packed, names[:0])  # in float32, whatever the job's
