"""Admin bodies for the queue of cases. A case is a subject with all that a privacy team must know of it at a glance."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from lethegate.formats.admin import MAX_DETECTORS, MAX_ID_CHARACTERS, Progress, Status
from lethegate.formats.decisions import Outcome
from lethegate.formats.erasure_jobs import ErasureJob
from lethegate.formats.forget_set import Mode
from lethegate.formats.history import Subject, SubjectList

Protection = Literal["exposed", "shadow", "some_teams", "name_only", "blocked", "erased"]  # the weakest first
Concern = Literal[  # the most pressing first
    "exposed",
    "fit_failed",
    "overdue",
    "due_soon",
    "warning",
    "erasure_failed",
    "erasure_waiting",
    "name_only",
    "some_teams",
    "shadow",
]
CaseOrder = Literal["attention", "id", "name", "protection", "due", "requests", "updated"]
BulkAction = Literal["block", "shadow", "delete"]
_IdOrKey = Annotated[str, StringConstraints(max_length=MAX_ID_CHARACTERS, pattern=r"^[^\x00]+$")]


class CaseReason(BaseModel):
    concern: Concern
    text: str = Field(description="In plain words that name nobody.")
    details: list[str] = Field(default=[], description="The errors or warnings themselves, which may name somebody.")


class Case(Subject):
    protection: Protection = Field(
        description="On the replica where it is weakest. 'shadow' and 'some_teams' are exposed by the operator's "
        "choice, unless an erasure was made too."
    )
    exposed: bool = Field(description="It is neither erased from the served weights nor blocked for every caller.")
    needs_a_name: bool = Field(default=False, description="Its fit has learned no description of the subject.")
    label: str = Field(description="The protection in a word or two, for a badge.")
    summary: str = Field(description="The protection in plain words.")
    reasons: list[CaseReason] = Field(description="Why it needs attention, the most pressing first.")
    requests: dict[Outcome, int] = Field(description="Those that triggered it since its registration, by outcome.")
    job: ErasureJob | None = Field(default=None, description="Its newest erasure job.")
    names: list[str] = Field(default=[], description="As listed, without their derived forms.")
    teams: list[str] | None = Field(default=None, description="Set if its block applies to these teams only.")
    examples: int = 0
    mode: Mode | None = Field(default=None, description="Null once its detector is deleted, as are the next three.")
    status: Status | None = Field(default=None, description="Of its newest version's fit.")
    progress: Progress | None = None
    updated_at: datetime | None = None


class CaseList(SubjectList):
    subjects: list[Case]


class CaseQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    protection: list[Protection] = Field(default=[], description="Only cases with one of these.")
    concern: list[Concern] = Field(default=[], description="Only cases with a reason of one of these kinds.")
    needs_attention: bool = Field(default=False, description="Only cases with any reason.")
    sort: CaseOrder = "attention"
    descending: bool = False
    offset: int = Field(default=0, ge=0)
    limit: int = Field(default=50, ge=0, le=MAX_DETECTORS)


class CaseSearch(CaseQuery):
    search: str = Field(
        default="",
        max_length=1_000,
        description="Words of an id, a key or a name, in any order, with or without accents. A viewer finds only keys.",
    )
    keys: list[str] | None = Field(
        default=None, max_length=MAX_DETECTORS, description="Only the cases with these keys."
    )


class CaseTotals(BaseModel):
    """Of all cases, whatever was asked for."""

    cases: int
    need_attention: int
    fitting: int
    by_protection: dict[Protection, int]
    by_concern: dict[Concern, int]
    summary: str = Field(description="Who is not fully covered, in plain words.")


class CasePage(BaseModel):
    cases: list[Case]
    matching: int = Field(description="How many cases the filters and the search leave, on all pages.")
    offset: int = Field(description="That of the last page, if the one asked for is past the end.")
    totals: CaseTotals
    policy_version: int


class SwapPreview(BaseModel):
    checkpoint: str
    active: str = Field(description="The checkpoint that it would replace.")
    no_longer_erased: list[Case] = Field(
        description="As each would be afterwards, if its block holds on those weights. Exposed ones come first."
    )


class BulkChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action: BulkAction
    subjects: list[_IdOrKey] = Field(min_length=1, max_length=MAX_DETECTORS, description="Detectors' ids or keys.")


class BulkResult(BaseModel):
    changed: int
    unchanged: int = Field(description="Those that were in that mode, or off the queue, already.")
