"""An SAE as the gate reads it: independent columns, each with its own threshold."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lethegate.detectors.activations.sae_source import SCALER_FILE, read_sae
from lethegate.detectors.errors import FitError
from sae_gate.span import Columns, encode, inverse_rms

MIN_EXPLAINED_VARIANCE = 0.4
_ARCHITECTURES = ("standard", "jumprelu", "topk", "batchtopk")
_TOKENS_AT_ONCE = 1024


@dataclass(frozen=True)
class Reconstruction:
    explained_variance: float
    l0: float  # active latents per token
    dead_latents: int  # never active on these tokens


@dataclass(frozen=True)
class Sae:
    columns: Columns  # weights in bfloat16, as a GPU serves them
    decoder: Tensor  # [latents, width]
    decoder_bias: Tensor  # [width]
    top_k: int | None  # set while the latents still compete; see `thresholds`

    @staticmethod
    def load(source: str) -> "Sae":
        config, tensors = read_sae(source)
        architecture = config.get("architecture")
        if architecture not in _ARCHITECTURES:
            raise FitError(f"The gate cannot read a {architecture} SAE. It reads {', '.join(_ARCHITECTURES)}.")
        normalisation = config.get("normalize_activations", "none")
        scale = config.get("scaling_factor") if normalisation == "expected_average_only_in" else 1.0
        if not scale:
            raise FitError(
                "The SAE was trained on scaled activations, and its scaling factor is missing. "
                f"Put its {SCALER_FILE} beside it, or export it with the factor folded in."
            )
        if normalisation not in ("none", "expected_average_only_in", "constant_norm_rescale"):
            raise FitError(f"The gate cannot apply the SAE's normalisation, {normalisation}. Export it folded in.")

        try:
            weight, bias = tensors["W_enc"].float().T * scale, tensors["b_enc"].float()
            decoder, decoder_bias = tensors["W_dec"].float() / scale, tensors["b_dec"].float() / scale
            if config.get("rescale_acts_by_decoder_norm"):
                norms = tensors["W_dec"].float().norm(dim=1).clamp(min=1e-8)
                weight, bias, decoder = weight * norms[:, None], bias * norms, decoder / norms[:, None]
            weight = weight.bfloat16().contiguous()
            if config.get("apply_b_dec_to_input", True):
                bias = bias - weight.float() @ decoder_bias
            threshold = torch.zeros_like(bias)
            if architecture in ("jumprelu", "batchtopk"):
                threshold += tensors["threshold" if architecture == "jumprelu" else "topk_threshold"].clamp(min=0)
        except (KeyError, RuntimeError) as error:
            raise FitError(f"The SAE's tensors are not those of a {architecture} SAE: {error!r}") from error
        normalised = torch.full_like(bias, normalisation == "constant_norm_rescale", dtype=torch.bool)
        top_k = int(config["k"]) if architecture == "topk" else None
        return Sae(Columns(weight, bias, threshold, normalised), decoder.bfloat16(), decoder_bias, top_k)

    def latents(self, hidden: Tensor) -> Tensor:
        """[tokens, width] -> [tokens, latents]."""
        active = encode(hidden, self.columns)
        if self.top_k is None:
            return active
        values, indices = active.topk(self.top_k)
        return torch.zeros_like(active).scatter(1, indices, values)

    def thresholds(self, background: Tensor) -> Tensor:
        """Per-latent thresholds. For TopK, the mean cut-off on the background tokens where the latent made the cut."""
        if self.top_k is None:
            return self.columns.threshold
        total, count, cuts = torch.zeros(len(self.columns)), torch.zeros(len(self.columns)), []
        for chunk in background.split(_TOKENS_AT_ONCE):
            values, indices = encode(chunk, self.columns).topk(self.top_k)
            cuts.append(values[:, -1])
            total.index_add_(0, indices.flatten(), cuts[-1].repeat_interleave(self.top_k))
            count += indices.flatten().bincount(minlength=len(count))
        return (total + torch.cat(cuts).mean()) / (count + 1)

    def with_thresholds(self, thresholds: Tensor) -> "Sae":
        return replace(self, columns=replace(self.columns, threshold=thresholds), top_k=None)

    def reconstruction(self, hidden: Tensor) -> Reconstruction:
        """Measured on [tokens, width] states, which must leave out start tokens."""
        error, fired = 0.0, torch.zeros(len(self.columns))
        for chunk in hidden.float().split(_TOKENS_AT_ONCE):
            latents = self.latents(chunk)
            rebuilt = latents @ self.decoder.float() + self.decoder_bias
            if self.columns.normalised.any():
                rebuilt = rebuilt / inverse_rms(chunk)
            error += float((rebuilt - chunk).square().sum())
            fired += (latents > 0).sum(0)
        variance = float(hidden.float().var(0, correction=0).sum()) * len(hidden)
        return Reconstruction(1 - error / variance, float(fired.sum()) / len(hidden), int((fired == 0).sum()))

    def check(self, hidden: Tensor) -> None:
        """Raises unless the SAE reconstructs these states. Its label is not trusted."""
        if hidden.shape[1] != len(self.decoder_bias):
            raise FitError(f"The SAE reads {len(self.decoder_bias)} values a token; the model has {hidden.shape[1]}.")
        explained = self.reconstruction(hidden).explained_variance
        if explained >= MIN_EXPLAINED_VARIANCE:
            return
        centred = self.reconstruction(hidden - hidden.mean(1, keepdim=True)).explained_variance
        cause = (
            "It was trained on a model with centred weights, and vLLM serves the weights as they are."
            if centred >= MIN_EXPLAINED_VARIANCE
            else "It was probably trained on another model, layer or activation scale."
        )
        raise FitError(
            f"The SAE does not reconstruct this model's activations: it explains {explained:.0%} of their variance, "
            f"and {MIN_EXPLAINED_VARIANCE:.0%} is needed. {cause} Train one for this model, or serve it with none."
        )
