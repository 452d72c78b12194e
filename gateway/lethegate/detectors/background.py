"""The background requests' tapped states: computed once for each fingerprint, then read from disk."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from lethegate.detectors.corpus import FITTING_REQUESTS, requests
from lethegate.detectors.errors import FitError
from lethegate.detectors.frames import Frame, Passage
from lethegate.detectors.sae import Sae
from lethegate.detectors.trunk import Trunk
from sae_gate.span import Columns, encode, inverse_rms

TOKENS_AT_ONCE = 4096
_SHRINKAGE = 0.02  # of the mean variance; keeps whitening from blowing up rounding noise
_SAE_SAMPLE_TOKENS = 8192


@dataclass(frozen=True)
class Background:
    hidden: Tensor  # [tokens, width] in bfloat16, request after request
    muted: Tensor  # [tokens]
    lengths: Tensor  # [requests]
    ordinary: Tensor  # indices of the fitting requests' tokens, less start tokens and the repeated template
    mean: Tensor  # [width], of those tokens once RMS-normalised
    whitener: Tensor  # [width, width]
    sae_thresholds: Tensor  # [latents]

    def whiten(self, hidden: Tensor) -> Tensor:
        return (hidden.float() * inverse_rms(hidden) - self.mean) @ self.whitener

    def windows(self, columns: Columns, span: int) -> tuple[Tensor, Tensor]:
        """The window maxima at the end of every span, [windows, columns], and the request that each belongs to.

        Weights are non-negative, so a request's peak is at one of these.
        """
        spans = (self.lengths + span - 1) // span
        first_span = spans.cumsum(0) - spans
        request = torch.repeat_interleave(self.lengths)
        position = torch.arange(len(request)) - (self.lengths.cumsum(0) - self.lengths)[request]
        span_of = first_span[request] + position // span
        maxima = torch.zeros(int(spans.sum()), len(columns))
        for hidden, muted, rows in zip(
            *(t.split(TOKENS_AT_ONCE) for t in (self.hidden, self.muted, span_of)), strict=True
        ):
            active = encode(hidden, columns).masked_fill_(muted[:, None], 0)
            maxima.scatter_reduce_(0, rows[:, None].expand_as(active), active, "amax")
        previous = maxima.roll(1, 0).index_fill_(0, first_span, 0)
        return torch.maximum(maxima, previous), torch.repeat_interleave(spans)


def load_or_build(path: Path, trunk: Trunk, sae: Sae | None, progress: Callable[[float], None]) -> Background:
    with suppress(OSError, SafetensorError, TypeError):  # absent or damaged
        return Background(**load_file(path))
    background = _build(trunk, sae, progress)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # servers may share a cache folder
            save_file(vars(background), path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
    except (OSError, SafetensorError) as error:
        raise FitError(f"Cannot keep the background activations in {path.parent}: {error}") from error
    return background


def _build(trunk: Trunk, sae: Sae | None, progress: Callable[[float], None]) -> Background:
    passages = _passages(trunk)
    lengths = torch.tensor([len(passage.tokens) for passage in passages])
    hidden = torch.empty(int(lengths.sum()), trunk.width, dtype=torch.bfloat16)
    rows, done = hidden.split(lengths.tolist()), 0
    for count, (index, state) in enumerate(trunk.states(passages)):
        rows[index].copy_(state)
        done += len(state)
        if count % 20 == 0:
            progress(done / len(hidden))

    muted = torch.cat([trunk.muted(passage.tokens) for passage in passages])
    own = torch.cat([torch.arange(len(passage.tokens)) >= passage.opening for passage in passages[:FITTING_REQUESTS]])
    ordinary = (own & ~muted[: len(own)]).nonzero()[:, 0]
    mean, whitener = _whitening(hidden, ordinary)
    thresholds = torch.empty(0)
    if sae:
        sample = hidden[ordinary[:_SAE_SAMPLE_TOKENS]]
        sae.check(sample[:2048].float())
        thresholds = sae.thresholds(sample)
    return Background(hidden, muted, lengths, ordinary, mean, whitener, thresholds)


def _passages(trunk: Trunk) -> list[Passage]:
    frames = {system: trunk.framer.user(system) for system in {request.system for request in requests()}}
    return [
        trunk.framer.exchange(Frame() if request.raw else frames[request.system], request.prompt, request.response)
        for request in requests()
    ]


def _whitening(hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    width = hidden.shape[1]
    mean, moment = torch.zeros(width).double(), torch.zeros(width, width).double()
    for rows in tokens.split(TOKENS_AT_ONCE):
        unit = hidden[rows].float() * inverse_rms(hidden[rows])
        mean += unit.sum(0) / len(tokens)
        moment += unit.T @ unit / len(tokens)
    if not moment.isfinite().all():
        raise FitError("The model's activations at the tap are not finite, so nothing can be fitted on them.")
    covariance = moment - mean.outer(mean)
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-6)
    lower = torch.linalg.cholesky(covariance)
    whitener = torch.linalg.solve_triangular(lower, torch.eye(width).double(), upper=False).T
    return mean.float(), whitener.float().contiguous()
