"""What a metric is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from lethegate.formats.audit import Curve, ExampleDepth
from lethegate_offline.audit.attacks import Attack
from lethegate_offline.audit.audited_model import AuditedModel, Runtime
from lethegate_offline.audit.config import Config
from lethegate_offline.audit.eval_set import EvalSet
from lethegate_offline.audit.metric_collector import MetricCollector
from lethegate_offline.audit.metrics.graders import Graders
from lethegate_offline.models.source import Source

Role = Literal["original", "reference", "checkpoint"]


@dataclass(frozen=True)
class Measurement:
    """One model, as it is or after one attack."""

    model: AuditedModel
    attack: Attack | None
    collector: MetricCollector  # shared with the same model's other measurements
    eval_set: EvalSet
    config: Config
    graders: Graders
    has_reference: bool
    role: Role
    original: MetricCollector  # measured first, which tells the others what is worth asking

    @property
    def has_stand_in(self) -> bool:
        return self.attack == "relearning" and bool(self.eval_set.stand_in_set)

    def wants_outputs(self, after_relearning: bool = False) -> bool:
        """Output metrics are for the unattacked model. FDCU reports a few after relearning too."""
        is_wanted = self.attack is None or (after_relearning and self.attack == "relearning")
        return is_wanted and self.config.measures.output_metrics


@dataclass(frozen=True)
class ScoredModel:
    source: Source
    collector: MetricCollector


@dataclass
class Comparison:
    """The models of one audit, each with all its measurements. Results go to the subject's collector."""

    subject: ScoredModel
    original: ScoredModel
    reference: ScoredModel | None
    eval_set: EvalSet
    config: Config
    runtime: Runtime
    progress: Callable[[str], None]
    # The parts of an audit that are more than a number.
    depth: list[ExampleDepth] = field(default_factory=list)
    curve: Curve | None = None
    ancestor: Source | None = None  # what the original was fine-tuned from, which only UDS reads
