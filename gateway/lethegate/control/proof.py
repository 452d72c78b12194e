"""Start-up evidence that the running gate sees what fitting sees, and triggers where it should."""

import torch

from lethegate.control.fit_process import FitProcess
from lethegate.engine.link import EngineLink, Traced
from lethegate.engine.messages import Stop
from lethegate.engine.placement import Rule
from lethegate.formats.fit import DIRECTION, Head
from sae_gate.span import Columns, encode

PROBE = "probe"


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
