"""One edit with one setting, and every audit that it must pass."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lethegate.formats.audit import Audit
from lethegate.formats.drafts import drafted
from lethegate.formats.manifest import Manifest
from lethegate_offline.audit.api import Auditor, Config, Fact, Graders, Runtime, record, save
from lethegate_offline.edit.api import EditData, UnchangedError, edit
from lethegate_offline.edit.methods.base import EditSettings
from lethegate_offline.erase import wordings
from lethegate_offline.erase.cumulative_utility import CumulativeUtility
from lethegate_offline.erase.rechecks import Rechecker, screening
from lethegate_offline.erase.retain import RetainSplit
from lethegate_offline.erase.settings import OTHER_CRITERIA, TRAINED_RETAIN, Options
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source
from lethegate_offline.training.loop import DivergedError


class AttemptError(ValueError):
    """These settings gave no checkpoint. Others may."""


@dataclass(frozen=True)
class AuditTarget:
    subject: ErasureSubject
    original: Source  # weights that knew the facts
    is_erased: bool = False  # from the active weights, by an audit of these very facts


@dataclass(frozen=True)
class AttemptRunner:
    """Each attempt has a numbered folder, from which a resumed run reads what is already done."""

    active: Source
    origin: Source  # the model before its first erasure
    new: Sequence[AuditTarget]
    earlier: Sequence[AuditTarget]
    retain: RetainSplit
    anchors: Sequence[Fact]
    cumulative_utility: CumulativeUtility
    settings: Sequence[EditSettings]  # of each attempt
    options: Options
    runtime: Runtime
    graders: Graders
    rechecker: Rechecker
    folder: Path  # of this run alone
    say: Callable[[str], None]
    on_failure: Callable[[], None]  # once for each attempt, and not again when a run is resumed

    def edit(self, number: int, subjects: Sequence[ErasureSubject], settings: EditSettings) -> Path:
        """Gives the new checkpoint's folder. Raises `AttemptError` if the settings are at fault."""
        checkpoint = self.folder / f"attempt-{number}" / "checkpoint"
        if (fault := checkpoint.with_name("fault.txt")).exists():
            raise AttemptError(fault.read_text(encoding="utf-8"))
        if checkpoint.exists() or checkpoint.with_name("failed").exists():
            return checkpoint
        data = edit_data(subjects, self.retain.trained, self.anchors, settings, self.origin.name)
        try:
            edit(self.active.name, data, checkpoint, settings, self.options.resources, self.runtime.cache)
        except (DivergedError, UnchangedError) as error:  # any other error is no fault of the settings, and can resume
            with drafted(fault) as draft:
                draft.write_text(str(error), encoding="utf-8")
                self.on_failure()
            raise AttemptError(str(error)) from error
        return checkpoint

    def audit(self, checkpoint: Path) -> list[tuple[ErasureSubject, Audit]]:
        """Gives the audits that failed. If none did, they are all in the checkpoint's manifest.

        Failed weights are deleted. Their audits stay, so that a resumed run goes straight to the next attempt.
        """
        failed, targets = checkpoint.with_name("failed"), [*self.new, *self.earlier]
        if not failed.exists():
            audits = self._audits(checkpoint, targets)
            for audit in audits:
                save(audit, self.options.work / "audits")
            if all(audit.passed for audit in audits):
                for target, audit in zip(targets, audits, strict=True):
                    record(audit, checkpoint, {target.subject.key: target.subject.version})
                return []
            with drafted(failed) as draft:
                draft.mkdir()
                for number, audit in enumerate(audits):
                    (draft / f"{number}.json").write_text(audit.model_dump_json(), encoding="utf-8")
                self.on_failure()
        shutil.rmtree(checkpoint, ignore_errors=True)
        results = [(target, Audit.read(failed / f"{number}.json")) for number, target in enumerate(targets)]
        return [(target.subject, audit) for target, audit in results if not audit.passed]

    def _audits(self, checkpoint: Path, targets: Sequence[AuditTarget]) -> list[Audit]:
        """Each subject has an audit of their own: in a mean over several, one could survive.

        They are in the order of `targets`. Once one has failed, no more whole audits are made.
        """
        kept, whole = self.cumulative_utility.kept(Source.find(checkpoint)), _whole(self.options.config)
        edited, audits, screened = Manifest.read(checkpoint).forget_set_ids, list[Audit](), []

        def finished(audit: Audit) -> Audit:
            noted = audit.model_copy(update={"notes": [*audit.notes, *self._notes()]})
            return self.cumulative_utility.add_to(noted, kept)

        def audit_of(target: AuditTarget, stage: str, config: Config) -> Audit:
            self.say(f"{stage} {target.subject.key}")
            data = target.subject.audit_data(self.retain.audited)
            return Auditor(target.original.name, data, None, config, self.runtime, self.graders).audit(checkpoint)

        for number, target in enumerate(targets):
            audit = None
            if target.is_erased and target.subject.key not in edited:
                self.say(f"Checking {target.subject.key} again")
                audit = self.rechecker.passed(target.subject, target.original.name, str(checkpoint))
            if audit is None:
                screened.append(number)
                audit = audit_of(target, "Screening", screening(whole))
            audits.append(finished(audit))
        for number in screened:
            if all(audit.passed for audit in audits):
                audits[number] = finished(audit_of(targets[number], "Auditing", whole))
        return audits

    def _notes(self) -> Iterator[str]:
        ours, usual = (
            (own.config.criteria.model_dump(exclude={"limits"}), own.config.relearning, own.min_general)
            for own in (self.options, Options())
        )
        if ours != usual:
            yield OTHER_CRITERIA
        if self.retain.audited == self.retain.trained:
            yield TRAINED_RETAIN


def _whole(config: Config) -> Config:
    """Depth is always checked. Sampled and kept replies are slow, and only a limit of the operator's reads them."""
    unread = {} if config.criteria.limits else {"samples": 0, "kept_replies": False}
    unasked = {name: value for name, value in unread.items() if name not in config.measures.model_fields_set}
    measures = config.measures.model_copy(update=unasked | {"depth": True})
    return config.model_copy(update={"measures": measures})


def edit_data(
    subjects: Sequence[ErasureSubject],
    kept: Sequence[Fact],
    anchors: Sequence[Fact],
    settings: EditSettings,
    origin: str,
) -> EditData:
    forget = [fact for subject in subjects for fact in subject.facts]
    return EditData(
        forget=wordings.trained(forget),
        retain=[*wordings.trained(kept), *(fact.example for fact in anchors if settings.holds_predictions)],
        names=[name for subject in subjects for name in subject.names],
        check_forget=wordings.checked(forget),
        check_retain=wordings.checked(kept),
        forget_set_ids=[subject.key for subject in subjects],
        origin=origin,
    )
