"""What operators are told about detectors and about the policy."""

from lethegate.control.policy import recall
from lethegate.control.policy.checks import counted_requests
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.rules import Policy
from lethegate.formats.admin import Detector, PolicyStatus, Progress
from lethegate.store.records import DetectorRecord


def describe(record: DetectorRecord, policy: Policy, progress: Progress | None) -> Detector:
    rules, active = policy.rules.get(record.key), record.active
    quality, warnings = None, []
    if active and rules:
        quality = recall.quality(active.fit, rules)
        warnings = [*active.fit.warnings, *recall.shortfalls(record, quality), *recall.losses(record, policy)]
    return Detector(
        id=record.id,
        key=record.key,
        status="fitting" if progress else record.status,
        mode=record.newest.mode,
        policy=record.policy,
        names=record.newest.names,
        outgoing_names=record.outgoing_names,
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
        warnings=[text for r in registry.records.values() for text in recall.losses(r, policy)],
    )
