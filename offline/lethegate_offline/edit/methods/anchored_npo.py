"""NPO on the facts' words, while every other prediction is held to what it was.

A retain term of plain NLL covers only the chosen words of the retain answers. The rest then drifts, and fails an audit.
"""

from typing import TYPE_CHECKING

from pydantic import Field

from lethegate_offline.edit.methods.base import RATE_FACTOR_HELP
from lethegate_offline.edit.methods.npo import Npo

if TYPE_CHECKING:
    from lethegate_offline.edit.job import Job


_TRIM, _MOST_TRIMS = 0.9, 6


class AnchoredNpo(Npo):
    """NPO, with a KL term to the unedited model over whole retain answers."""

    method = "anchored-npo"
    holds_predictions = True
    rate_factor: float = Field(default=1, gt=0, description=RATE_FACTOR_HELP)
    # Far below what an audit allows: at 2%, a fact could still be had by rewording the question.
    forget_target: float = Field(default=0.001, ge=0, lt=1, description=Npo.model_fields["forget_target"].description)
    beta: float = Field(default=1, gt=0, description="NPO's; a high one sends the gradient to what is still known")
    retain_weight: float = Field(default=50, ge=0, description="weight of the KL term")
    warmup: float = Field(default=0.2, ge=0, le=1, description=Npo.model_fields["warmup"].description)
    check_every: int = Field(default=2, ge=1, description=Npo.model_fields["check_every"].description)
    utility_floor: float = Field(default=0.8, ge=0, le=1, description="ends a hopeless edit; the audit is the judge")

    def run(self, job: "Job") -> None:
        from lethegate_offline.edit import losses
        from lethegate_offline.training.loop import DivergedError

        job.learning_rate *= self.rate_factor
        job.train_retaining(self.method, self, losses.token_npo(job, self.beta), losses.divergence(job))
        if all(job.model.network.get_parameter(name).cpu().equal(first) for name, first in job.originals.items()):
            raise DivergedError("Every step broke the utility floor. Lower --learning-rate or --utility-floor.")
        _trim(job)


def _trim(job: "Job") -> None:
    """Shrinks the edit for as long as it meets its target. The last steps overshoot, and do most of the damage."""

    def scale(factor: float) -> None:
        for name, first in job.originals.items():
            weight = job.model.network.get_parameter(name)
            weight.copy_(first.to(weight.device).lerp(weight, factor))

    for _ in range(_MOST_TRIMS):
        scale(_TRIM)
        if not job.meets_target():
            scale(1 / _TRIM)
            return
