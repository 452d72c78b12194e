"""Evidence that the running gate sees what fitting sees and triggers where it should, and that a swap took."""

import torch
from torch import Tensor

from lethegate.control.fit_process import FitProcess
from lethegate.engine.link import EngineLink, Traced
from lethegate.engine.messages import Stop
from lethegate.engine.placement import Rule
from lethegate.engine.weights import log_probabilities
from lethegate.formats.fit import DIRECTION, Head
from sae_gate.span import Columns, encode

PROBE = "probe"

_WEIGHT_PROBE_TOKENS = 16  # requests wait while these are computed
_NOISE_FACTOR, _LEAST_TOLERANCE = 3, 1e-4


class ProofError(ValueError):
    pass


async def prove(link: EngineLink, fitter: FitProcess) -> str:
    """Returns the fingerprint that fits must carry. Leaves a probe head installed."""
    fingerprint, tokens = await fitter.describe()
    tokens = tokens[: link.engine.model_config.max_model_len - 1]
    view = await link.trace(tokens)
    await fitter.verify(tokens, view.hidden)
    position, rule = _probe_rule(view)
    await link.install([rule])
    trigger = (await link.trace(tokens)).trigger
    if trigger != Stop(PROBE, position):
        outcome = f"it triggered at {trigger.position}" if trigger else "it did not"
        raise ProofError(f"The gate should have triggered at token {position} of the probe, and {outcome}.")
    return fingerprint


class WeightProof:
    """Holds the engine's log-probabilities to Transformers' for the same files. vLLM's checksums miss some edits."""

    def __init__(self, link: EngineLink, tokens: list[int], served: Tensor) -> None:
        self._link, self._tokens, self._at_start = link, tokens, served
        self._tolerance: float | None = None

    @staticmethod
    async def begin(link: EngineLink, fitter: FitProcess) -> "WeightProof":
        """At start-up, when the probe need not queue behind traffic."""
        tokens = (await fitter.describe())[1][-_WEIGHT_PROBE_TOKENS:]
        return WeightProof(link, tokens, await log_probabilities(link, tokens))

    async def expectations(self, old: FitProcess, new: FitProcess) -> tuple[Tensor, Tensor]:
        """Transformers' figures for the weights being served, and for the next."""
        dtype = self._link.engine.model_config.dtype
        before, after = [await fitter.expected(self._tokens, dtype) for fitter in (old, new)]
        if self._tolerance is None:  # how far rounding and quantisation took the engine on the weights it started with
            self._tolerance = _NOISE_FACTOR * float((self._at_start - before).abs().mean()) + _LEAST_TOLERANCE
        return before, after

    async def check(self, expected: Tensor) -> None:
        distance = float((await log_probabilities(self._link, self._tokens) - expected).abs().mean())
        if not distance <= (self._tolerance or 0):
            raise ProofError(
                f"After loading, the engine's log-probabilities differ from the checkpoint's by {distance:.2g}, "
                f"and {self._tolerance:.2g} is allowed."
            )


def _probe_rule(view: Traced) -> tuple[int, Rule]:
    """A head whose only column is the residual of the token least like all before it."""
    count = len(view.hidden)
    directions = torch.nn.functional.normalize(view.hidden - view.hidden[~view.muted].mean(0)).bfloat16()
    columns = Columns(directions, torch.zeros(count), torch.zeros(count), torch.ones(count, dtype=torch.bool))
    activations = encode(view.hidden, columns) * ~view.muted[:, None]
    own, earlier = activations.diagonal(), activations.triu(1).amax(0)
    position = count // 2 + int((own - earlier)[count // 2 :].argmax())
    head = Head(columns[[position]], torch.tensor([DIRECTION]), torch.ones(1), 0.0, torch.zeros(0), torch.zeros(0))
    return position, Rule(PROBE, head, float(own[position] + earlier[position]) / 2, blocks=True)
