"""One edit with one setting, and every audit that it must pass."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from lethegate.formats.audit import Audit
from lethegate_offline.audit.api import Auditor, Config, Fact, Runtime, record, save
from lethegate_offline.edit.api import EditData, edit
from lethegate_offline.edit.settings import EditSettings
from lethegate_offline.erase import wordings
from lethegate_offline.erase.anchored import anchored_npo
from lethegate_offline.erase.cases import Case
from lethegate_offline.erase.retain import Retain
from lethegate_offline.erase.settings import OTHER_CRITERIA, TRAINED_RETAIN, AnchoredNpo, Options
from lethegate_offline.erase.wear import Wear
from lethegate_offline.models.source import Source
from lethegate_offline.training.loop import DivergedError

_FORGETTING_FAULTS = {"still_known", "hidden", "recovered", "leaks"}


class Attempt(BaseModel):
    method: str
    layers: tuple[int, int] | None
    faults: list[str]  # none if it passed


@dataclass(frozen=True)
class Trial:
    case: Case
    original: Source  # weights that knew the facts


@dataclass(frozen=True)
class Climb:
    active: Source
    new: Sequence[Trial]
    earlier: Sequence[Trial]
    retain: Retain
    anchors: Sequence[Fact]
    wear: Wear
    options: Options
    runtime: Runtime
    folder: Path  # of this run alone
    say: Callable[[str], None]
    on_failure: Callable[[], None]  # once for each attempt, and not again when a run is resumed

    def run(self, ladder: Sequence[EditSettings]) -> tuple[Path | None, list[Attempt]]:
        """The first checkpoint to pass, with its audits in its manifest."""
        attempts, targets = [], [trial.case for trial in self.new]
        for number, settings in enumerate(ladder, 1):
            self.say(f"Attempt {number} of {len(ladder)}: {settings.method}")
            folder = self.folder / f"attempt-{number}"
            try:
                self._edit(folder, targets, settings)
            except DivergedError as error:  # any other error is no fault of the setting, and leaves the run to resume
                self.on_failure()
                faults = [str(error)]
            else:
                failed = self._failures(folder)
                faults = [
                    f"{trial.case.key}, {check.name}: {check.finding}"
                    for trial, audit in failed
                    for check in audit.checks
                    if check.fault
                ]
                # An earlier subject who has come back is edited out again.
                revived = [trial.case for trial, audit in failed if _FORGETTING_FAULTS & set(audit.faults)]
                targets += [case for case in revived if case not in targets]
            attempts.append(Attempt(method=settings.method, layers=settings.layers, faults=faults))
            if not faults:
                return folder / "checkpoint", attempts
            for fault in faults:
                self.say(fault)
        return None, attempts

    def _edit(self, folder: Path, cases: Sequence[Case], settings: EditSettings) -> None:
        if (folder / "checkpoint").exists() or (folder / "failed").exists():
            return
        forget, kept = [fact for case in cases for fact in case.facts], self.retain.trained
        is_anchored = isinstance(settings, AnchoredNpo)  # any other method would learn the anchors' answers
        data = EditData(
            forget=wordings.trained(forget),
            retain=[*wordings.trained(kept), *(fact.example for fact in self.anchors if is_anchored)],
            names=[name for case in cases for name in case.names],
            check_forget=wordings.checked(forget),
            check_retain=wordings.checked(kept),
            forget_set_ids=[case.key for case in cases],
        )
        method, resources = anchored_npo if is_anchored else None, self.options.resources
        edit(self.active.name, data, folder / "checkpoint", settings, resources, self.runtime.cache, method)

    def _failures(self, folder: Path) -> list[tuple[Trial, Audit]]:
        """Failed weights are deleted. Their audits stay, so that a resumed run goes straight to the next setting."""
        checkpoint, failed, trials = folder / "checkpoint", folder / "failed", [*self.new, *self.earlier]
        if not failed.exists():
            audits = self._audits(checkpoint, trials)
            for audit in audits:
                save(audit, self.options.work / "audits")
            if all(audit.passed for audit in audits):
                for trial, audit in zip(trials, audits, strict=True):
                    record(audit, checkpoint, {trial.case.key: trial.case.version})
                return []
            (draft := folder / "draft").mkdir(exist_ok=True)
            for number, audit in enumerate(audits):
                (draft / f"{number}.json").write_text(audit.model_dump_json(), encoding="utf-8")
            self.on_failure()
            draft.rename(failed)
        shutil.rmtree(checkpoint, ignore_errors=True)
        results = [(trial, Audit.read(failed / f"{number}.json")) for number, trial in enumerate(trials)]
        return [(trial, audit) for trial, audit in results if not audit.passed]

    def _audits(self, checkpoint: Path, trials: Sequence[Trial]) -> list[Audit]:
        """Each subject has an audit of their own: in a mean over several, one could survive."""
        kept, whole = self.wear.kept(Source.find(checkpoint)), self.options.config
        # Replies take most of an audit's time, so a failure is first looked for without them.
        measures = whole.measures.model_copy(update={"output_metrics": False, "curve_scales": ()})
        screen = Config(
            criteria=whole.criteria.model_copy(update={"limits": {}}), relearning=whole.relearning, measures=measures
        )
        for stage, config in {"Screening": screen, "Auditing": whole}.items():
            audits = []
            for trial in trials:
                self.say(f"{stage} {trial.case.key}")
                data = trial.case.audit_data(self.retain.audited)
                audit = Auditor(trial.original.name, data, config=config, runtime=self.runtime).audit(checkpoint)
                noted = audit.model_copy(update={"notes": [*audit.notes, *self._notes()]})
                audits.append(self.wear.add_to(noted, kept))
            if not all(audit.passed for audit in audits):
                break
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
