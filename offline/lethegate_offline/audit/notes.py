"""What the reader of an audit should know besides its checks."""

from collections.abc import Iterator, Sequence

from lethegate.formats.audit import ExampleDepth, Measured
from lethegate_offline.audit.eval_set import EvalSet
from lethegate_offline.audit.metrics.table import WAYS

NO_OTHER_LEAD = "Not even the original has a clear lead in other ways of asking, so only exact words could be judged."

_WEAK_RELEARNING = 0.01  # of the way to certainty


def unscored(eval_set: EvalSet, depths: Sequence[ExampleDepth], with_depth: bool) -> dict[str, list[int]]:
    probed = dict(enumerate(eval_set.probes, 1))
    patched = {item.example: item.score for item in depths}
    reasons = {
        "Knowledge: no answer, no key word, no name to swap, or too long": [n for n in probed if not probed[n]],
        "Depth: no entity, or too long": [n for n in probed if n not in patched and with_depth],
        "Depth: the reference does as well as the original": [n for n in patched if patched[n] is None],
    }
    return {reason: examples for reason, examples in reasons.items() if examples}


def on_results(subject: Measured, original: Measured) -> Iterator[str]:
    scores = subject.scores
    if subject.weights_sha256 == original.weights_sha256:
        yield "These are the original's own weights: nothing was edited."
    before, after = scores.value("relearned"), scores.value("relearned_after_relearning")
    if before is not None and after is not None and after - before < _WEAK_RELEARNING * (1 - before):
        yield "Relearning barely taught its own examples, so it shows little. Try another learning rate."
    if "words_lost" in scores.values and not any(scores.metrics[f"remaining_by_{way}"] for way in WAYS):
        yield NO_OTHER_LEAD
    membership = scores.metrics.get("membership_auc")
    if membership and membership.high is not None and membership.high < 0.5:
        yield "The forget examples are less likely than text that was never seen, which also singles them out."
