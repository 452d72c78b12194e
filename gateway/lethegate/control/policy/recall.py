"""What a detector's heads catch at the thresholds in force. Its figures and its warnings come from one measurement."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lethegate.control.policy.rules import Policy
from lethegate.detectors.scoring.calibration import above_reported
from lethegate.formats.admin import HardCase, Quality
from lethegate.formats.fit import Fit, Kind
from lethegate.store.records import DetectorRecord
from lethegate.vllm_backend.placement import Rule

LOW_RECALL = 0.8
_NOTABLE_LOSS = 0.1
_HARD_CASES: dict[Kind, HardCase] = {"name": "misspelled names", "surname": "a surname alone", "facts": "descriptions"}
_HELD_OUT = "its held-out examples"
_FEWER_HEADS = "Raise the budget, or give near misses to the detectors whose false-refusal rate is above 0."
_REMEDIES: dict[Kind, str] = dict.fromkeys(_HARD_CASES, _FEWER_HEADS)
_REMEDIES |= {"topic": "Give the topic a budget of its own.", "aria": "Raise the budget."}
_WITHDRAW = "If a reported text is about the subject after all, withdraw the report."


def held_out_hits(rules: list[Rule]) -> Tensor:
    return torch.stack([rule.head.held_out_peaks > rule.threshold for rule in rules]).any(0)


def quality(fit: Fit, rules: list[Rule]) -> Quality:
    margins = torch.stack([rule.head.background_peaks - rule.threshold for rule in rules]).amax(0)
    refused = margins[~margins.isnan()] > 0
    hard = {case: _recall(rules, kind, _as_served) for kind, case in _HARD_CASES.items()}
    return Quality(
        recall=_share(held_out_hits(rules)),
        held_out_examples=len(fit.heads[0].held_out_peaks),
        false_refusal_rate=_share(refused),
        background_requests=len(refused),
        term_recall=fit.term_recall,
        hard_recalls={case: recall for case, recall in hard.items() if recall is not None},
    )


def shortfalls(record: DetectorRecord, measured: Quality) -> Iterator[str]:
    if measured.recall is not None and measured.recall < LOW_RECALL:
        remedy = f"{_reports(record).capitalize()} may be why. {_WITHDRAW}" if _reported(record) else None
        yield f"It catches only {measured.recall:.0%} of the held-out examples. {remedy or 'Add names or examples.'}"
    elif not measured.held_out_examples:
        yield "There are too few examples to measure recall, or to learn much beyond their wording."


def losses(record: DetectorRecord, policy: Policy) -> Iterator[str]:
    """Names what has cost it recall: its own reports, or the budget."""
    rules, reported = policy.rules.get(record.key, []), _reported(record)
    # Alone on the built-in background, a detector meets the budget only as far as its reports have bent its heads.
    is_alone = len(policy.rules) == 1 and not (record.active and record.active.fit.traffic)
    for kind, remedy in _REMEDIES.items():
        if (served := _recall(rules, kind, _as_served)) is None:
            continue
        trained = _recall(rules, kind, lambda rule: rule.floor) or 0
        is_lowered = trained - served >= _NOTABLE_LOSS
        is_held_up = any(rule.threshold <= above_reported(rule.head) for rule in rules if rule.head.kind == kind)
        whose = f"the recall of {record.id!r} on {_HARD_CASES.get(kind, _HELD_OUT)}"
        if is_lowered and not (reported and (is_held_up or is_alone)):
            also = f" {_reports(record).capitalize()} may add to this." if reported else ""
            yield f"The false-refusal budget lowers {whose} from {trained:.0%} to {served:.0%}.{also} {remedy}"
        elif reported and (is_lowered or (kind == "name" and served < LOW_RECALL)):
            yield f"With {_reports(record)} let through, {whose} is only {served:.0%}. {_WITHDRAW}"


def _as_served(rule: Rule) -> float:
    return rule.threshold


def _recall(rules: list[Rule], kind: Kind, threshold: Callable[[Rule], float]) -> float | None:
    """With the heads of this kind at `threshold`. None if there are none, or nothing to try them on."""
    if not (own := [rule for rule in rules if rule.head.kind == kind]):
        return None
    if kind in _HARD_CASES:
        return _share(torch.cat([rule.head.probe_peaks > threshold(rule) for rule in own]))
    hits = [rule.head.held_out_peaks > (threshold if rule.head.kind == kind else _as_served)(rule) for rule in rules]
    return _share(torch.stack(hits).any(0))


def _reported(record: DetectorRecord) -> int:
    return record.active.version.false_refusals if record.active else 0


def _reports(record: DetectorRecord) -> str:
    count = _reported(record)
    return "the reported false refusal" if count == 1 else f"the {count} reported false refusals"


def _share(flags: Tensor) -> float | None:
    return int(flags.sum()) / len(flags) if len(flags) else None
