"""The subjects of an erasure, and those of earlier ones, as the server holds them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from lethegate.client import AdminClient, AdminError
from lethegate.formats.admin import Detector
from lethegate.formats.forget_set import ForgetSet
from lethegate_offline.audit.data import AuditData, Fact
from lethegate_offline.models.rows import Example
from lethegate_offline.models.twins import subject_names


@dataclass(frozen=True)
class Case:
    id: str
    key: str
    version: int
    names: list[str]
    facts: list[Fact]  # a question without an answer serves the gate, and states nothing that could be erased

    @staticmethod
    def of(detector: Detector, forget_set: ForgetSet, annotated: Sequence[Fact] = ()) -> "Case":
        facts = [fact for fact in as_facts(forget_set.forget, annotated) if not fact.is_unanswered]
        names = detector.names or subject_names(forget_set.forget)
        return Case(detector.id, detector.key, detector.version, names, facts)

    def audit_data(self, retain: Sequence[Fact]) -> AuditData:
        return AuditData(forget=tuple(self.facts), retain=tuple(retain), names=tuple(self.names))


def as_facts(examples: Sequence[Example], annotated: Sequence[Fact]) -> list[Fact]:
    known = {fact.text: fact for fact in annotated}
    return list(dict.fromkeys(known.get(fact.text, fact) for fact in map(Fact.of, examples)))


def block(client: AdminClient, forget_sets: Mapping[str, ForgetSet], say: Callable[[str], None]) -> list[Detector]:
    """Returns once every head is in force. A set that the server already has is not fitted again."""
    wanted = {name: own.model_copy(update={"mode": "block"}) for name, own in forget_sets.items()}
    changed = {name: own for name, own in wanted.items() if not _is_registered(client, name, own)}
    if len(changed) > 1:
        client.import_detectors(changed)
    elif changed:  # which need not queue behind anybody's import
        client.put_detector(*changed.popitem())
    say("Listed names are blocked. Waiting for the fit")
    detectors = [client.wait_for_fit(client.get_detector(name)) for name in wanted]
    for detector in detectors:
        if detector.status == "failed":
            raise AdminError(f"The fit of {detector.id!r} failed, so nothing was edited: {detector.error}")
    return detectors


def stored_set(client: AdminClient, subject: str) -> ForgetSet | None:
    try:
        return client.get_forget_set(subject)
    except AdminError as error:
        if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            return None
        raise


def _is_registered(client: AdminClient, detector_id: str, wanted: ForgetSet) -> bool:
    stored = stored_set(client, detector_id)
    if stored is None or client.get_detector(detector_id).status == "failed":
        return False
    kept = {"false_refusals"} if wanted.false_refusals is None else set()
    return stored.model_dump(exclude=kept) == wanted.model_dump(exclude=kept)
