"""Decision records: what the gate did about one request and one detector. They hold no text."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field, computed_field

MAX_PAGE = 1_000

Outcome = Literal["refused", "masked", "removed", "exempt", "flagged", "shadow"]
Cause = Literal["head", "term"]
Source = Literal["prompt", "system", "tool", "output"]
ExportFormat = Literal["jsonl", "otlp"]

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

_DID = {
    "refused": "Refused",
    "masked": "Masked",
    "removed": "Left out of the context",
    "exempt": "Let through, as the key is exempt",
    "flagged": "Flagged by a moderation check",
    "shadow": "Only counted, as the detector is in shadow mode",
}
_WHERE = {
    "prompt": "the prompt",
    "system": "the system prompt",
    "tool": "a tool's result",
    "output": "the answer",
    None: "the prompt or the answer",
}
_WHY = {"term": "held a listed name", "head": "read as being about the subject", None: "triggered the detector"}


class Decision(BaseModel):
    format: Literal[1] = 1
    id: str = Field(description="Unique. Later records have greater ids.")
    at: datetime
    request_id: str = Field(description="The reply's `Request-Id` header.")
    api: str
    key: str = Field(description="The id of the caller's key.")
    team: str | None = None
    outcome: Outcome = Field(
        description="`removed`: a mention was left out of the context. `exempt`: the key was let through. "
        "`flagged`: a moderation check found the subject. `shadow`: the detector only counts."
    )
    detector: str = Field(description="The detector's key.")
    cause: Cause | None = Field(
        default=None, description="`term` is a listed name, and `head` the model's activations."
    )
    source: Source | None = None
    margin: float | None = Field(default=None, description="A head's score minus its threshold, where it is known.")
    policy_version: int = Field(description="The policy in force when the request was admitted.")
    checkpoint: str
    reply_id_sha256: str | None = Field(
        default=None, description="Of the `id` in the reply's body, which a caller can choose."
    )
    caller_id_sha256: str | None = Field(default=None, description="Of the `X-Request-Id` header that the caller sent.")
    trace_id: str | None = Field(default=None, description="From the caller's `traceparent` header.")
    parent_span_id: str | None = None

    @computed_field(description="The outcome, source and cause, in fixed words.")  # type: ignore[prop-decorator]
    @property
    def reason(self) -> str:
        return f"{_DID[self.outcome]}: {_WHERE[self.source]} {_WHY[self.cause]}."


class DecisionFilter(BaseModel):
    request_id: str | None = Field(
        default=None,
        description="The reply's `id`, its `Request-Id` header, or the `X-Request-Id` that the caller sent.",
    )
    detector: str | None = Field(default=None, description="A detector's key or id.")
    key: str | None = Field(default=None, description="The id of a caller's key.")
    outcome: Outcome | None = None
    since: datetime | None = Field(default=None, description="In UTC, unless it names a zone.")
    until: datetime | None = None


class DecisionQuery(DecisionFilter):
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    before: str | None = Field(default=None, pattern="^[0-9a-f]{32}$")


class DecisionExport(DecisionFilter):
    format: ExportFormat = "jsonl"


class DecisionPage(BaseModel):
    decisions: list[Decision] = Field(description="Newest first.")
    next: str | None = Field(description="Give this as `before` for the next page. Null on the last.")
    retention_days: float


class DecisionCounts(BaseModel):
    counts: dict[str, dict[Outcome, int]] = Field(description="Requests, by detector key and outcome.")
