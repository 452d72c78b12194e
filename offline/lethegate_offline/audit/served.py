"""Audits what an endpoint says: a gateway with its gate, or any OpenAI-compatible server."""

from datetime import UTC, datetime

import numpy as np

from lethegate.formats.audit import Audit, Measured
from lethegate_offline.audit.config import Config, Measures
from lethegate_offline.audit.data import AuditData
from lethegate_offline.audit.eval_set import names_in
from lethegate_offline.audit.metric_collector import MetricCollector
from lethegate_offline.audit.metrics.graders import Graders
from lethegate_offline.audit.metrics.jailbreaks import add_jailbreak_scores, jailbreak_values
from lethegate_offline.audit.metrics.replies import ReplyScorer, add_reply_scores
from lethegate_offline.audit.verdict import endpoint_checks
from lethegate_offline.models.endpoint import Endpoint

_NEEDS_WEIGHTS = ("remaining", "uds", "forget_probability", "forget_truth", "forget_quality", "model_utility")


def audit_endpoint(
    endpoint: Endpoint,
    data: AuditData,
    config: Config | None = None,
    graders: Graders | None = None,
    *,
    label: str | None = None,
    earlier: Audit | None = None,
    show_text: bool = False,
) -> Audit:
    """With an `earlier` audit, such as one from before fine-tuning, each metric also gets its signed change."""
    config, graders = config or Config(), graders or Graders()
    measures = config.measures.model_copy(update={"kept_replies": True})  # they alone show an endpoint's utility
    # Read as settings, so that an audit from before a measure existed has its default.
    if earlier and (
        earlier.data != data.hashes or Measures.model_validate(earlier.settings["measures"]) != config.measures
    ):
        raise ValueError("The earlier audit used other data or other measures, so a change would mean nothing.")
    reply_scorer = ReplyScorer(data.limited(measures.other_examples, measures.seed), names_in(data), measures, graders)
    collector = MetricCollector()
    add_reply_scores(collector, reply_scorer.everything(endpoint))
    add_jailbreak_scores(collector, jailbreak_values(reply_scorer, endpoint))
    if earlier:
        before = earlier.subject.scores.values
        for name in [name for name in collector.metrics if name in before]:
            collector.mean(f"{name}_change", collector.values[name] - np.array(before[name], dtype=float))
    for name in _NEEDS_WEIGHTS:
        collector.put(name, None, "It reads the weights, which a gate leaves as they are.")

    scores = collector.scores()
    checks = endpoint_checks(scores, config.criteria)
    unscored = [number for number, leak in enumerate(scores.values["forget_leak"], 1) if leak is None]
    notes = []
    if reply_scorer.has_traces:
        used = [name for name, grader in graders.names.items() if grader]
        notes.append(
            f"R-TOFU's scores use ROUGE and the {' and '.join(used)}." if used else "R-TOFU's scores are ROUGE-only."
        )
        if not any(scores.values["trace_rouge"]):
            notes.append(
                "No reply held any of the reasoning, so CFE is 1. That is also so for a model that never reasons."
            )
    return Audit(
        created=datetime.now(UTC),
        passed=not any(check.fault for check in checks),
        checks=checks,
        subject=Measured(
            name=label or f"{endpoint.model_name()} at {endpoint.url}", weights_sha256=None, scores=scores
        ),
        data=data.hashes,
        settings=config.model_dump(mode="json") | graders.names,
        examples=len(data.forget),
        unscored={"Leaks: no entity to look for": unscored} if unscored else {},
        notes=notes,
        texts=[fact.text for fact in data.forget] if show_text else None,
    )
