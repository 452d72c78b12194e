"""What fitting a forget set produces, and its stored form: one safetensors blob."""

import json
from dataclasses import dataclass

import torch
from safetensors.torch import load, save
from torch import Tensor

from sae_gate.span import Columns

FORMAT_VERSION = 1
DIRECTION = -1


@dataclass(frozen=True)
class Head:
    """Scores `bias + weights · window maxima`. Weights are non-negative, and column weights exact in bfloat16."""

    columns: Columns
    latents: Tensor  # [columns] index in the SAE, or DIRECTION
    weights: Tensor  # [columns]
    bias: float
    background_peaks: Tensor  # [calibration requests] highest score of each; NaN where one names the subject
    held_out_peaks: Tensor  # [held-out examples]


@dataclass(frozen=True)
class Fit:
    """Valid only where `fingerprint` holds: the same layers, tokeniser, chat template, SAE, span and background."""

    fingerprint: str
    heads: list[Head]
    held_out: list[list[int]]  # token ids of the examples left out of the fit
    term_recall: float | None
    warnings: list[str]

    def to_bytes(self) -> bytes:
        header = vars(self) | {"format": FORMAT_VERSION, "heads": [head.bias for head in self.heads]}
        tensors = {"header": torch.frombuffer(bytearray(json.dumps(header).encode()), dtype=torch.uint8)}
        for index, head in enumerate(self.heads):
            fields = vars(head.columns) | {"weight": head.columns.weight.bfloat16()}
            fields |= {name: getattr(head, name) for name in _HEAD_TENSORS}
            tensors |= {f"{index}.{name}": tensor.cpu().contiguous().clone() for name, tensor in fields.items()}
        return save(tensors)

    @staticmethod
    def from_bytes(data: bytes) -> "Fit":
        tensors = load(data)
        header = json.loads(tensors["header"].numpy().tobytes())
        if (version := header.pop("format")) != FORMAT_VERSION:
            raise ValueError(f"This fit has format {version}, and this release reads {FORMAT_VERSION}. Upgrade.")
        heads = [
            Head(
                columns=Columns(**{name: tensors[f"{index}.{name}"] for name in Columns.__dataclass_fields__}),
                bias=bias,
                **{name: tensors[f"{index}.{name}"] for name in _HEAD_TENSORS},
            )
            for index, bias in enumerate(header.pop("heads"))
        ]
        return Fit(heads=heads, **header)


_HEAD_TENSORS = ("latents", "weights", "background_peaks", "held_out_peaks")
