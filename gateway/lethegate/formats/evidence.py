"""`evidence.json`: what was done about one subject. It knows them by their key, and holds no name or example."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from lethegate.formats.admin import Quality
from lethegate.formats.checkpoints import Replica
from lethegate.formats.decisions import Outcome
from lethegate.formats.forget_set import Mode
from lethegate.formats.history import DueDate, Event, HistoryCheck, State
from lethegate.formats.manifest import AuditResult, Estimate
from lethegate.formats.versioned import read_versioned

FORMAT_VERSION = 2
EVIDENCE_FILE = "evidence.json"

ExposureCause = Literal["preparing", "shadow", "deleted", "some_callers", "unconfirmed", "unrecorded"]
SwapOutcome = Literal["done", "failed", "pending"]

# So that a record of format 1 is written back as it was read.
_LEFT_OUT_IF_NULL = Field(exclude_if=lambda value: value is None)


class Block(BaseModel):
    mode: Mode
    version: int
    active_version: int | None
    listed_names: int
    examples: int
    quality: Quality | None
    recall: Estimate | None  # the quality's, with bounds
    masks: Annotated[bool | None, _LEFT_OUT_IF_NULL] = None


class Audited(BaseModel):
    checkpoint: str
    method: str | None
    served: bool  # these very weights
    result: AuditResult


class Override(BaseModel):
    at: AwareDatetime
    actor: str
    checkpoint: str | None
    reason: Annotated[str | None, _LEFT_OUT_IF_NULL] = Field(default=None, description="Only in format 1.")
    waived: list[str]
    swap: Annotated[int | None, _LEFT_OUT_IF_NULL] = None
    outcome: Annotated[SwapOutcome | None, _LEFT_OUT_IF_NULL] = None


class Entry(BaseModel):
    """An event in plain words."""

    number: int
    at: AwareDatetime
    actor: str
    text: str
    failed: bool


class Timeline(BaseModel):
    entries: list[Entry] = Field(description="Oldest first.")


class Exposure(BaseModel):
    """A period in which the subject was neither erased nor blocked for all callers."""

    start: AwareDatetime | None = Field(description="Null if the history does not show it.")
    end: AwareDatetime | None = Field(description="Null if it is ongoing, or the history does not show it.")
    ongoing: bool
    cause: ExposureCause
    in_failed_swap: bool = Field(default=False, description="Some replicas may have served the other weights.")


class Deadline(DueDate):
    met: bool = Field(description="Whether the goal holds now.")
    first_met_at: AwareDatetime | None


class PublicKey(BaseModel):
    pem: str
    fingerprint: str = Field(description="The SHA-256 of its DER form.")


class Evidence(BaseModel):
    format: Literal[1, 2] = 2
    created: AwareDatetime
    release: str  # of the Lethegate that wrote this
    key: str
    state: State
    erased: bool  # the served weights passed an audit of the subject's present facts
    blocked: bool
    purged: bool
    summary: str
    cautions: list[str]  # about this subject
    not_claimed: list[str]  # of any subject
    policy_version: int
    checkpoint: str  # the active one
    weights_sha256: str | None
    replicas: list[Replica]
    block: Block | None  # null once the detector is deleted
    audits: list[Audited]  # newest first
    overrides: list[Override]
    events: list[Event]
    # Format 1 has none of the rest.
    timeline: Annotated[list[Entry] | None, _LEFT_OUT_IF_NULL] = None
    exposures: Annotated[list[Exposure] | None, _LEFT_OUT_IF_NULL] = None
    due: Annotated[Deadline | None, _LEFT_OUT_IF_NULL] = None
    requests: Annotated[dict[Outcome, int] | None, _LEFT_OUT_IF_NULL] = None  # on which its detector triggered
    history: Annotated[HistoryCheck | None, _LEFT_OUT_IF_NULL] = None  # of all subjects

    @staticmethod
    def read(path: Path) -> "Evidence":
        return read_versioned(path, Evidence, FORMAT_VERSION, "an evidence file", "not_claimed", older=(1,))
