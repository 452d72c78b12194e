"""What operators are told about detectors and about a scored text."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from lethegate.control.policy import Policy
from lethegate.detectors.scorer import explain
from lethegate.engine.link import Traced
from lethegate.engine.placement import Rule
from lethegate.formats.admin import Detector, DetectorScore, Progress, Quality, Score
from lethegate.formats.fit import Fit
from lethegate.store.records import Record

LOW_RECALL = 0.8


def held_out_hits(rules: list[Rule]) -> Tensor:
    return torch.stack([rule.head.held_out_peaks > rule.threshold for rule in rules]).any(0)


def describe(record: Record, policy: Policy, progress: Progress | None) -> Detector:
    rules, active = policy.rules.get(record.key), record.active
    quality = _quality(active.fit, rules) if active and rules else None
    warnings = list(active.fit.warnings) if active and rules else []
    if quality and quality.recall is not None and quality.recall < LOW_RECALL:
        warnings.append(f"Its heads catch only {quality.recall:.0%} of the held-out examples. Add names or examples.")
    return Detector(
        id=record.id,
        key=record.key,
        status="fitting" if progress else record.status,
        mode=record.newest.mode,
        names=record.newest.names,
        examples=record.newest.examples,
        version=record.newest.number,
        active_version=active.version.number if active and rules else None,
        progress=progress,
        error=record.error,
        quality=quality,
        warnings=warnings,
        updated_at=record.updated_at,
    )


def _quality(fit: Fit, rules: list[Rule]) -> Quality:
    margins = torch.stack([rule.head.background_peaks - rule.threshold for rule in rules]).amax(0)
    refused = margins[~margins.isnan()] > 0
    return Quality(
        recall=_share(held_out_hits(rules)),
        held_out_examples=len(fit.held_out),
        false_refusal_rate=_share(refused),
        background_requests=len(refused),
        term_recall=fit.term_recall,
    )


def _share(flags: Tensor) -> float | None:
    return int(flags.sum()) / len(flags) if len(flags) else None


def score(
    records: Iterable[Record], policy: Policy, view: Traced, span: int, text: str, token_texts: Sequence[str]
) -> Score:
    """`blocked` is the running gate's own verdict. The figures are computed here, from the residuals it tapped."""
    matched = {policy.terms.triggers[match.key] for match in policy.terms.matcher.find(text)}
    named = {trigger.detector for trigger in matched}
    scores = [
        _score_detector(record, policy.rules.get(record.key, []), record.key in named, view, span, token_texts)
        for record in records
    ]
    scores.sort(key=lambda s: (s.triggered, -math.inf if s.score is None else s.score - (s.threshold or 0)))
    blocked = view.trigger is not None or any(trigger.mode == "block" for trigger in matched)
    return Score(blocked=blocked, policy_version=policy.version, detectors=scores[::-1])


def _score_detector(
    record: Record, rules: list[Rule], named: bool, view: Traced, span: int, token_texts: Sequence[str]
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
        explained = [(rule.threshold, explain(rule.head, view.hidden, view.muted, span, token_texts)) for rule in rules]
        threshold, (peak, result.tokens, result.latents) = max(explained, key=lambda pair: pair[1][0] - pair[0])
        result.score, result.threshold, result.triggered = peak, threshold, named or peak > threshold
    return result
