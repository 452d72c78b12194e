"""Second moments of the inputs that harmless text gives each MLP's output matrix. An edit keeps away from those.

A retain set has too few tokens to show every direction that ordinary text uses. These come from built-in text and the
model before its first erasure, so one computation serves every later edit.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from lethegate_offline.edit.job import Job
from lethegate_offline.edit.methods.stranger import contexts
from lethegate_offline.edit.methods.stranger.contexts import Tokens
from lethegate_offline.models.hooks import stopping_after
from lethegate_offline.models.language_model import LanguageModel
from lethegate_offline.models.packing import pack

_TEXTS_AT_ONCE, _NAMES_AT_ONCE = 32, 1024


def of_chats(job: Job, layers: Sequence[int]) -> dict[int, Tensor]:
    return _cached(job, "chats", layers, contexts.chats, _TEXTS_AT_ONCE, 1)


def of_names(job: Job, layers: Sequence[int]) -> dict[int, Tensor]:
    """At the last token of thousands of names."""
    return _cached(job, "names", layers, partial(contexts.of_anybody, rng=random.Random(0)), _NAMES_AT_ONCE, -1)


def summed(keys: Tensor) -> Tensor:
    """[tokens, width] -> [width, width]"""
    return (keys.T @ keys).float()


def _cached(
    job: Job, kind: str, layers: Sequence[int], read: Callable[[LanguageModel], list[Tokens]], at_once: int, first: int
) -> dict[int, Tensor]:
    """Means over each text's tokens from the `first` on."""
    texts = read(job.model)

    @torch.no_grad()
    def compute(model: LanguageModel) -> dict[str, Tensor]:
        sums, count = dict[str, Tensor](), 0

        def add(layer: int, at: Tensor, _: nn.Module, inputs: tuple[Tensor]) -> None:
            sums[str(layer)] = summed(inputs[0][0, at]).cpu().add_(sums.get(str(layer), 0))

        for start in range(0, len(texts), at_once):
            batch = texts[start : start + at_once]
            packed = pack(batch, model.device)
            at = packed.locate([range(len(text))[first:] for text in batch]).unique()
            with ExitStack() as hooks, stopping_after(model, max(layers)):
                for layer in layers:
                    projection = model.layers[layer].get_submodule("mlp.down_proj")
                    hooks.enter_context(projection.register_forward_pre_hook(partial(add, layer, at)))
                model.logits(packed, at[:0])
            count += len(at)
        return {layer: total.div_(count) for layer, total in sums.items()}

    found = job.cached_of_origin(f"moments-of-{kind}", [texts, *layers], compute)
    return {layer: found[str(layer)] for layer in layers}
