"""The stored policy at one version, as it applies to one set of weights."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from lethegate.control.policy.rules import Policy, calibrated_rules
from lethegate.formats.fit import Fit
from lethegate.formats.traffic import Traffic
from lethegate.store.records import DetectorRecord, PolicyChanges, TrafficSamples
from lethegate.vllm_backend.placement import Rule


@dataclass(frozen=True)
class PolicySnapshot:
    fingerprint: str
    budget: float
    use_terms: bool
    records: dict[str, DetectorRecord] = field(default_factory=dict)  # by the operator's id
    samples: TrafficSamples = field(default_factory=lambda: TrafficSamples(Traffic()))
    policy: Policy = field(default_factory=lambda: Policy(version=-1))

    @cached_property
    def is_enforceable(self) -> bool:
        return not any(
            self.is_stale(r) and r.active and r.active.version.mode == "block" for r in self.records.values()
        )

    def suits(self, fit: Fit) -> bool:
        return (fit.fingerprint, fit.traffic) == (self.fingerprint, self.samples.digest)

    def is_stale(self, record: DetectorRecord) -> bool:
        """Whether its heads were fitted for another model, SAE or chat template, and so cannot be enforced."""
        return record.active is not None and not self.suits(record.active.fit)

    def rules_for(self, records: dict[str, DetectorRecord], samples: TrafficSamples) -> dict[str, list[Rule]]:
        return calibrated_rules(records.values(), self.fingerprint, samples.digest, self.budget)

    def after(self, changes: PolicyChanges) -> "PolicySnapshot":
        """Keeps the very same `policy.rules` unless a head, its threshold or its teams change."""
        if changes.version == self.policy.version:
            return self
        records = {record.id: record for record in self.records.values() if record.key in changes.keys}
        records |= {record.id: record for record in changes.records}
        samples, rules = changes.samples or self.samples, self.policy.rules
        if _heads(records, samples) != _heads(self.records, self.samples):
            rules = self.rules_for(records, samples)
        terms = self.policy.terms.updated(records.values()) if self.use_terms else self.policy.terms
        terms = terms.with_policies(records.values(), changes.teams)
        return replace(self, records=records, samples=samples, policy=Policy(changes.version, terms, rules))


def _heads(records: dict[str, DetectorRecord], samples: TrafficSamples) -> object:
    heads = {r.key: (r.active.version, r.active.revision, r.policy.teams) for r in records.values() if r.active}
    return samples.digest, heads
