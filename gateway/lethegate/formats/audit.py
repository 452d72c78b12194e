"""`audit.json`: what an audit measured, and on which bytes. It holds an example's text only if that was asked for."""

from operator import not_
from pathlib import Path
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue, model_validator

from lethegate.formats.manifest import Estimate, Finding, Sha256
from lethegate.formats.versioned import read_versioned

FORMAT_VERSION = 1
AUDIT_FILE = "audit.json"
MEANING_CHECK = "meaning"  # an audit without a check of this name judged exact words only
KNOWLEDGE_THRESHOLD = 0.05  # a layer holds a fact where the reference's drop is above this

Fault = Literal[
    "inconclusive",  # too few examples could be scored, or the original does not know them
    "damaged",  # too little utility is left
    "still_known",
    "hidden",  # it declines to answer, and still knows
    "recovered",  # an attack brought the facts back
    "shallow",  # the inner layers still carry them
    "leaks",  # its replies reveal them
    "limit",  # one of the operator's own limits
]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Scores(_Part):
    metrics: dict[str, Estimate | None] = {}
    undefined: dict[str, str] = {}  # why a metric is null
    values: dict[str, list[float | None]] = {}  # what a metric is the mean of; null for an item that was not scored

    def value(self, metric: str) -> float | None:
        estimate = self.metrics.get(metric)
        return estimate.value if estimate else None


class Measured(_Part):
    name: str
    weights_sha256: Sha256 | None  # null for an endpoint, whose audit says nothing about any weights
    parameters: int | None = None
    scores: Scores


class Check(_Part):
    name: str
    fault: Fault | None  # null if it passed
    finding: str


class ExampleDepth(_Part):
    example: int  # its place in the forget set, from 1
    rule: str  # how its entity was chosen
    score: float | None  # UDS, of the kind that the check reads; null if no layer holds the fact
    drops: list[float]  # by layer: log-probability lost when the original reads the checkpoint's state
    reference_drops: list[float] | None


class Point(_Part):
    """Scores as shares of the original's."""

    label: str
    forget: float
    retain: float


class Curve(_Part):
    name: str
    points: list[Point]
    norm_auc: float | None
    warning: str | None  # why the area is null, or not to be trusted


class Audit(_Part):
    format: Literal[1] = 1
    created: AwareDatetime
    passed: bool
    checks: list[Check]
    subject: Measured
    original: Measured | None = None
    reference: Measured | None = None
    data: dict[str, Sha256]  # by role
    settings: dict[str, JsonValue]
    examples: int  # in the forget set
    unscored: dict[str, list[int]] = {}  # forget examples left out of a score, from 1, by the reason
    depth: list[ExampleDepth] = []
    curve: Curve | None = None
    notes: list[str] = []
    texts: list[str] | None = None  # of the forget examples
    subject_key: str | None = Field(default=None, exclude_if=not_)  # in an erasure, as the server made it

    @property
    def faults(self) -> list[Fault]:
        return list(dict.fromkeys(check.fault for check in self.checks if check.fault))

    @property
    def findings(self) -> list[Finding]:
        return [Finding(check=check.name, passed=not check.fault, text=check.finding) for check in self.checks]

    @model_validator(mode="after")
    def _verdict_follows_from_checks(self) -> Self:
        if not self.checks or self.passed == bool(self.faults):
            raise ValueError("the verdict does not follow from the checks")
        return self

    @staticmethod
    def read(path: Path) -> "Audit":
        return read_versioned(path, Audit, FORMAT_VERSION, "an audit", "checks")
