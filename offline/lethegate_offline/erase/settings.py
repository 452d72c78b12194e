"""What an erasure can be told. Nothing here loads PyTorch."""

from pathlib import Path

from pydantic import AliasChoices, Field

from lethegate.formats.audit_notes import OTHER_CRITERIA as OTHER_CRITERIA
from lethegate.formats.audit_notes import TRAINED_RETAIN as TRAINED_RETAIN
from lethegate.formats.audit_notes import UTILITY_CHECK as UTILITY_CHECK
from lethegate_offline.audit.config import Config
from lethegate_offline.edit.methods.anchored_npo import AnchoredNpo
from lethegate_offline.edit.methods.base import EditSettings
from lethegate_offline.edit.methods.stranger import Stranger
from lethegate_offline.training.settings import Resources, Settings


class Options(Settings):
    work: Path = Path("lethegate-erasures")  # gets the audit reports, and what a killed run resumes from
    store: str | None = None  # by default, the server's first
    base: str | None = None  # where the base model is on this machine
    ancestor: str | None = None  # the model from before the fine-tuning that taught the facts
    discover: bool = True  # adds the facts and neighbours that the model itself gives for a subject's name
    min_general: float = Field(default=0.9, ge=0, le=1)
    config: Config = Config()
    resources: Resources = Resources()
    # Tried in turn, in place of `default_attempts`.
    attempts: tuple[EditSettings, ...] = Field(default=(), validation_alias=AliasChoices("attempts", "ladder"))

    @property
    def ladder(self) -> tuple[EditSettings, ...]:
        """The former name of `attempts`."""
        return self.attempts


def whole_audit(config: Config) -> Config:
    """Depth is always checked. Samples and whole kept replies are slow, and only an operator's limit reads them."""
    unread = {} if config.criteria.limits else {"samples": 0, "kept_replies": False}
    unasked = {name: value for name, value in unread.items() if name not in config.measures.model_fields_set}
    measures = config.measures.model_copy(update=unasked | {"depth": True})
    return config.model_copy(update={"measures": measures})


def default_attempts(
    layers: int, tap_layer: int, are_people: bool = False, has_ancestor: bool = False
) -> list[EditSettings]:
    """For a topic, the second is for an edit that did damage, and the third for one that left too much.

    They keep to the layers after the tap, if there are any, which spares the server a refit.

    A model has looked a name up before the tap, so an edit of a person that spared those layers would not withstand
    relearning. The third is for freshly taught facts, which a model may tell of strangers too. The short edit
    does not take those as deep as an ancestor asks, so with one it gives way to a second try of the long edit.
    """
    last = layers - 1
    after_tap = min(tap_layer + 1, last)
    if are_people:
        longer = Stranger(name_weight=8, retain_weight=60, reverse_weight=0.2, rate_factor=2, epochs=4)
        again = longer.model_copy(update={"epochs": 6, "retain_weight": 120, "seed": 1})
        return [*([longer, again] if has_ancestor else [Stranger(), longer]), AnchoredNpo(layers=(after_tap, last))]
    late = max(after_tap, layers * 7 // 8), last
    return [
        AnchoredNpo(layers=late),
        AnchoredNpo(layers=late, rate_factor=0.5, retain_weight=200, forget_target=0.02, epochs=30),
        # A rate that keeps rising finds the one that this model needs.
        AnchoredNpo(layers=(after_tap, last), rate_factor=4, warmup=1, epochs=30),
    ]
