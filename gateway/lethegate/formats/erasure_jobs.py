"""Admin bodies for erasures that the server queues and a worker carries out. A job is for one subject."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from lethegate.formats import checkpoints
from lethegate.formats.forget_set import Text
from lethegate.formats.manifest import Sha256

MAX_BATCH = 200
MAX_DISCOVERED = 20_000  # facts, and again neighbours
MAX_REASON_CHARACTERS = 2_000

OpenStatus = Literal[
    "queued_for_discovery",
    "discovering",
    "awaiting_review",
    "queued_for_edit",
    "editing",
    "awaiting_approval",
    "swapping",
]
JobStatus = Literal[OpenStatus, "done", "nothing_to_erase", "failed", "cancelled"]
OPEN_STATUSES: tuple[OpenStatus, ...] = get_args(OpenStatus)
NEEDS_A_PERSON: tuple[OpenStatus, ...] = ("awaiting_review", "awaiting_approval")

Stage = Literal["starting", "fit", "discovery", "knowledge", "retain", "edit", "audit", "publish"]
Key = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{12}$")]
Reason = Annotated[str, StringConstraints(max_length=MAX_REASON_CHARACTERS, pattern=r"^[^\x00]*$")]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class JobProgress(_Body):
    stage: Stage = "starting"
    fraction: float = Field(default=0, ge=0, le=1, description="Of the discovery, or of this attempt with its audits.")
    attempt: int | None = Field(default=None, ge=1, le=1_000)
    attempts: int | None = Field(default=None, ge=1, le=1_000, description="How many settings may be tried.")


class FailedAttempt(_Body):
    number: int = Field(ge=1, le=1_000)
    method: str = Field(pattern=r"^[a-z0-9_-]{1,32}$")
    reasons: list[Reason] = Field(max_length=100)
    report_sha256: Sha256 | None = Field(default=None, description="Of this subject's own audit, if there was one.")


class ErasureJob(BaseModel):
    number: int
    key: str = Field(description="The subject's.")
    status: JobStatus = Field(description="'done' is history: only the subject's `standing` says if it is erased now.")
    summary: str = Field(description="The status in plain words.")
    progress: JobProgress | None = Field(description="While a worker holds it.")
    stalled: bool = Field(description="Its worker has stopped answering. The next worker to ask takes it over.")
    reason: str | None = Field(description="Why it failed, was ended, or went back a step.")
    attempts: list[FailedAttempt] = Field(description="Of its newest edit.")
    batch: list[str] = Field(description="Keys of the other subjects in the same edit.")
    checkpoint: str | None = Field(description="The one that passed its audits.")
    swap: int | None
    requested_by: str
    requested_at: datetime
    ended_at: datetime | None


class Worker(BaseModel):
    name: str
    seen_at: datetime


class ErasureJobList(BaseModel):
    jobs: list[ErasureJob] = Field(description="Newest first.")
    workers: list[Worker] = Field(description="Those that are running. Without one, no job moves on.")


class DiscoveredFact(_Body):
    question: Text
    answer: Text
    entity: str = Field(default="", max_length=2_000, description="The words of the answer that carry the fact.")


class Discovery(_Body):
    """What the model itself says, which may be wrong."""

    asked: bool = Field(description="False for a subject with no person's name to ask about.")
    facts: list[DiscoveredFact] = Field(default=[], max_length=MAX_DISCOVERED, description="To be erased.")
    neighbours: list[DiscoveredFact] = Field(default=[], max_length=MAX_DISCOVERED, description="To be kept.")


class Review(_Body):
    """Each number is a place in the discovery's list, from 0."""

    facts_left_out: list[Annotated[int, Field(ge=0)]] = Field(default=[], max_length=MAX_DISCOVERED)
    neighbours_left_out: list[Annotated[int, Field(ge=0)]] = Field(default=[], max_length=MAX_DISCOVERED)


class SwapApproval(_Body):
    checkpoint: str = Field(max_length=64, description="The one whose audit you saw. The job may since have another.")
    override: checkpoints.Reason | None = Field(default=None, description="As for any activation.")


class Claim(_Body):
    worker: str = Field(pattern=r"^[0-9a-f]{32}$", description="The same after a restart, which then resumes at once.")
    name: str = Field(pattern=r"^[\w.@-]{1,64}$", description="What the console calls it.")
    batch_size: int = Field(default=20, ge=1, le=MAX_BATCH)


class Lease(BaseModel):
    id: str
    task: Literal["discovery", "edit"]
    subjects: dict[str, Discovery | None] = Field(description="By key. For an edit, what the review kept.")


class Claimed(BaseModel):
    lease: Lease | None = Field(description="Null if there is nothing to do.")


class Heartbeat(_Body):
    progress: JobProgress = JobProgress()
    attempts: dict[Key, Annotated[list[FailedAttempt], Field(max_length=100)]] = Field(default={}, max_length=MAX_BATCH)


class LeaseNote(_Body):
    key: Key
    action: Literal["erasure_started", "attempt_failed"]


class JobResult(_Body):
    outcome: Literal["discovered", "audited", "already_erased", "nothing_to_erase", "failed", "held_back"] = Field(
        description="'held_back' is for a subject whose batch failed on account of others."
    )
    reason: Reason | None = None
    discovery: Discovery | None = None
    attempts: list[FailedAttempt] = Field(default=[], max_length=100)
    retry_alone: bool = Field(default=False, description="The failure may be due to the rest of the batch.")


class LeaseResult(_Body):
    subjects: dict[Key, JobResult] = Field(max_length=MAX_BATCH)
    source: str | None = Field(default=None, min_length=1, max_length=4_096, description="The checkpoint that passed.")
