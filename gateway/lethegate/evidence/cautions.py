"""What a reader must be told about one subject, besides the verdict."""

from collections.abc import Iterator
from datetime import UTC, datetime

from lethegate.evidence.audits import audit_cautions
from lethegate.formats.evidence import Deadline, Evidence, Exposure, ExposureCause
from lethegate.formats.standing import EXACT_WORDS_ONLY, Standing, judged_meaning

_CAUSES: dict[ExposureCause, str] = {
    "preparing": "the block was not ready yet",
    "shadow": "requests were only counted and not refused",
    "deleted": "the block had been deleted",
    "some_callers": "the block applied to some teams only",
    "unconfirmed": "the block could not be shown to work on the served model",
    "unrecorded": "the record, from an earlier release, does not show whether listed names were blocked yet",
}


def cautions(evidence: Evidence, standing: Standing) -> Iterator[str]:
    yield from _about_audits(evidence, standing)
    yield from map(_about_exposure, evidence.exposures or [])
    if evidence.due:
        yield from _about_due_date(evidence.due, evidence.created)
    if evidence.history and (number := evidence.history.broken_at) is not None:
        yield f"The server's history has been altered, at or before entry {number}. Do not rely on this record."
    if exempt := (evidence.requests or {}).get("exempt"):
        yield f"Requests about the subject that were let through because the user was exempt: {exempt:,}."
    yield from _about_the_present(evidence)


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _about_audits(evidence: Evidence, standing: Standing) -> Iterator[str]:
    audits = evidence.audits
    if standing.caution:
        yield standing.caution
    elif not standing.erased and (literal := sum(not judged_meaning(audited.result) for audited in audits)):
        which = "Each audit" if literal == len(audits) else f"{literal} of the {len(audits)} audits"
        yield f"{which} in this record {EXACT_WORDS_ONLY}"
    if standing.audit:
        yield from audit_cautions(standing.audit)
    if failed := sum(event.action == "attempt_failed" for event in evidence.events):
        yield f"Edits that failed and were discarded: {failed}. Each further try gives a chance of passing by luck."


def _about_exposure(period: Exposure) -> str:
    unknown = "a time that is not recorded"
    start = moment(period.start) if period.start else unknown
    end = "now" if period.ongoing else moment(period.end) if period.end else unknown
    opening = "Possibly exposed" if period.cause == "unrecorded" or period.in_failed_swap else "Exposed"
    if period.in_failed_swap:
        return f"{opening} from {start} until {end}: a change of model failed, but may have answered some requests."
    return f"{opening} from {start} until {end}: the subject was not shown to be erased, and {_CAUSES[period.cause]}."


def _about_due_date(due: Deadline, now: datetime) -> Iterator[str]:
    if not due.met and now > due.passes_at:
        yield f"The due date, {due.date}, has passed, and the subject is not {due.goal}."
    elif due.first_met_at and due.first_met_at > due.passes_at:
        yield f"The due date, {due.date}, was missed. The subject was first {due.goal} on {moment(due.first_met_at)}."


def _about_the_present(evidence: Evidence) -> Iterator[str]:
    if (block := evidence.block) and block.active_version != block.version:
        yield f"Version {block.version} of the forget set is not in full force."
    if block and block.masks:
        yield "The block masks mentions of the subject and lets the request go on, instead of refusing it."
    if any(
        (own.checkpoint, own.policy_version) != (evidence.checkpoint, evidence.policy_version)
        for own in evidence.replicas
    ):
        yield "Not every server has the newest settings and model yet."
    if evidence.purged:
        yield "The examples were purged, so they can no longer be used to prepare the block, or for an audit."
    scrubs = [event.action for event in evidence.events if event.action in ("purge_incomplete", "purge_completed")]
    if scrubs[-1:] == ["purge_incomplete"]:
        yield "The purge could not clear the database's files, so the purged text may still be on its disk."
