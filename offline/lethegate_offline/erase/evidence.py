"""Gathers what a server knows about one subject, and writes it as JSON and as a page. Nothing here loads PyTorch."""

import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from lethegate.client import AdminClient
from lethegate.formats.admin import Detector
from lethegate.formats.checkpoints import ReplicaList
from lethegate.formats.evidence import EVIDENCE_FILE, Audited, Block, Evidence, Override
from lethegate.formats.history import Event, Subject
from lethegate_offline import intervals
from lethegate_offline.erase.lineage import Lineage

PAGE_FILE = "evidence.html"

NOT_CLAIMED = (
    "That a block erases anything. The gate controls access, and a request that it does not recognise gets through.",
    "That nothing can recover a fact. An audit tries the listed attacks on the supplied examples, and is no proof.",
    "That facts which were not among those examples are gone.",
    "That the model will not guess. It may give a wrong answer that is close to a fact, which no audit counts.",
    "That the edited model equals one that never saw the data.",
    "That other copies are gone. The base model and earlier checkpoints still hold what they learned, and training "
    "data, backups, logs and retrieval indexes are outside Lethegate.",
    "That this record is tamper-proof. It is unsigned, and repeats what the server holds.",
    "That any legal duty has been met.",
)


def gather(client: AdminClient, subject_id: str) -> Evidence:
    """`subject_id` is a detector's id or key. Raises `AdminError`."""
    subject = client.get_subject(subject_id)
    detector = None if subject.id is None else client.get_detector(subject.id)
    listing, fleet, events = client.list_checkpoints(), client.list_replicas(), client.get_history(subject.key).events
    lineage = Lineage.of(listing)
    audits = [
        Audited(checkpoint=item.id, method=item.method, served=item.id == listing.active, result=result)
        for item in listing.checkpoints
        for result in lineage.audits(item, subject.key)
    ]
    return Evidence(
        created=datetime.now(UTC),
        release=version("lethegate"),
        **subject.model_dump(include={"key", "state", "blocked", "purged"}),
        summary=_summary(subject, events),
        cautions=list(_cautions(subject, detector, lineage, fleet)),
        not_claimed=list(NOT_CLAIMED),
        policy_version=fleet.policy_version,
        checkpoint=listing.active,
        weights_sha256=lineage.active.weights_sha256,
        replicas=fleet.replicas,
        block=_block(detector) if detector else None,
        audits=sorted(audits, key=lambda audited: audited.result.created, reverse=True),
        overrides=_overrides(events),
        events=events,
    )


def save(evidence: Evidence, out: Path) -> Path:
    """Writes both files into a new folder of `out`, or neither, and returns that folder."""
    out.mkdir(parents=True, exist_ok=True)
    folder = out / f"evidence-{evidence.key}-{evidence.created:%Y%m%d-%H%M%S-%f}"
    with tempfile.TemporaryDirectory(dir=out, prefix=".draft") as scratch:
        (draft := Path(scratch, "evidence")).mkdir()
        (draft / EVIDENCE_FILE).write_text(evidence.model_dump_json(indent=1) + "\n", encoding="utf-8")
        (draft / PAGE_FILE).write_text(render(evidence), encoding="utf-8")
        return draft.rename(folder)


def render(evidence: Evidence) -> str:
    loader = ChoiceLoader([PackageLoader("lethegate_offline.erase"), PackageLoader("lethegate_offline.audit")])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["date"] = lambda at: f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
    pages.filters["percent"] = "{:.1%}".format
    return pages.get_template("evidence.html").render(evidence=evidence, title=f"Evidence for subject {evidence.key}")


def _summary(subject: Subject, events: list[Event]) -> str:
    gate = "The gate blocks the subject." if subject.blocked else "The gate does not block the subject."
    if subject.state == "live":
        return f"Erased: the facts were edited out of the served model, and the edit passed its audit. {gate}"
    endings = [
        event.action for event in events if event.action in ("erasure_started", "nothing_to_erase", "registered")
    ]
    if subject.state == "audited":
        detail = "An edit passed its audit, and is not being served."
    elif subject.state == "edited":
        detail = "An edit exists, and has no passing audit."
    elif endings[-1:] == ["nothing_to_erase"]:
        detail = "The model showed no knowledge of the supplied facts when it was tested, so it was not edited."
    else:
        detail = "The weights have not been edited for this subject."
    return f"Not erased. {detail} {gate}"


def _cautions(subject: Subject, detector: Detector | None, lineage: Lineage, fleet: ReplicaList) -> Iterator[str]:
    active, audit = lineage.active, lineage.newest_audit(subject.key)
    if subject.state == "live" and not lineage.audits(active, subject.key):
        yield "The served weights have changed since this subject's audit, and were not audited for this subject."
    audited_version = audit and audit.forget_set_versions.get(subject.key)
    if detector and audited_version and audited_version != detector.version:
        yield (
            f"Version {audited_version} of the forget set was audited, and the newest is {detector.version}. "
            "The history shows what has changed since."
        )
    if detector and detector.active_version != detector.version:
        yield f"Version {detector.version} of the detector is not in force."
    if any((own.checkpoint, own.policy_version) != (active.id, fleet.policy_version) for own in fleet.replicas):
        yield "Not every replica has the newest policy and checkpoint."
    if subject.purged:
        yield "The examples were purged, so the server can neither refit the detector nor supply them for an audit."


def _block(detector: Detector) -> Block:
    quality, recall = detector.quality, None
    if quality and quality.recall is not None and (total := quality.held_out_examples):
        recall = intervals.rate(round(quality.recall * total), total)
    shared = detector.model_dump(include={"mode", "version", "active_version", "examples", "quality"})
    return Block(**shared, listed_names=len(detector.names), recall=recall)


def _overrides(events: list[Event]) -> list[Override]:
    """One for each swap that was asked for with a reason."""
    overrides: dict[str, Override] = {}
    for event in events:
        if reason := event.details.get("override"):
            made = Override(at=event.at, actor=event.actor, checkpoint=event.checkpoint, reason=str(reason), waived=[])
            override = overrides.setdefault(str(event.details.get("swap")), made)
            if waived := event.details.get("waived"):
                override.waived.append(str(waived))
    return list(overrides.values())
