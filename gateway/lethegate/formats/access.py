"""Admin bodies for keys, roles and approvals."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_serializer,
)

KEY_PREFIX = "lg_"
MAX_KEYS = 10_000

Role = Literal["caller", "checker", "viewer", "operator", "approver", "admin", "worker"]
INFERENCE_ROLES: tuple[Role, ...] = ("caller", "checker")  # in both, the role that may do most comes first
STAFF_ROLES: tuple[Role, ...] = ("admin", "operator", "approver", "viewer", "worker")


def _in_words(value: object, check: ValidatorFunctionWrapHandler) -> object:
    """Pydantic would quote the pattern."""
    try:
        return check(value)
    except ValidationError:
        raise ValueError("A team's name is a letter or digit, and up to 63 more or any of . - _") from None


Team = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"), WrapValidator(_in_words)]
Change = Literal["unblock", "delete", "override", "key", "other"]
ApprovalStatus = Literal["waiting", "approved", "declined", "used", "expired"]


class KeySettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    team: Team | None = Field(default=None, description="Detectors can apply to some teams only.")
    exempt: bool = Field(default=False, description="Its requests are not refused, and each such use is recorded.")
    may_probe: bool = Field(default=False, description="It is never slowed for probing, as an audit needs.")
    requests_per_minute: int | None = Field(
        default=None, ge=1, le=10**8, description="Across all replicas. Null takes the server's default."
    )
    expires_at: AwareDatetime | None = None


class PartialChange(BaseModel):
    @model_serializer
    def given(self) -> dict[str, Any]:
        """Null and absent mean different things here, whatever the options of `model_dump`."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class KeyChange(KeySettings, PartialChange):
    """A field that is left out stays as it is, and null clears it."""


class NewKey(KeySettings):
    name: str = Field(pattern=r"^[\w.@-]{1,64}$", description="Its holder, as the history will call them.")
    role: Role


class Key(BaseModel):
    id: str = Field(description="Made by the server. Logs, metrics and records carry this.")
    name: str
    role: Role
    team: str | None
    exempt: bool
    may_probe: bool
    requests_per_minute: int | None
    status: Literal["active", "expired", "revoked"]
    created_by: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class CreatedKey(Key):
    secret: str = Field(description="Shown only this once. The server keeps its hash.")
    warnings: list[str] = []


class KeyList(BaseModel):
    keys: list[Key] = Field(description="Oldest first. Keys from flags and the environment are not listed.")


class Identity(BaseModel):
    key_id: str
    name: str
    roles: list[Role]
    second_person: bool = Field(description="Whether unblocking, deleting and overriding need an approval.")


class Approval(BaseModel):
    id: str
    status: ApprovalStatus
    change: Change
    route: str
    subjects: list[str] = Field(description="Keys of the detectors that it concerns.")
    detail: str | None = Field(description="What was asked. It may name a subject, so it is cleared at the end.")
    requested_by: str
    requested_at: datetime
    decided_by: str | None
    expires_at: datetime


class ApprovalList(BaseModel):
    approvals: list[Approval] = Field(description="Those still open, then those that ended last.")
