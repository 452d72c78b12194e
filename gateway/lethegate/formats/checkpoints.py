"""Admin bodies for checkpoints, swaps and replicas."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from lethegate.formats.manifest import AuditResult

BASE = "base"  # the id of the weights that `lethegate serve` was given

SwapStatus = Literal["preparing", "rolling", "done", "failed"]
RUNNING_SWAP: tuple[SwapStatus, ...] = ("preparing", "rolling")
Files = Literal["present", "gone", "unknown"]
Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class NewCheckpoint(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: Annotated[str, StringConstraints(min_length=1, max_length=4_096)] = Field(
        description="A folder or URL inside one of the server's --checkpoint-store places."
    )


class Checkpoint(BaseModel):
    id: str = Field(description="The start of the weights' hash, or 'base'.")
    source: str
    weights_sha256: str | None = Field(
        default=None, description="Null for a base model that is not in safetensors files."
    )
    parent: str | None = Field(default=None, description="The checkpoint that was edited, if the server knows it.")
    method: str | None = None
    added_at: datetime | None = None
    removed_at: datetime | None = None
    files: Files = Field(
        default="unknown", description="Whether a listing found them in the store; 'unknown' if that has not answered."
    )
    audits: list[AuditResult] = Field(default=[], description="Of exactly these bytes, oldest first.")
    audited: bool = Field(default=False, description="Whether the newest audit of each subject passed.")
    edited: list[str] = Field(default=[], description="Keys of the subjects edited out of it or of its ancestors.")
    erased: list[str] = Field(
        default=[],
        description="Those whose newest audit passed, here or, if this one is audited, in its parent. Their facts may "
        "have changed since, which a subject's `standing` takes into account.",
    )

    def audits_by_subject(self) -> dict[str, list[AuditResult]]:
        """Oldest first. One that names nobody may be about anyone, unless another says whose facts it examined."""
        everyone = [*self.edited, *self.erased, *(key for audit in self.audits for key in audit.forget_set_ids)]
        owners: dict[str | None, list[str]] = {}
        for audit in self.audits:
            if audit.facts_sha256:
                owners.setdefault(audit.facts_sha256, []).extend(audit.forget_set_ids)
        found: dict[str, list[AuditResult]] = {}
        for audit in self.audits:
            for key in dict.fromkeys(audit.forget_set_ids or owners.get(audit.facts_sha256) or everyone):
                found.setdefault(key, []).append(audit)
        return found


class Activation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    override: Reason | None = Field(
        default=None,
        description="Why to go ahead without a passing audit, or with a subject neither erased nor verifiably "
        "blocked. It must name no subject. The swap keeps it until the next purge; the history and evidence never do.",
    )
    expected_active: str | None = Field(default=None, description="Refuse unless this checkpoint is the active one.")


class Swap(BaseModel):
    number: int
    checkpoint: str
    previous: str
    status: SwapStatus
    actor: str
    override: str | None = None
    error: str | None = None
    pause_seconds: float | None = Field(default=None, description="The longest of any replica, beyond draining.")
    started_at: datetime
    ended_at: datetime | None = None


class CheckpointList(BaseModel):
    active: str
    previous: str | None = Field(description="Where a rollback would go.")
    checkpoints: list[Checkpoint] = Field(description="The base model first, then in the order added.")
    removed: list[Checkpoint] = Field(default=[], description="Kept on record, as evidence and descendants cite them.")
    swap: Swap | None = Field(description="The newest.")
    stores: list[str] = Field(description="Where checkpoints may come from.")
    tap_layer: int = Field(description="An edit that changes only later layers leaves every detector as it is.")

    @property
    def on_record(self) -> list[Checkpoint]:
        return self.checkpoints + self.removed


class Replica(BaseModel):
    id: str
    name: str
    policy_version: int
    checkpoint: str


class ReplicaList(BaseModel):
    policy_version: int
    replicas: list[Replica] = Field(description="Those that hold a lease, oldest first.")
