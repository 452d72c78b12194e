"""What fitting a forget set produces, and its stored form: one safetensors blob."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from safetensors.torch import load, save
from torch import Tensor

from sae_gate.span import Columns

FORMAT_VERSION = 2
DIRECTION = -1

Kind = Literal["name", "surname", "facts", "topic", "aria"]


def _empty() -> Tensor:
    return torch.empty(0)


@dataclass(frozen=True)
class Head:
    """Scores `bias + weights · window maxima`. Weights are non-negative, and column weights exact in bfloat16.

    ARIA's head has signed weights instead, each on one statistic of the whole prefix.
    """

    columns: Columns
    latents: Tensor  # [columns] index in the SAE, or DIRECTION
    weights: Tensor  # [columns]
    bias: float
    # [calibration requests] highest score of each; NaN where one names the subject
    background_peaks: Tensor = field(default_factory=_empty)
    held_out_peaks: Tensor = field(default_factory=_empty)  # [held-out examples]
    probe_peaks: Tensor = field(default_factory=_empty)  # on hard positives, which a raised threshold loses first
    statistics: Tensor = field(default_factory=_empty)  # [columns] for ARIA: see sae_gate.prefix
    kind: Kind = "name"
    snippets: list[list[str]] = field(default_factory=list)  # for each column
    reported_peaks: Tensor = field(default_factory=_empty)  # [reported false refusals], which must stay below threshold


@dataclass(frozen=True)
class Fit:
    """Valid only where `fingerprint` holds: the same layers, tokeniser, chat template, SAE, gate and background."""

    fingerprint: str
    heads: list[Head]
    held_out: list[list[int]]  # token ids of the examples left out of the fit
    term_recall: float | None
    warnings: list[str]
    names: list[str] = field(default_factory=list)  # listed or inferred

    @property
    def needs_a_name(self) -> bool:
        """Whether a description that names nobody gets past all of its heads."""
        return all(head.kind in ("name", "surname") for head in self.heads)

    traffic: str = ""  # digest of the sample behind `background_peaks`; empty for the built-in background

    def to_bytes(self) -> bytes:
        heads = [{name: getattr(head, name) for name in _HEAD_VALUES} for head in self.heads]
        header = vars(self) | {"format": FORMAT_VERSION, "heads": heads}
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
        if (version := header.pop("format")) > FORMAT_VERSION:
            raise ValueError(f"This fit has format {version}, and this release reads {FORMAT_VERSION}. Upgrade.")
        heads = []
        for index, values in enumerate(header.pop("heads")):
            columns = Columns(**{name: tensors[f"{index}.{name}"] for name in Columns.__dataclass_fields__})
            fields: dict[str, Any] = {"bias": values} if version == 1 else values
            fields |= {name: tensors.get(f"{index}.{name}", _empty()) for name in _HEAD_TENSORS}
            heads.append(Head(columns, **fields))
        return Fit(heads=heads, **header)


_HEAD_VALUES = ("bias", "kind", "snippets")
_HEAD_TENSORS = (
    "latents",
    "weights",
    "background_peaks",
    "held_out_peaks",
    "probe_peaks",
    "statistics",
    "reported_peaks",
)
