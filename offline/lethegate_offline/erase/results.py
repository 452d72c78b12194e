"""What an erasure reports."""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from lethegate_offline.audit.data import Fact

SubjectOutcome = Literal["erased", "nothing_to_erase", "stopped"]


class Discovered(NamedTuple):
    """What the model itself says of a subject, and of those around them."""

    facts: list[Fact]
    neighbours: list[Fact]


class SubjectResult(BaseModel):
    key: str
    outcome: SubjectOutcome
    reason: str | None = None  # why it stopped
    report: Path | None = None  # the page of its last audit


class Report(BaseModel):
    """One subject's audit of one attempt."""

    path: Path  # of the page
    sha256: str  # of the audit, by which the server and the evidence know it
    headline: str
    faults: list[str]


class Attempt(BaseModel):
    method: str
    layers: tuple[int, int] | None
    faults: list[str]  # none if it passed
    reports: dict[str, Report] = {}  # by key, of earlier subjects too


class Erasure(BaseModel):
    subjects: dict[str, SubjectResult] = {}  # by id. Each stays blocked, whatever the outcome
    edited: list[str] = []  # keys of those that needed an edit
    checkpoint: str | None = None  # the one that passed
    attempts: list[Attempt] = []
    reaudited: list[str] = []  # keys of earlier subjects
    warnings: list[str] = []
