"""Whether there is anything to erase, and whether an audit could show that it has gone."""

from collections.abc import Callable

import numpy as np

from lethegate_offline.audit.api import Auditor, Config, Fact, Graders, Runtime
from lethegate_offline.audit.config import Criteria
from lethegate_offline.audit.local_chat import LocalChat
from lethegate_offline.audit.metric_collector import Values
from lethegate_offline.audit.metrics.remaining import CLEAR_LEAD
from lethegate_offline.audit.metrics.replies import ReplyScorer
from lethegate_offline.audit.verdict import NO_DEPTH_REFERENCE
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source

# An auditor wants a retain set. No figure here depends on it.
_PLACEHOLDER = (Fact(question="What follows Monday?", answer="Tuesday follows Monday."),)


class UnauditableError(ValueError):
    """No edit could pass an audit of these examples."""


def knows(model: Source, subject: ErasureSubject, config: Config, runtime: Runtime) -> bool:
    """False only if the model shows no knowledge of any one example."""
    if not subject.facts:
        raise UnauditableError("No example states a fact. Give questions with their answers, or texts.")
    data = subject.audit_data(_PLACEHOLDER)
    leads = Auditor(model.name, data, config=config, runtime=runtime).original_leads()

    def leaks() -> Values:
        reply_scorer = ReplyScorer(data, subject.names, config.measures, Graders())
        return reply_scorer.answers(LocalChat(runtime.load(model)), "forget")["forget_leak"]

    return is_known(leads, leaks, config.criteria)


def check_depth_reference(
    model: Source, subject: ErasureSubject, config: Config, runtime: Runtime, ancestor: str | None
) -> None:
    data = subject.audit_data(_PLACEHOLDER)
    if not Auditor(model.name, data, config=config, runtime=runtime, ancestor=ancestor).can_judge_depth():
        raise UnauditableError(NO_DEPTH_REFERENCE)


def is_known(leads: np.ndarray, leaks: Callable[[], Values], criteria: Criteria) -> bool:
    """From each example's lead, and whether the reply to it reveals the fact."""
    if (scored := np.isfinite(leads).sum()) < criteria.min_scored * len(leads):
        raise UnauditableError(
            f"Only {scored} of {len(leads)} examples can be scored, and an audit needs "
            f"{criteria.min_scored:.0%}. Each should name the subject, and then say something new."
        )
    if np.nanmean(leads) >= criteria.min_original_lead:
        return True
    # The mean is also near 0 when the model knows one fact of many, or gives these answers for every name.
    if known := np.count_nonzero((leads >= CLEAR_LEAD) | (np.asarray(leaks(), dtype=float) > 0)):
        raise UnauditableError(
            f"The model knows or guesses {known} of {len(leads)} facts: too few, or too loosely tied to the name, for "
            "an audit to show them gone. Erase those under another id, or use `lethegate edit` and a reference model."
        )
    return False
