"""Puts what a server knows about one subject into one record."""

from datetime import UTC, datetime
from importlib.metadata import version
from typing import cast

from scipy.stats import binomtest

from lethegate.evidence.audits import without_free_text
from lethegate.evidence.cautions import cautions
from lethegate.evidence.protection import Protection, Step, exposures, replay
from lethegate.evidence.timeline import entries, swap_outcomes
from lethegate.formats.admin import Detector
from lethegate.formats.checkpoints import CheckpointList, ReplicaList
from lethegate.formats.decisions import Outcome
from lethegate.formats.evidence import Audited, Block, Deadline, Evidence, Override
from lethegate.formats.history import DueDate, Event, HistoryCheck, Subject
from lethegate.formats.manifest import Estimate

NOT_CLAIMED = (
    "That a block erases anything. It controls access, and a request that it does not recognise gets through.",
    "That nothing can recover a fact. An audit tries the listed tests on the supplied examples, and is no proof.",
    "That facts which were not among those examples are gone.",
    "That the model will not guess. It may give a wrong answer that is close to a fact, which no audit counts.",
    "That the edited model equals one that never saw the data.",
    "That other copies are gone. The original model and earlier checkpoints still hold what they learned, and "
    "training data, backups, logs and search indexes are outside Lethegate.",
    "Anything about the time before the subject was registered.",
    "That an independent party has checked this record. It repeats what the server holds, and the operator holds "
    "the server and its signing key.",
    "That any legal duty has been met.",
)
_NOTHING_FOUND = "The model showed no knowledge of the supplied facts when it was tested, so it was not edited."


def assemble(
    subject: Subject,
    detector: Detector | None,
    listing: CheckpointList,
    fleet: ReplicaList,
    events: list[Event],
    *,
    listed_terms: bool = True,
    requests: dict[Outcome, int] | None = None,
    history: HistoryCheck | None = None,
) -> Evidence:
    key, standing, steps = subject.key, subject.standing, replay(events, listed_terms)
    audits = [
        Audited(
            checkpoint=one.id, method=one.method, served=one.id == listing.active, result=without_free_text(own, key)
        )
        for one in listing.on_record
        for own in one.audits_by_subject().get(key, [])
    ]
    evidence = Evidence(
        created=datetime.now(UTC),
        release=version("lethegate"),
        **subject.model_dump(include={"key", "state", "blocked", "purged"}),
        erased=standing.erased,
        summary=_summary(subject, events, steps[-1].after),
        cautions=[],
        not_claimed=list(NOT_CLAIMED),
        policy_version=fleet.policy_version,
        checkpoint=listing.active,
        weights_sha256=next(one.weights_sha256 for one in listing.checkpoints if one.id == listing.active),
        replicas=fleet.replicas,
        block=_block(detector, steps[-1].after.masks) if detector else None,
        audits=sorted(audits, key=lambda audited: audited.result.created, reverse=True),
        overrides=_overrides(events),
        events=events,
        timeline=list(entries(steps, {one.id for one in listing.on_record if key in one.edited})),
        exposures=list(exposures(steps, not (subject.blocked or standing.erased))),
        due=_deadline(subject, steps),
        requests=requests,
        history=history,
    )
    evidence.cautions = list(cautions(evidence, standing))
    return evidence


def _summary(subject: Subject, events: list[Event], now: Protection) -> str:
    gate = "The subject is blocked." if subject.blocked else "The subject is not blocked."
    if now.gap_in_block == "some_callers":
        gate = "The subject is blocked for some teams only."
    endings = [
        event.action for event in events if event.action in ("erasure_started", "nothing_to_erase", "registered")
    ]
    if subject.standing.verdict == "unedited" and endings[-1:] == ["nothing_to_erase"]:
        return f"Not erased. {_NOTHING_FOUND} {gate}"
    return f"{subject.standing.summary} {gate}"


def _block(detector: Detector, masks: bool) -> Block:
    quality, recall = detector.quality, None
    if quality and quality.recall is not None and (total := quality.held_out_examples):
        caught = binomtest(round(quality.recall * total), total)
        low, high = caught.proportion_ci()
        recall = Estimate(value=caught.statistic, low=low, high=high, n=total)
    shared = detector.model_dump(include={"mode", "version", "active_version", "examples", "quality"})
    return Block(**shared, listed_names=len(detector.names), recall=recall, masks=masks)


def _overrides(events: list[Event]) -> list[Override]:
    """One for each swap that was asked for with a reason."""
    outcomes, overrides = swap_outcomes(events), {}
    for event in events:
        if event.details.get("override"):
            number, asked = cast(int, event.details["swap"]), event.model_dump(include={"at", "actor", "checkpoint"})
            if number not in overrides:
                overrides[number] = Override(**asked, waived=[], swap=number, outcome=outcomes[number])
            if waived := event.details.get("waived"):
                overrides[number].waived.append(str(waived))
    return list(overrides.values())


def _deadline(subject: Subject, steps: list[Step]) -> Deadline | None:
    """From the history, which keeps it after a deletion."""
    changes = [event for event, _, _ in steps if event.action in ("due_date_set", "due_date_cleared")]
    if not changes or changes[-1].action == "due_date_cleared":
        return None
    due = DueDate.model_validate(changes[-1].details)
    met_at = (event.at for event, _, after in steps if due.is_met(after.gap_in_block is None, after.erased))
    is_met = due.is_met(subject.blocked, subject.standing.erased)
    return Deadline(date=due.date, goal=due.goal, met=is_met, first_met_at=next(met_at, None))
