"""How well one subject is protected, and why it needs attention. The queue, its page and the commands all ask here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

from lethegate.control.checkpoints.recheck import is_blocked
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.formats.admin import Progress
from lethegate.formats.cases import Case, CaseReason, Concern, Protection
from lethegate.formats.decisions import Outcome
from lethegate.formats.erasure_jobs import NEEDS_A_PERSON, ErasureJob
from lethegate.formats.history import Due, Subject
from lethegate.store.records import DetectorRecord

CONCERNS: tuple[Concern, ...] = get_args(Concern)
PROTECTIONS: tuple[Protection, ...] = get_args(Protection)

_LABELS: dict[Protection, str] = {
    "exposed": "Exposed",
    "shadow": "Exposed in shadow",
    "some_teams": "Exposed to some teams",
    "name_only": "Name only",
    "blocked": "Blocked",
    "erased": "Erased",
}
_BY_NAME_ONLY = "Only its listed names are refused. A description or an unusual misspelling may still be answered."
_BEHIND = "Its block is not yet in full force on a replica that is behind."
_UNDONE = "Not erased on every replica. A swap is bringing in weights that are not shown to be erased for it."


@dataclass(frozen=True)
class CaseFacts:
    subject: Subject
    record: DetectorRecord | None  # None once the detector is deleted
    requests: dict[Outcome, int]
    progress: Progress | None = None
    warnings: list[str] = field(default_factory=list)
    job: ErasureJob | None = None
    older_policies: Sequence[PolicySnapshot] = ()  # which other replicas may still enforce
    is_being_undone: bool = False  # it is erased from the active checkpoint, and not from that of a swap


def assess(facts: CaseFacts) -> Case:
    subject, record = facts.subject, facts.record
    block, gate = _weakest_block(facts)
    is_erased = subject.standing.erased and not facts.is_being_undone
    protection = "erased" if is_erased else block
    case = Case(
        **dict(subject),
        protection=protection,
        exposed=protection not in ("name_only", "blocked", "erased"),
        label=_LABELS[protection],
        summary=f"{gate} {_UNDONE if facts.is_being_undone else subject.standing.summary}",
        reasons=sorted(_reasons(protection, gate, facts), key=lambda reason: CONCERNS.index(reason.concern)),
        requests=facts.requests,
        job=facts.job,
    )
    if record:
        case.names, case.examples, case.mode = record.newest.names, record.newest.examples, record.newest.mode
        case.status, case.progress = "fitting" if facts.progress else record.status, facts.progress
        case.teams = record.policy.teams
        case.updated_at, case.needs_a_name = record.updated_at, _needs_a_name(record)
    return case


def _weakest_block(facts: CaseFacts) -> tuple[Protection, str]:
    """What the gate does on the replica where it does least, and that in words."""
    subject, record = facts.subject, facts.record
    own = _block(subject, record)
    if subject.blocked and record:
        weakest = min([own, *(_block_under(one, record) for one in facts.older_policies)], key=PROTECTIONS.index)
        if weakest != own:
            return weakest, _BEHIND
    return own, _about_the_gate(subject, record)


def _block_under(policy: PolicySnapshot, record: DetectorRecord) -> Protection:
    then = policy.records.get(record.id)
    if not (then and then.key == record.key and is_blocked(policy, then)):
        return "exposed"
    return "blocked" if _has_blocking_heads(then) else "name_only"


def _block(subject: Subject, record: DetectorRecord | None) -> Protection:
    if subject.blocked and record:
        return "blocked" if _has_blocking_heads(record) else "name_only"
    # Once somebody has edited the weights for a subject, a gap in its block is no longer a trial.
    if record and subject.checkpoint is None:
        if record.newest.mode == "shadow":
            return "shadow"
        if record.policy.teams is not None and (_has_blocking_heads(record) or record.newest.names):
            return "some_teams"
    return "exposed"


def _about_the_gate(subject: Subject, record: DetectorRecord | None) -> str:
    if record is None:
        return "Nothing blocks it, as its case was deleted."
    if subject.blocked and not _has_blocking_heads(record):
        return _BY_NAME_ONLY
    if subject.blocked:
        masks = record.policy.action == "mask"
        if _needs_a_name(record):
            effect = "Mentions of its name are masked" if masks else "Requests that name it are refused"
            return f"{effect}, and a description is answered."
        return "Mentions of it are masked." if masks else "Requests about it are refused."
    if record.newest.mode == "shadow":
        return "It is in shadow, so requests about it are counted and still answered."
    if record.policy.teams is not None:
        return "Its block applies to some teams only, and everybody else is answered."
    if _has_blocking_heads(record):
        return "Its block could not be shown to work on the served model."
    return f"Nothing blocks it {'since its fit failed' if record.error else 'until its fit ends'}."


def _reasons(protection: Protection, gate: str, facts: CaseFacts) -> Iterator[CaseReason]:
    subject, record = facts.subject, facts.record
    if protection == "exposed":
        yield CaseReason(concern="exposed", text=f"The served model can still give it away. {gate}")
    elif protection not in ("blocked", "erased"):
        yield CaseReason(concern=protection, text=gate)
    if record and record.error is not None:
        effect = "its newest changes are not in full force" if record.active else "it has learned nothing"
        yield CaseReason(concern="fit_failed", text=f"Its fit failed, so {effect}.", details=[record.error])
    if subject.due:
        yield from _about_the_due_date(subject.due)
    if facts.warnings:
        warnings = "a warning" if len(facts.warnings) == 1 else f"{len(facts.warnings)} warnings"
        yield CaseReason(concern="warning", text=f"Its block has {warnings}.", details=facts.warnings)
    if facts.is_being_undone:
        yield CaseReason(concern="warning", text=_UNDONE)
    elif subject.standing.caution:
        yield CaseReason(concern="warning", text=subject.standing.caution)
    if facts.job and record:
        yield from _about_the_job(facts.job, subject)


def _about_the_job(job: ErasureJob, subject: Subject) -> Iterator[CaseReason]:
    if job.status == "failed" and not subject.standing.erased:
        yield CaseReason(
            concern="erasure_failed", text="Its erasure failed.", details=[job.reason] if job.reason else []
        )
    elif job.status in NEEDS_A_PERSON or job.stalled:
        yield CaseReason(concern="erasure_waiting", text=job.summary)


def _about_the_due_date(due: Due) -> Iterator[CaseReason]:
    if due.status == "overdue":
        yield CaseReason(concern="overdue", text=f"It was to be {due.goal} by {due.date}, and is not.")
    elif due.status == "this_week":
        yield CaseReason(concern="due_soon", text=f"It must be {due.goal} by {due.date}.")


def _has_blocking_heads(record: DetectorRecord) -> bool:
    return record.active is not None and record.active.version.mode == "block"


def _needs_a_name(record: DetectorRecord) -> bool:
    return record.active is not None and record.active.fit.needs_a_name
