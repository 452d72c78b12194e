"""A stored detector as the server holds it in memory: everything but its examples."""

from dataclasses import dataclass
from datetime import datetime

from lethegate.formats.admin import Status
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import ForgetSet, Mode


@dataclass(frozen=True)
class Version:
    number: int
    mode: Mode
    names: list[str]
    examples: int

    @staticmethod
    def of(number: int, forget_set: ForgetSet) -> "Version":
        return Version(number, forget_set.mode, forget_set.names, len(forget_set.forget))


@dataclass(frozen=True)
class Active:
    version: Version
    fit: Fit


@dataclass(frozen=True)
class Record:
    key: str
    id: str
    newest: Version
    updated_at: datetime
    active: Active | None = None
    error: str | None = None  # why the newest version's fit failed

    @property
    def status(self) -> Status:
        if self.error is not None:
            return "failed"
        return "active" if self.active and self.active.version.number == self.newest.number else "fitting"
