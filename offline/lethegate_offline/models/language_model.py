"""A Transformers model of a known family, with its tokeniser."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lethegate_offline.models.packing import ATTENTION, Packed

FAMILIES = ("llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text")


def check_family(model_type: str) -> None:
    if model_type not in FAMILIES:
        raise ValueError(f"Models of type {model_type!r} are not supported. These are: {', '.join(FAMILIES)}.")


@dataclass(frozen=True)
class LanguageModel:
    network: Any  # still an ordinary Transformers model: it generates, and takes padded batches
    tokenizer: Any
    autocast: bool = False  # multiply in bfloat16; the weights stay as they are

    def __post_init__(self) -> None:
        check_family(self.network.config.model_type)
        self.network.set_attn_implementation(ATTENTION)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def layers(self) -> nn.ModuleList:
        return self.network.model.layers

    def logits(self, packed: Packed, at: Tensor) -> Tensor:
        """[len(at), vocabulary] in float32, after the packed tokens `at`. Hooks see [1, packed tokens, width]."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast):
            output = self.network(
                input_ids=packed.tokens[None],
                position_ids=packed.positions[None],
                attention_mask=torch.empty(1, 1, 0, 0),  # Transformers builds no mask of its own when given a 4-D one
                logits_to_keep=at,
                use_cache=False,
                packed=packed,
            )
        return output.logits[0].float()

    def weight_names(self, layers: tuple[int, int] | None = None, part: str = "") -> list[str]:
        """Every weight, tied ones once; or those of the layers from first to last whose name has `part` in it."""
        names = [name for name, _ in self.network.named_parameters()]
        if layers is None:
            return names
        first, last = layers
        if not 0 <= first <= last < len(self.layers):
            raise ValueError(f"Cannot use layers {first} to {last}: this model has layers 0 to {len(self.layers) - 1}.")
        prefixes = tuple(f"model.layers.{layer}." for layer in range(first, last + 1))
        return [name for name in names if name.startswith(prefixes) and part in name]
