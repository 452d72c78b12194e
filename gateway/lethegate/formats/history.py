"""Admin bodies for subjects and for the record of what was done about them."""

import datetime as dt
from collections.abc import Sequence
from datetime import datetime
from operator import not_
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from lethegate.formats.standing import Standing

State = Literal["unblocked", "blocked", "edited", "audited", "live"]
Goal = Literal["blocked", "erased"]
DueStatus = Literal["met", "later", "this_week", "overdue"]
Note = Literal["erasure_started", "attempt_failed", "nothing_to_erase", "erasure_stopped"]
Action = (
    Literal[
        # details: version, mode, examples, listed_names, false_refusals, and audited_facts if the facts stayed the same
        "registered",
        "fitted",  # version, refit, same_heads
        "fit_failed",
        "mode_changed",  # mode, which the names and the heads in force take at once
        "deleted",  # audited_facts (the hashes by which audits know the facts)
        "dismissed",  # its case, whose detector had been deleted, was taken off the queue
        "purged",  # examples, audited_facts
        "purge_incomplete",  # text is left in the database's files
        "purge_completed",
        "reasons_purged",  # reasons (how many)
        "due_date_set",  # date, goal
        "due_date_cleared",
        "policy_changed",  # all_callers, teams (how many), on_trigger, own_message, context_mentions
        "team_changed",  # team, context_mentions
        "traffic_replaced",
        "key_created",  # key_id, name, role and its settings, as in the next two
        "key_changed",
        "key_revoked",
        "change_approved",  # approval, change, requested_by, as in the next
        "change_declined",
        "erasure_requested",  # job
        "erasure_reviewed",  # job, facts and left_out (how many of those that the model gave)
        "erasure_cancelled",  # job
        "checkpoint_added",  # weights_sha256, method, audited, and erased if these weights are served
        "checkpoint_removed",  # edited
        "swap_requested",  # swap, previous, rollback, override (whether a reason was given)
        "override_used",  # swap, override, waived ("audit", or "exposure" of this subject)
        "swapped",  # swap, previous, replicas (their names), erased (whether this subject is, in these weights)
        "swap_failed",  # swap
    ]
    | Note
)


class Event(BaseModel):
    """Holds keys, hashes and numbers, and never free text or a subject's id, name or examples."""

    number: int
    at: datetime
    actor: str = Field(description="The admin key's name, or 'server'.")
    action: Action
    subject: str | None = Field(description="A detector's key.")
    checkpoint: str | None
    policy_version: int
    details: dict[str, JsonValue]
    hash: str | None = Field(default=None, exclude_if=not_, description="Covers this event and every earlier one.")


class History(BaseModel):
    events: list[Event] = Field(description="Oldest first.")


class HistoryCheck(BaseModel):
    events: int
    newest: int = Field(description="The number of the last event that was checked.")
    hash: str = Field(description="Of all those events, computed afresh.")
    broken_at: int | None = Field(description="The first event that was changed, removed or slipped in.")


class DueDate(BaseModel):
    model_config = ConfigDict(extra="forbid")

    date: dt.date = Field(description="It passes at the end of this day, in UTC.")
    goal: Goal = Field(default="erased", description="What must be true by then. An erasure also meets 'blocked'.")

    @property
    def passes_at(self) -> datetime:
        return datetime.combine(self.date, dt.time.max, dt.UTC)

    def is_stricter_than(self, other: "DueDate") -> bool:
        """Whether it differs, and whatever meets it meets `other` too."""
        return self != other and self.date <= other.date and self.goal in (other.goal, "erased")

    def is_met(self, blocked: bool, erased: bool) -> bool:
        return erased or (blocked and self.goal == "blocked")


class Due(DueDate):
    status: DueStatus = Field(description="'this_week' means within seven days.")


class Subject(BaseModel):
    key: str
    id: str | None = Field(description="Null once its detector is deleted.")
    state: State = Field(
        description="The furthest step reached: a checkpoint has it 'edited', that passed its audit ('audited'), "
        "and those weights are served ('live'). Only `standing` says whether it is erased."
    )
    blocked: bool = Field(description="Whether a blocking detector is in force for it, whatever its state.")
    checkpoint: str | None = Field(description="The checkpoint behind its state.")
    purged: bool
    standing: Standing
    due: Due | None = None


class SubjectList(BaseModel):
    subjects: Sequence[Subject]


class NewNote(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action: Note


class PurgeRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    confirm: bool = Field(default=False, description="Without it nothing is removed, and the reply is a preview.")


class Purge(BaseModel):
    done: bool
    examples: int
    consequences: list[str]
    remains: list[str] = Field(
        default=[], description="Why removed text is still in the database's files. Empty if they are clear of it."
    )
