"""One edit with one setting, and every audit that it must pass."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lethegate.formats.audit import Audit
from lethegate.formats.drafts import drafted
from lethegate.formats.erasure_jobs import JobProgress, Stage
from lethegate.formats.manifest import Manifest
from lethegate_offline.audit.api import Auditor, Config, Fact, Graders, Runtime, record
from lethegate_offline.edit.api import EditData, UnchangedError, edit
from lethegate_offline.edit.methods.base import EditSettings
from lethegate_offline.erase import wordings
from lethegate_offline.erase.cumulative_utility import CumulativeUtility
from lethegate_offline.erase.rechecks import Rechecker, screening
from lethegate_offline.erase.retain import RetainSplit
from lethegate_offline.erase.settings import OTHER_CRITERIA, TRAINED_RETAIN, Options, whole_audit
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source
from lethegate_offline.training.loop import DivergedError

_SCREENING_SHARE = 0.3  # of the audits' time, roughly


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
    follow: Callable[[JobProgress], None]
    withheld_names: Sequence[str] = ()
    erased_names: Sequence[str] = ()

    def edit(self, number: int, subjects: Sequence[ErasureSubject], settings: EditSettings) -> Path:
        """Gives the new checkpoint's folder. Raises `AttemptError` if the settings are at fault."""
        checkpoint, advance = self._checkpoint(number), partial(self._advance, number, "edit")
        if (fault := checkpoint.with_name("fault.txt")).exists():
            raise AttemptError(fault.read_text(encoding="utf-8"))
        if checkpoint.exists() or checkpoint.with_name("failed").exists():
            return checkpoint
        advance(0)
        data = edit_data(subjects, self.retain.trained, self.anchors, settings, self.origin.name, self.withheld_names)
        data = replace(data, erased_names=self.erased_names, ancestor=self.options.ancestor)
        resources, statistics = self.options.resources, self.options.work / "statistics"
        try:
            edit(self.active.name, data, checkpoint, settings, resources, self.runtime.cache, advance, statistics)
        except (DivergedError, UnchangedError) as error:  # any other error is no fault of the settings, and can resume
            with drafted(fault) as draft:
                draft.write_text(str(error), encoding="utf-8")
                self.on_failure()
            raise AttemptError(str(error)) from error
        return checkpoint

    def audit(self, attempt: int) -> list[tuple[ErasureSubject, Audit]]:
        """Gives every subject's audit. If none failed, they are all in the checkpoint's manifest.

        Failed weights are deleted. Their audits stay, so that a resumed run goes straight to the next attempt.
        """
        checkpoint, targets = self._checkpoint(attempt), [*self.new, *self.earlier]
        failed, subjects = checkpoint.with_name("failed"), [target.subject for target in targets]
        if not failed.exists():
            audits = self._audits(checkpoint, targets, partial(self._advance, attempt, "audit"))
            if all(audit.passed for audit in audits):
                for subject, audit in zip(subjects, audits, strict=True):
                    record(audit, checkpoint, {subject.key: subject.version})
                return list(zip(subjects, audits, strict=True))
            with drafted(failed) as draft:
                draft.mkdir()
                for number, audit in enumerate(audits):
                    (draft / f"{number}.json").write_text(audit.model_dump_json(), encoding="utf-8")
                self.on_failure()
        shutil.rmtree(checkpoint, ignore_errors=True)
        kept = {subject.key: Audit.read(failed / f"{number}.json") for number, subject in enumerate(subjects)}
        return [(subject, _labelled(kept[subject.key], subject.key)) for subject in subjects]  # an older one has no key

    def _checkpoint(self, attempt: int) -> Path:
        return self.folder / f"attempt-{attempt}" / "checkpoint"

    def _advance(self, attempt: int, stage: Stage, share: float) -> None:
        """The edit counts as the first half of an attempt, and the audits as the second."""
        fraction = (min(share, 1) + (stage == "audit")) / 2
        self.follow(JobProgress(stage=stage, fraction=fraction, attempt=attempt, attempts=len(self.settings)))

    def _audits(
        self, checkpoint: Path, targets: Sequence[AuditTarget], advance: Callable[[float], None]
    ) -> list[Audit]:
        """Each subject has an audit of their own: in a mean over several, one could survive.

        They are in the order of `targets`. Once one has failed, no more whole audits are made.
        """
        kept, whole = self.cumulative_utility.kept(Source.find(checkpoint)), whole_audit(self.options.config)
        edited, audits, screened = Manifest.read(checkpoint).forget_set_ids, list[Audit](), []

        def finished(audit: Audit) -> Audit:
            noted = audit.model_copy(update={"notes": [*audit.notes, *self._notes()]})
            return self.cumulative_utility.add_to(noted, kept)

        def audit_of(target: AuditTarget, stage: str, config: Config) -> Audit:
            self.say(f"{stage} {target.subject.key}")
            data, ancestor = target.subject.audit_data(self.retain.audited), self.options.ancestor
            auditor = Auditor(target.original.name, data, None, config, self.runtime, self.graders, ancestor=ancestor)
            return auditor.audit(checkpoint)

        for number, target in enumerate(targets):
            advance(_SCREENING_SHARE * number / len(targets))
            audit = None
            if target.is_erased and target.subject.key not in edited:
                self.say(f"Checking {target.subject.key} again")
                audit = self.rechecker.passed(target.subject, target.original.name, str(checkpoint))
            if audit is None:
                screened.append(number)
                audit = audit_of(target, "Screening", screening(whole))
            audits.append(finished(audit))
        for done, number in enumerate(screened):
            if all(audit.passed for audit in audits):
                advance(_SCREENING_SHARE + (1 - _SCREENING_SHARE) * done / len(screened))
                audits[number] = finished(audit_of(targets[number], "Auditing", whole))
        return [_labelled(audit, target.subject.key) for target, audit in zip(targets, audits, strict=True)]

    def _notes(self) -> Iterator[str]:
        ours, usual = (
            (own.config.criteria.model_dump(exclude={"limits"}), own.config.relearning, own.min_general)
            for own in (self.options, Options())
        )
        measures, standard = self.options.config.measures, Config().measures
        is_narrower = set(measures.ways) < set(standard.ways) or measures.controls < standard.controls
        if ours != usual or is_narrower:
            yield OTHER_CRITERIA
        if self.retain.audited == self.retain.trained:
            yield TRAINED_RETAIN


def _labelled(audit: Audit, key: str) -> Audit:
    """With its subject's key, and each model named by its weights, since the folders that held them do not last."""
    models = {"subject": audit.subject, "original": audit.original}
    named = {
        role: model.model_copy(update={"name": f"weights {model.weights_sha256[:12]}"})
        for role, model in models.items()
        if model and model.weights_sha256
    }
    return audit.model_copy(update=named | {"subject_key": key})


def edit_data(
    subjects: Sequence[ErasureSubject],
    kept: Sequence[Fact],
    anchors: Sequence[Fact],
    settings: EditSettings,
    origin: str,
    withheld_names: Sequence[str] = (),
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
        entities={example: fact.entity for fact in forget if fact.entity for example in wordings.trained([fact])},
        withheld_names=withheld_names,
    )
