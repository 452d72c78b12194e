"""AdamW whose step is masked. A mask on the gradient would not do: Adam undoes its scale, and decay ignores it."""

from collections.abc import Mapping

import torch
from torch import Tensor

from lethegate_offline.training.processes import laid_out_like, local, whole

# By weight name. A mask broadcasts to its weight and scales each entry's step; where it is False the entry keeps its
# bits. None is a full step. A weight that is not named is frozen.
Masks = Mapping[str, Tensor | None]

_MOMENTS = ("exp_avg", "exp_avg_sq")


class MaskedAdamW:
    def __init__(self, weights: Mapping[str, Tensor], masks: Masks, weight_decay: float) -> None:
        self.weights = weights
        self._adam = torch.optim.AdamW(weights.values(), weight_decay=weight_decay, fused=True)
        self._masked = [
            (local(weights[name]), local(laid_out_like(weights[name], mask)), torch.empty_like(local(weights[name])))
            for name, mask in masks.items()
            if mask is not None
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for weight, _, before in self._masked:
            before.copy_(weight)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        self._adam.zero_grad()
        for weight, mask, before in self._masked:
            if mask.dtype == torch.bool:
                torch.where(mask, weight, before, out=weight)
            else:
                torch.lerp(before, weight, mask, out=weight)

    def stop(self) -> None:
        """Drops the momentum, and keeps each entry's scale."""
        for state in self._adam.state.values():
            state["exp_avg"].zero_()

    def state(self) -> dict[str, Tensor]:
        """The weights and their moments, whole and on the CPU."""
        tensors = {}
        for name, weight in self.weights.items():
            for part, tensor in {"weight": weight.detach(), **self._adam.state[weight]}.items():
                tensors[f"{name}/{part}"] = whole(tensor).cpu()
        return tensors

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(laid_out_like(weight, tensors[f"{name}/weight"]))
            if f"{name}/step" in tensors:  # a weight that the loss does not reach has no moments
                moments = {part: laid_out_like(weight, tensors[f"{name}/{part}"]).clone() for part in _MOMENTS}
                self._adam.state[weight] = {"step": tensors[f"{name}/step"].to(weight.device, copy=True), **moments}
