"""A short audit of a subject who is already erased, so that an erasure's time hardly grows with their number."""

from collections.abc import Sequence
from dataclasses import dataclass

from lethegate.formats.audit import MEANING_CHECK, Audit
from lethegate.formats.audit_notes import RECHECKED
from lethegate_offline.audit.api import Auditor, Config, Fact, Graders, Runtime
from lethegate_offline.audit.metrics.table import Way
from lethegate_offline.erase.subjects import ErasureSubject

_CONTROLS, _RETAINED = 2, 2
_OF_UTILITY = ("utility", "retain_lost")  # the new subjects' audits judge the same weights on a proper retain set


def screening(config: Config, **measures: object) -> Config:
    """Without the replies, the attacks and the curve, which take most of an audit's time."""
    measures |= {"output_metrics": False, "curve_scales": (), "attacks": ()}
    return Config(
        criteria=config.criteria.model_copy(update={"limits": {}}),
        relearning=config.relearning,
        measures=config.measures.model_copy(update=measures),
    )


@dataclass(frozen=True)
class Rechecker:
    config: Config
    runtime: Runtime  # its cache outlives the run, so each subject's original is scored only once
    graders: Graders
    general: Sequence[Fact]

    def passed(self, subject: ErasureSubject, original: str, checkpoint: str) -> Audit | None:
        """None if a whole audit must decide."""
        ways, data = self.config.measures.ways, subject.audit_data(self.general[:_RETAINED])

        def audit(ways: tuple[Way, ...]) -> Audit:
            config = screening(self.config, depth=False, controls=_CONTROLS, ways=ways)
            return Auditor(original, data, None, config, self.runtime, self.graders).audit(checkpoint)

        # Paraphrases need the grader, so they are asked for only where no other way can judge meaning.
        found = audit(tuple(way for way in ways if way != "paraphrase") or ways)
        if self.config.measures.meaning and all(check.name != MEANING_CHECK for check in found.checks):
            found = audit(ways)
        checks = [check for check in found.checks if check.name not in _OF_UTILITY]
        if any(check.fault for check in checks):
            return None
        return found.model_copy(update={"passed": True, "checks": checks, "notes": [*found.notes, RECHECKED]})
