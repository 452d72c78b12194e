"""A stored detector as the server holds it in memory: everything but its examples."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from lethegate.formats.admin import Status
from lethegate.formats.detector_policy import DetectorPolicy, TeamPolicy
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import ForgetSet, Mode
from lethegate.formats.traffic import Traffic


@dataclass(frozen=True)
class DetectorVersion:
    number: int
    mode: Mode
    names: list[str]
    examples: int
    topic_budget: float | None = None
    false_refusals: int = 0
    struck_forms: tuple[str, ...] = ()
    allowed_phrases: tuple[str, ...] = ()

    @staticmethod
    def of(number: int, forget_set: ForgetSet) -> "DetectorVersion":
        return DetectorVersion(
            number,
            forget_set.mode,
            forget_set.names,
            len(forget_set.forget),
            forget_set.topic_budget,
            len(forget_set.false_refusals or []),
            tuple(forget_set.struck_forms or ()),
            tuple(forget_set.allowed_phrases or ()),
        )


@dataclass(frozen=True)
class ActiveFit:
    version: DetectorVersion
    fit: Fit
    revision: int = 0  # the policy version that brought this fit


@dataclass(frozen=True)
class DetectorRecord:
    key: str
    id: str
    newest: DetectorVersion
    updated_at: datetime
    active: ActiveFit | None = None
    error: str | None = None  # why the newest version's fit failed
    purged: bool = False
    policy: DetectorPolicy = field(default_factory=DetectorPolicy)
    superseded_names: tuple[str, ...] = ()  # of versions that were replaced before their fit

    @property
    def versions(self) -> list[DetectorVersion]:
        return [self.newest, *([self.active.version] if self.active else [])]

    @property
    def outgoing_names(self) -> list[str]:
        """Those that the newest version lacks, and that stay in force until it is fitted."""
        older = [*(self.active.version.names if self.active else []), *self.superseded_names]
        return [name for name in dict.fromkeys(older) if name not in self.newest.names]

    @property
    def enforced_names(self) -> list[str]:
        return [*self.newest.names, *self.outgoing_names]

    @property
    def status(self) -> Status:
        if self.error is not None:
            return "failed"
        return "active" if self.active and self.active.version.number == self.newest.number else "fitting"

    def is_same_version(self, other: "DetectorRecord") -> bool:
        """Whether one fit serves both. Their modes and policies may differ."""
        return (self.key, self.newest.number) == (other.key, other.newest.number)

    def in_mode(self, mode: Mode) -> "DetectorRecord":
        active = replace(self.active, version=replace(self.active.version, mode=mode)) if self.active else None
        return replace(self, newest=replace(self.newest, mode=mode), active=active)


@dataclass(frozen=True)
class TrafficSamples:
    """The traffic sample behind the thresholds in force, and the one that is to replace it."""

    active: Traffic
    pending: Traffic | None = None
    error: str | None = None  # why the last one could not be used
    revision: int = field(default=0, compare=False)

    @cached_property
    def digest(self) -> str:
        return self.active.digest()


class FittedVersion(NamedTuple):
    """A version whose heads are ready to be put in force."""

    record: DetectorRecord
    number: int
    forget_set: ForgetSet
    fit: Fit

    def in_mode_of(self, current: DetectorRecord) -> "FittedVersion":
        """The mode may have changed while the fit ran."""
        mode = next((own.mode for own in current.versions if own.number == self.number), current.newest.mode)
        return self._replace(forget_set=self.forget_set.model_copy(update={"mode": mode}))


class PolicyChanges(NamedTuple):
    """What happened to the policy after some version."""

    version: int
    keys: set[str]  # of every detector that is left
    records: list[DetectorRecord]
    samples: TrafficSamples | None
    teams: dict[str, TeamPolicy]  # all that have a choice of their own
