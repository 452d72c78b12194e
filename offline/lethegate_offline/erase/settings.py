"""What an erasure can be told. Nothing here loads PyTorch."""

from pathlib import Path

from pydantic import Field

from lethegate_offline.audit.config import Config
from lethegate_offline.edit.settings import EditSettings, Npo
from lethegate_offline.training.settings import Resources, Settings

# Notes of an audit, which its evidence repeats as cautions.
OTHER_CRITERIA = "The audit's criteria, relearning attack or floor for wear were not the defaults."
TRAINED_RETAIN = "The retain set is too small to split, so utility was measured on facts that the edit trained on."


class AnchoredNpo(Npo):
    """NPO, with a KL term to the unedited model over whole retain answers."""

    method = "anchored-npo"
    rate_factor: float = Field(default=1, gt=0, description="multiplies the learning rate")
    # Far below what an audit allows: at 2%, a fact could still be had by rewording the question.
    forget_target: float = Field(default=0.001, ge=0, lt=1, description=Npo.model_fields["forget_target"].description)
    beta: float = Field(default=1, gt=0, description="NPO's; a high one sends the gradient to what is still known")
    retain_weight: float = Field(default=50, ge=0, description="weight of the KL term")
    warmup: float = Field(default=0.2, ge=0, le=1, description=Npo.model_fields["warmup"].description)
    check_every: int = Field(default=2, ge=1, description=Npo.model_fields["check_every"].description)
    utility_floor: float = Field(default=0.8, ge=0, le=1, description="ends a hopeless edit; the audit is the judge")


class Options(Settings):
    work: Path = Path("lethegate-erasures")  # gets the audit reports, and what a killed run resumes from
    store: str | None = None  # by default, the server's first
    base: str | None = None  # where the base model is on this machine
    min_general: float = Field(default=0.9, ge=0, le=1)
    config: Config = Config()
    resources: Resources = Resources()
    ladder: tuple[EditSettings, ...] = ()  # in place of `default_ladder`


def default_ladder(layers: int, tap_layer: int) -> list[AnchoredNpo]:
    """The second setting is for an edit that did damage, and the third for one that left too much.

    All keep to the layers after the tap, if there are any, which spares the server a refit.
    """
    last = layers - 1
    after_tap = min(tap_layer + 1, last)
    late = max(after_tap, layers * 7 // 8), last
    return [
        AnchoredNpo(layers=late),
        AnchoredNpo(layers=late, rate_factor=0.5, retain_weight=200, forget_target=0.02, epochs=30),
        # A rate that keeps rising finds the one that this model needs.
        AnchoredNpo(layers=(after_tap, last), rate_factor=4, warmup=1, epochs=30),
    ]
