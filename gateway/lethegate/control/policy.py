"""The detectors in force, as listed terms for the server and rules for the workers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from lethegate.detectors.calibration import calibrate
from lethegate.detectors.terms import TermMatcher
from lethegate.engine.placement import Rule
from lethegate.formats.forget_set import Mode
from lethegate.store.records import Record


class Trigger(NamedTuple):
    detector: str
    mode: Mode


@dataclass(frozen=True)
class Terms:
    matcher: TermMatcher = field(default_factory=lambda: TermMatcher({}))
    triggers: dict[str, Trigger] = field(default_factory=dict)  # by the matcher's keys

    @staticmethod
    def of(records: Iterable[Record]) -> "Terms":
        """A version's names apply from the moment it is stored until a newer version's heads are in force."""
        names: dict[Trigger, list[str]] = {}
        for record in records:
            for version in (record.newest, *([record.active.version] if record.active else [])):
                if version.names:
                    names.setdefault(Trigger(record.key, version.mode), []).extend(version.names)
        triggers = {":".join(trigger): trigger for trigger in names}
        return Terms(TermMatcher({label: names[trigger] for label, trigger in triggers.items()}), triggers)


@dataclass(frozen=True)
class Policy:
    version: int = 0
    terms: Terms = field(default_factory=Terms)
    rules: dict[str, list[Rule]] = field(default_factory=dict)  # by detector key


def calibrated_rules(records: Iterable[Record], fingerprint: str, budget: float) -> dict[str, list[Rule]]:
    """One false-refusal budget covers all blocking heads together. Fits made for another model are left out."""
    heads = [
        (record.key, head, record.active.version.mode == "block")
        for record in records
        if record.active and record.active.fit.fingerprint == fingerprint
        for head in record.active.fit.heads
    ]
    calibration = calibrate([head for _, head, blocks in heads if blocks], budget)
    rules: dict[str, list[Rule]] = {}
    for key, head, blocks in heads:
        rules.setdefault(key, []).append(Rule(key, head, calibration.threshold_for(head), blocks))
    return rules


def flatten(rules: dict[str, list[Rule]]) -> list[Rule]:
    return [rule for own in rules.values() for rule in own]
