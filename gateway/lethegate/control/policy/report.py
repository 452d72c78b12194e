"""What operators are told about detectors and about a scored text."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from lethegate.control.policy.checks import counted_requests
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.rules import Policy
from lethegate.detectors.scoring.scorer import explain
from lethegate.formats.admin import Detector, DetectorScore, PolicyStatus, Progress, Quality, Score
from lethegate.formats.fit import Fit
from lethegate.store.records import DetectorRecord
from lethegate.vllm_backend.engine_client import Traced
from lethegate.vllm_backend.placement import Rule

LOW_RECALL = 0.8
_NOTABLE_LOSS = 0.1
_FEWER_HEADS = "Raise the budget, or give near misses to the detectors whose false-refusal rate is above 0."
_HARD_CASES = {
    "name": ("misspelled names", _FEWER_HEADS),
    "surname": ("a surname alone", _FEWER_HEADS),
    "facts": ("descriptions", _FEWER_HEADS),
    "topic": ("its held-out examples", "Give the topic a budget of its own."),
    "aria": ("its held-out examples", "Raise the budget."),
}


def held_out_hits(rules: list[Rule]) -> Tensor:
    return torch.stack([rule.head.held_out_peaks > rule.threshold for rule in rules]).any(0)


def describe(record: DetectorRecord, policy: Policy, progress: Progress | None) -> Detector:
    rules, active = policy.rules.get(record.key), record.active
    quality = _quality(active.fit, rules) if active and rules else None
    warnings = list(active.fit.warnings) if active and rules else []
    if quality and quality.recall is not None and quality.recall < LOW_RECALL:
        warnings.append(f"Its heads catch only {quality.recall:.0%} of the held-out examples. Add names or examples.")
    elif quality and not quality.held_out_examples:
        warnings.append("There are too few examples to measure recall, or to learn much beyond their wording.")
    warnings += _lowered(record, rules or [])
    return Detector(
        id=record.id,
        key=record.key,
        status="fitting" if progress else record.status,
        mode=record.newest.mode,
        policy=record.policy,
        names=record.newest.names,
        allowed_phrases=list(record.newest.allowed_phrases),
        examples=record.newest.examples,
        false_refusals=record.newest.false_refusals,
        topic_budget=record.newest.topic_budget,
        purged=record.purged,
        version=record.newest.number,
        active_version=active.version.number if active and rules else None,
        progress=progress,
        error=record.error,
        quality=quality,
        warnings=warnings,
        updated_at=record.updated_at,
    )


def policy_status(registry: Registry, gate: str, acknowledged: int) -> PolicyStatus:
    samples, policy = registry.samples, registry.policy
    return PolicyStatus(
        version=policy.version,
        gate=gate,
        listed_terms=registry.use_terms,
        budget=registry.budget,
        traffic_requests=len(samples.active.requests),
        counted_requests=counted_requests(samples.active),
        recalibrating=samples.pending is not None or samples.revision > acknowledged,
        error=samples.error,
        warnings=[text for r in registry.records.values() for text in _lowered(r, policy.rules.get(r.key, []))],
    )


def _lowered(record: DetectorRecord, rules: list[Rule]) -> Iterator[str]:
    """The budget may ask for more than a head's floor, on its own account or another's."""
    for kind, (hard, remedy) in _HARD_CASES.items():
        if probed := [rule for rule in rules if rule.head.kind == kind and len(rule.head.probe_peaks)]:
            trained = _share(torch.cat([rule.head.probe_peaks > rule.floor for rule in probed])) or 0
            served = _share(torch.cat([rule.head.probe_peaks > rule.threshold for rule in probed])) or 0
            if trained - served >= _NOTABLE_LOSS:
                yield (
                    f"The false-refusal budget lowers the recall of {record.id!r} on {hard} from {trained:.0%} to "
                    f"{served:.0%}. {remedy}"
                )


def _quality(fit: Fit, rules: list[Rule]) -> Quality:
    margins = torch.stack([rule.head.background_peaks - rule.threshold for rule in rules]).amax(0)
    refused = margins[~margins.isnan()] > 0
    return Quality(
        recall=_share(held_out_hits(rules)),
        held_out_examples=len(fit.heads[0].held_out_peaks),
        false_refusal_rate=_share(refused),
        background_requests=len(refused),
        term_recall=fit.term_recall,
    )


def _share(flags: Tensor) -> float | None:
    return int(flags.sum()) / len(flags) if len(flags) else None


def score(
    records: Iterable[DetectorRecord], policy: Policy, traced: Traced, span: int, token_texts: list[str]
) -> Score:
    """`blocked` is the running gate's own verdict. The figures are computed here, from the activations it read."""
    matched = {policy.terms.triggers[match.key] for match in policy.terms.matcher.find("".join(token_texts))}
    named = {trigger.detector for trigger in matched}
    scores = [
        _score_detector(record, policy.rules.get(record.key, []), record.key in named, traced, span, token_texts)
        for record in records
    ]
    scores.sort(key=lambda s: (s.triggered, -math.inf if s.score is None else s.score - (s.threshold or 0)))
    blocked = traced.trigger is not None or any(trigger.mode == "block" for trigger in matched)
    position = traced.trigger.position if traced.trigger else None
    return Score(
        blocked=blocked, position=position, policy_version=policy.version, detectors=scores[::-1], pieces=token_texts
    )


def _score_detector(
    record: DetectorRecord, rules: list[Rule], named: bool, traced: Traced, span: int, token_texts: Sequence[str]
) -> DetectorScore:
    result = DetectorScore(
        id=record.id,
        mode=(record.active.version if record.active else record.newest).mode,
        triggered=named,
        score=None,
        threshold=None,
        term_matched=named,
        tokens=[],
        latents=[],
    )
    if rules:
        explained = [
            (rule.threshold, explain(rule.head, traced.hidden, traced.muted, span, token_texts)) for rule in rules
        ]
        threshold, (peak, result.tokens, result.latents) = max(explained, key=lambda pair: pair[1][0] - pair[0])
        result.score, result.threshold, result.triggered = peak, threshold, named or peak > threshold
    return result
