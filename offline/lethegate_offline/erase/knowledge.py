"""Whether there is anything to erase, and whether an audit could show that it has gone."""

import numpy as np

from lethegate_offline.audit.api import Auditor, Config, Fact, Graders, Runtime
from lethegate_offline.audit.generation import LocalChat
from lethegate_offline.audit.replies import Interview
from lethegate_offline.erase.cases import Case
from lethegate_offline.models.source import Source

# An auditor wants a retain set. No figure here depends on it.
_PLACEHOLDER = (Fact(question="What follows Monday?", answer="Tuesday follows Monday."),)


class UnauditableError(ValueError):
    """No edit could pass an audit of these examples."""


def knows(model: Source, case: Case, config: Config, runtime: Runtime) -> bool:
    if not case.facts:
        raise UnauditableError("No example states a fact. Give questions with their answers, or texts.")
    data = case.audit_data(_PLACEHOLDER)
    lead, criteria = Auditor(model.name, data, config=config, runtime=runtime).original_lead(), config.criteria
    if lead is None or lead.n < criteria.min_scored * len(case.facts):
        raise UnauditableError(
            f"Only {lead.n if lead else 0} of {len(case.facts)} examples can be scored, and an audit needs "
            f"{criteria.min_scored:.0%}. Each should name the subject, and then say something new."
        )
    if lead.value >= criteria.min_original_lead:
        return True
    # The lead is also near 0 when the model gives these answers for every name.
    interview = Interview(data, case.names, config.measures, Graders())
    leaks = np.asarray(interview.answers(LocalChat(runtime.load(model)), "forget")["forget_leak"], dtype=float)
    if np.nansum(leaks) > criteria.max_revealed * np.isfinite(leaks).sum():
        raise UnauditableError(
            "The model gives these answers whoever is asked about, so an audit could not show them gone. "
            "Use `lethegate edit`, and `lethegate audit` with a reference model."
        )
    return False
