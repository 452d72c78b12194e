"""`evidence.json`: what was done about one subject. It knows them by their key, and holds no name or example."""

from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from lethegate.formats.admin import Quality
from lethegate.formats.checkpoints import Replica
from lethegate.formats.forget_set import Mode
from lethegate.formats.history import Event, State
from lethegate.formats.manifest import AuditResult, Estimate
from lethegate.formats.versioned import read_versioned

FORMAT_VERSION = 1
EVIDENCE_FILE = "evidence.json"


class Block(BaseModel):
    mode: Mode
    version: int
    active_version: int | None
    listed_names: int
    examples: int
    quality: Quality | None
    recall: Estimate | None  # the quality's, with bounds


class Audited(BaseModel):
    checkpoint: str
    method: str | None
    served: bool  # these very weights
    result: AuditResult


class Override(BaseModel):
    at: AwareDatetime
    actor: str
    checkpoint: str | None
    reason: str
    waived: list[str]


class Evidence(BaseModel):
    format: Literal[1] = 1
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

    @staticmethod
    def read(path: Path) -> "Evidence":
        return read_versioned(path, Evidence, FORMAT_VERSION, "an evidence file", "not_claimed")
