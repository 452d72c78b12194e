"""The detectors in force, as listed terms for the server and rules for the workers."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lethegate.control.policy.effects import DEFAULT_POLICY, Policies
from lethegate.detectors.scoring.calibration import FLOOR, DetectorHeads, head_floors, policy_thresholds
from lethegate.detectors.text.name_matcher import NameList, NameMatcher
from lethegate.detectors.text.terms import TermMatcher
from lethegate.formats.detector_policy import Action, TeamPolicy
from lethegate.formats.forget_set import Mode
from lethegate.store.records import DetectorRecord
from lethegate.vllm_backend.messages import STRICTEST, Audience
from lethegate.vllm_backend.placement import Rule


class Trigger(NamedTuple):
    detector: str
    mode: Mode


class Mention(NamedTuple):
    start: int
    end: int
    detector: str
    action: Action


@dataclass(frozen=True)
class Terms:
    """What an API server enforces: the listed names, and what any trigger means for each caller."""

    matcher: TermMatcher = field(default_factory=lambda: TermMatcher({}))
    triggers: dict[str, Trigger] = field(default_factory=dict)  # by the matcher's keys
    lists: dict[Trigger, NameList] = field(default_factory=dict)
    policies: Policies = field(default_factory=Policies)

    def updated(self, records: Iterable[DetectorRecord]) -> "Terms":
        """A version's names apply from the moment it is stored until a newer version's heads are in force.

        The struck forms and allowed phrases are always those of the newest version.
        """
        lists: dict[Trigger, NameList] = {}
        for record in records:
            for version in record.versions:
                names = {name for own in record.versions if own.mode == version.mode for name in own.names}
                if names := names.union(record.superseded_names):
                    lists[Trigger(record.key, version.mode)] = NameList(
                        tuple(sorted(names)), record.newest.struck_forms, record.newest.allowed_phrases
                    )
        if lists == self.lists:
            return self
        triggers = {":".join(trigger): trigger for trigger in lists}
        matcher = NameMatcher({label: lists[trigger] for label, trigger in triggers.items()})
        return Terms(matcher, triggers, lists, self.policies)

    def with_policies(self, records: Iterable[DetectorRecord], teams: dict[str, TeamPolicy]) -> "Terms":
        policies = Policies({record.key: record.policy for record in records if record.policy != DEFAULT_POLICY}, teams)
        # A stream reports each name once for each matcher, and one that it let through may now apply.
        return self if policies == self.policies else replace(self, matcher=copy(self.matcher), policies=policies)

    def mentions(self, text: str, audience: Audience = STRICTEST) -> list[Mention]:
        """Those that must not pass for this caller, ordered by end."""
        found = []
        for match in self.matcher.find(text):
            trigger = self.triggers[match.key]
            effect = self.policies.effect(trigger, audience)
            if effect == "refuse" or effect == "mask":
                found.append(Mention(match.start, match.end, trigger.detector, effect))
        return found

    def blocked_spans(self, text: str) -> list[tuple[int, int]]:
        return [(mention.start, mention.end) for mention in self.mentions(text)]


@dataclass(frozen=True)
class Policy:
    version: int = 0
    terms: Terms = field(default_factory=Terms)
    rules: dict[str, list[Rule]] = field(default_factory=dict)  # by detector key


def calibrated_rules(
    records: Iterable[DetectorRecord], fingerprint: str, traffic: str, budget: float
) -> dict[str, list[Rule]]:
    """One false-refusal budget covers the blocking heads together. Fits made for another model are left out."""
    records = list(records)
    teams = {record.key: record.policy.teams for record in records}
    members = {
        record.key: DetectorHeads(active.fit.heads, active.version.mode == "block", active.version.topic_budget)
        for record in records
        if (active := record.active) and (active.fit.fingerprint, active.fit.traffic) == (fingerprint, traffic)
    }
    thresholds = policy_thresholds(list(members.values()), budget)
    floor = head_floors(list(members.values()), budget)
    return {
        key: [
            Rule(key, head, threshold, member.blocks, max(FLOOR, floor(head)), teams[key])
            for head, threshold in zip(member.heads, own, strict=True)
        ]
        for (key, member), own in zip(members.items(), thresholds, strict=True)
    }


def flatten(rules: dict[str, list[Rule]]) -> list[Rule]:
    return [rule for own in rules.values() for rule in own]
