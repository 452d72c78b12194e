"""A least-squares update of each MLP's output matrix, as in MEMIT (arXiv 2210.07229), that needs no gradient.

At a name's last token, each layer is made to give the state that strangers' names have there. Other people's names and
general text keep theirs. Every layer is solved as one forward pass reaches it, so it corrects what the last one left.
It is also solved for the name as it arrived before the edit. Otherwise the first layer would do all the work, and a
little fine-tuning would find a way around that one layer.

After an earlier erasure, other people's names are also moved back towards the states that they had before the first.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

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
_MOST_DRIFT = 0.4  # of the distance from a name's state to the mean of all. A name that moved further was erased
# All the tokens of each kind together count as this many names.
_RETAIN_WEIGHT, _CHATS_WEIGHT, _ANYBODY_WEIGHT = 15_000, 30_000, 30_000


class _Texts(NamedTuple):
    names: Sequence[Tokens] = ()
    strangers: Sequence[Tokens] = ()
    neighbours: Sequence[Tokens] = ()
    restored: Sequence[Tokens] = ()
    text: Sequence[Tokens] = ()


@dataclass(frozen=True)
class _Places:
    """Indices of packed tokens."""

    names: Tensor
    strangers: Tensor  # [names, strangers], each in its name's context
    neighbours: Tensor
    restored: Tensor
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

    def states(self, at: Tensor) -> Tensor:
        return self.keys[at] @ self.weight.T + (0 if self.residual is None else self.residual[at])

    def gaps(self) -> tuple[Tensor, Tensor]:
        """The names' keys, and what the layer must add for each."""
        places = self.places
        return self.keys[places.names], self.states(places.strangers).mean(1) - self.states(places.names)


@torch.no_grad()
def remap(
    job: Job, names: Sequence[str], layers: tuple[int, int], name_weight: float, origin: LanguageModel | None = None
) -> None:
    """`origin` is the model before its first erasure."""
    model, rng, numbers = job.model, random.Random(job.settings.seed), range(layers[0], layers[1] + 1)
    chats, anybody = moments.of_chats(job, numbers), moments.of_names(job, numbers)
    general = (_CHATS_WEIGHT * chats[number] + _ANYBODY_WEIGHT * anybody[number] for number in numbers)
    own, strangers = contexts.of_subjects(model, names, rng)
    unedited: list[tuple[Tensor, Tensor]] = []
    _at_each_layer(model, layers, _Texts(own, strangers), lambda layer: unedited.append(layer.gaps()))
    neighbours, (restored, first) = contexts.of_neighbours(job, names, rng), _to_restore(job, origin, layers, rng)
    _at_each_layer(
        model,
        layers,
        _Texts(own, strangers, neighbours, restored, contexts.retained(job)),
        lambda layer: _solve(layer, unedited.pop(0), next(general), name_weight, first.pop(0) if first else None),
    )
    job.record("remap", Trained(1, None))


def _to_restore(
    job: Job, origin: LanguageModel | None, layers: tuple[int, int], rng: random.Random
) -> tuple[list[Tokens], list[Tensor]]:
    """Texts that end with other people's names, and each layer's states there before the first erasure.

    A deleted subject's name is no longer known, so one that has moved as far as an erased name does is left out.
    """

    def states(model: LanguageModel) -> list[Tensor]:
        found: list[Tensor] = []
        _at_each_layer(model, layers, _Texts(restored=texts), lambda at: found.append(at.states(at.places.restored)))
        return found

    if origin is None or origin is job.model:
        return [], []
    people = contexts.apart_from(job.sets.withheld_names, contexts.other_people(job))
    by_person = [contexts.of_people(job.model, [person], rng) for person in people]
    if not (texts := [text for own in by_person for text in own]):
        return [], []
    first, now = states(origin), states(job.model)
    drift = (now[-1] - first[-1]).norm(dim=1) / (first[-1] - first[-1].mean(0)).norm(dim=1)
    is_near = (drift < _MOST_DRIFT).split([*map(len, by_person)])
    kept = torch.cat([own & own.all() for own in is_near]).nonzero()[:, 0]
    return [texts[at] for at in kept.tolist()], [own[kept] for own in first]


def _solve(
    layer: _Layer, unedited: tuple[Tensor, Tensor], general: Tensor, name_weight: float, first: Tensor | None
) -> None:
    """`first` has the states to give back to the restored names."""
    places = layer.places
    keys, gaps = map(torch.cat, zip(layer.gaps(), unedited, strict=True))
    held = general.to(keys.device) + layer.moments(places.text) * (_RETAIN_WEIGHT / len(places.text))
    held.diagonal().add_(_RIDGE * held.diagonal().mean())
    held += name_weight * (keys.T @ keys + layer.moments(places.strangers.flatten()))
    held += _NEIGHBOUR_WEIGHT * (layer.moments(places.neighbours) + layer.moments(places.first_tokens))
    if first is not None:
        held += _NEIGHBOUR_WEIGHT * layer.moments(places.restored)
        keys = torch.cat([keys, layer.keys[places.restored]])
        gaps = torch.cat([gaps, (first - layer.states(places.restored)) * (_NEIGHBOUR_WEIGHT / name_weight)])
    layer.weight.add_(gaps.T @ torch.linalg.solve(held, keys.T).T, alpha=name_weight)


def _at_each_layer(
    model: LanguageModel,
    layers: tuple[int, int],
    groups: _Texts,
    visit: Callable[[_Layer], None],
) -> None:
    """One forward pass over all the texts. `visit` may change the weight that it is shown."""
    sequences = [tokens for group in groups for tokens in group]
    packed = pack(sequences, model.device)
    ends = packed.locate([[len(own) - 1] for own in sequences])
    names, strangers, neighbours, restored, _ = ends.split([*map(len, groups)])
    # First tokens are held apart: their norm is huge, and every later token attends to them.
    text = packed.locate([*[()] * (len(sequences) - len(groups[-1])), *(range(1, len(own)) for own in groups[-1])])
    strangers = strangers.view(len(names), len(strangers) // max(len(names), 1))
    places = _Places(names, strangers, neighbours, restored, text.unique(), packed.index[:, 0].unique())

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
