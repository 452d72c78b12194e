"""What operators are told about a scored text."""

import math
from collections.abc import Iterator, Sequence

from lethegate.control.checkpoints.recheck import UNVERIFIED
from lethegate.control.policy import reasons
from lethegate.control.policy.reasons import ScoredText
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.detectors.scoring.scorer import explain
from lethegate.detectors.text.terms import TermMatch
from lethegate.formats.admin import DetectorScore, Gap, GapKind, Score
from lethegate.formats.forget_set import Mode
from lethegate.store.records import DetectorRecord
from lethegate.vllm_backend.engine_client import Traced
from lethegate.vllm_backend.placement import Rule

_GAPS: dict[GapKind, str] = {
    "not_in_force": "not blocked at all, for want of a fit",
    "name_only": "covered by name only, so a description or an unusual misspelling is answered",
    "no_descriptions": "recognised only by a form of the name, so a description is answered",
    "shadow": "in shadow, so requests are counted and still answered",
}


def score(snapshot: PolicySnapshot, traced: Traced, span: int, text: ScoredText) -> Score:
    """`blocked` is the running gate's own verdict. The figures are computed here, from the activations it read."""
    policy, blocked = snapshot.policy, traced.trigger is not None
    matches: dict[str, list[TermMatch]] = {}
    for match in policy.terms.matcher.find(text.whole):
        trigger = policy.terms.triggers[match.key]
        matches.setdefault(trigger.detector, []).append(match)
        blocked |= trigger.mode == "block"
    scores = []
    for record in snapshot.records.values():
        rules, own = policy.rules.get(record.key, []), matches.get(record.key, [])
        modes = {policy.terms.triggers[match.key].mode for match in own}
        scores.append(_score_detector(record, rules, own, "block" in modes, traced, span, text))
    scores.sort(key=lambda s: (s.triggered, -math.inf if s.score is None else s.score - (s.threshold or 0)))
    return Score(
        blocked=blocked,
        position=traced.trigger.position if traced.trigger else None,
        policy_version=policy.version,
        detectors=scores[::-1],
        gaps=list(_gaps(snapshot)),
        pieces=list(text.pieces),
    )


def _score_detector(
    record: DetectorRecord,
    rules: list[Rule],
    matches: Sequence[TermMatch],
    name_blocks: bool,
    traced: Traced,
    span: int,
    text: ScoredText,
) -> DetectorScore:
    mode: Mode = "block" if name_blocks else (record.active.version if record.active and rules else record.newest).mode
    result = DetectorScore(
        id=record.id,
        key=record.key,
        mode=mode,
        triggered=bool(matches),
        score=None,
        threshold=None,
        term_matched=bool(matches),
        reason=reasons.for_name(record, mode, text, matches) if matches else None,
        tokens=[],
        latents=[],
    )
    if rules:
        explained = [(rule, explain(rule.head, traced.hidden, traced.muted, span, text.pieces)) for rule in rules]
        rule, (peak, result.tokens, result.latents) = max(explained, key=lambda pair: pair[1][0] - pair[0].threshold)
        result.score, result.threshold = peak, rule.threshold
        if peak > rule.threshold and not matches:
            result.triggered, result.reason = True, reasons.for_head(record, mode, text, rule.head.kind, result.tokens)
    return result


def _gaps(snapshot: PolicySnapshot) -> Iterator[Gap]:
    keys: dict[GapKind, list[str]] = {kind: [] for kind in _GAPS}
    for record in snapshot.records.values():
        heads = record.active if record.key in snapshot.policy.rules else None
        if heads and heads.version.mode == "block" and UNVERIFIED not in heads.fit.warnings:
            keys["no_descriptions"] += [record.key] * heads.fit.needs_a_name
            continue
        by_name: GapKind = "name_only" if snapshot.use_terms and record.enforced_names else "not_in_force"
        keys["shadow" if record.newest.mode == "shadow" else by_name].append(record.key)
    for kind, own in keys.items():
        if own:
            who = "1 subject is" if len(own) == 1 else f"{len(own):,} subjects are"
            yield Gap(kind=kind, text=f"{who} {_GAPS[kind]}.", keys=own)
