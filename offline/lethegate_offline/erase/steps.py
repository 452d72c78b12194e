"""The steps of an erasure that come between the block and the end, in the order in which `api.erase` takes them."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from lethegate.client import AdminClient, AdminError
from lethegate.formats.admin import Detector
from lethegate.formats.audit import AUDIT_FILE, Audit
from lethegate.formats.audit_reports import MAX_REPORT_CHARACTERS, NewReport
from lethegate.formats.checkpoints import CheckpointList
from lethegate.formats.erasure_jobs import JobProgress
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.history import Note
from lethegate_offline.audit.api import Fact, Graders, Runtime, save
from lethegate_offline.audit.notes import NO_OTHER_LEAD
from lethegate_offline.audit.report.files import REPORT_FILE
from lethegate_offline.audit.verdict import headline
from lethegate_offline.data.stores import publish
from lethegate_offline.erase.attempts import AttemptRunner, AuditTarget
from lethegate_offline.erase.checkpoint_finder import CheckpointFinder
from lethegate_offline.erase.cumulative_utility import CumulativeUtility
from lethegate_offline.erase.discovery import discover_facts
from lethegate_offline.erase.knowledge import UnauditableError, check_depth_reference, knows
from lethegate_offline.erase.lineage import Lineage
from lethegate_offline.erase.neighbours import discover_neighbours
from lethegate_offline.erase.rechecks import Rechecker
from lethegate_offline.erase.results import Discovered, Erasure, Report, SubjectOutcome, SubjectResult
from lethegate_offline.erase.retain import RetainBuilder, anchors, general_examples
from lethegate_offline.erase.settings import Options, default_attempts
from lethegate_offline.erase.subjects import ErasureSubject, people_of, stored_set
from lethegate_offline.models.compatibility import check_comparable
from lethegate_offline.models.source import Source
from lethegate_offline.training.processes import processes
from lethegate_offline.training.storage import key_of

_NOTES: dict[SubjectOutcome, Note] = {"nothing_to_erase": "nothing_to_erase", "stopped": "erasure_stopped"}
_GRADER_TRIAL = ("The sky is blue.", "The sky has a colour.")


class ErasureSteps:
    def __init__(
        self, client: AdminClient, options: Options, scratch: Path, graders: Graders | None, say: Callable[[str], None]
    ) -> None:
        self.client, self.options, self.scratch, self.say = client, options, scratch, say
        self.graders = graders or Graders()
        self.runtime = Runtime(scratch / "cache", str(processes().device), options.resources.autocast)
        self.lasting = replace(self.runtime, cache=options.work / "scores")
        self.models = CheckpointFinder(scratch / "downloads", options.base)
        self.listing = _settled(client)  # as the run began
        self.lineage, self.result = Lineage.of(self.listing), Erasure()
        if options.ancestor:
            check_comparable(self.models.find(self.lineage.active), Source.find(options.ancestor))
        self.follow: Callable[[JobProgress], None] = lambda _: None  # a worker's, for the console

    def discover(self, detector: Detector, forget_set: ForgetSet) -> Discovered | None:
        """Asks the weights from before this subject's first edit, so that every run finds the same."""
        if not (people := [names[0] for names in people_of(detector)]):
            return None
        self.say(f"Asking the model about {detector.key}")
        model, found = self.runtime.load(self.models.before(detector.key, self.lineage)), Discovered([], [])
        for name in people:
            found.facts.extend(facts := discover_facts(model, name))
            if facts or forget_set.forget:
                found.neighbours.extend(discover_neighbours(model, name, facts))
        return found

    def needs_edit(self, subject: ErasureSubject, gave_nothing: bool) -> bool:
        """If not, the subject's result is settled here. `gave_nothing` says that the model had no facts of its own."""
        standing = self.client.get_subject(subject.key).standing
        # An erasure that was judged by exact words alone is made again, if this one judges meaning.
        is_outdated = standing.audit and standing.caution and NO_OTHER_LEAD not in standing.audit.notes
        # So is one whose depth was not judged by an ancestor, if this one has one.
        is_unproven = self.options.ancestor and standing.audit and "uds_by_ancestor" not in standing.audit.estimates
        if standing.erased and not (is_unproven or (is_outdated and self.options.config.measures.meaning)):
            self.end([subject], "erased")
            return False
        self.client.add_note(subject.key, "erasure_started")
        self.say(f"Checking what the model knows of {subject.key}")
        self.follow(JobProgress(stage="knowledge"))
        try:
            # After an edit, only the weights from before it show what there was to know.
            before = self.models.before(subject.key, self.lineage)
            if (subject.facts or not gave_nothing) and knows(before, subject, self.options.config, self.runtime):
                check_depth_reference(before, subject, self.options.config, self.runtime, self.options.ancestor)
                return True
            self.end([subject], "nothing_to_erase")
        except UnauditableError as error:
            self.end([subject], "stopped", str(error))
        return False

    def prepare(
        self, subjects: Sequence[ErasureSubject], given: Sequence[Fact], found: Sequence[Fact], general: Sequence[Fact]
    ) -> AttemptRunner:
        """Finds the earlier subjects to audit again, and what the edit must keep. Raises `UnauditableError`."""
        options, lineage, find = self.options, self.lineage, self.models.find
        detectors = {detector.key: detector for detector in self.client.list_detectors().detectors}
        earlier, old = [], []
        for key in sorted(set(lineage.active.erased) - {subject.key for subject in subjects}):
            reason: str | None = "Its examples are purged or deleted."
            if key in detectors and (forget_set := stored_set(self.client, key)):
                earlier.append(ErasureSubject.of(detectors[key], forget_set))
                is_erased = self.client.get_subject(key).standing.erased
                target = AuditTarget(earlier[-1], self.models.before(key, lineage), is_erased)
                if not (reason := self._obstacle(target)):
                    old.append(target)
            if reason:
                self.result.warnings.append(f"{key} was not audited again. {reason}")
        withheld = [own for own in detectors.values() if own.mode == "block" or own.key in lineage.active.edited]
        builder = RetainBuilder([*subjects, *earlier], [name for detector in withheld for name in detector.names])
        if dropped := len(given) - len(builder.allowed(given)):
            self.result.warnings.append(f"Left out {dropped} of {len(given)} retain examples, which name a subject.")

        if options.config.measures.meaning:
            self.graders.states([_GRADER_TRIAL])  # a grader that cannot be had should not be found out after the edit
        self.say("Preparing the retain set")
        self.follow(JobProgress(stage="retain"))
        active = find(lineage.active)
        retain = builder.build(given, subjects, active, self.runtime, found)
        trained = {fact.text for fact in retain.trained}
        general = [fact for fact in builder.allowed(general or general_examples()) if fact.text not in trained]
        origin = find(lineage.origin)
        utility = CumulativeUtility(origin, general, options.min_general, self.runtime)
        depth, are_people = active.config.num_hidden_layers, all(subject.names for subject in subjects)
        tap_layer = self.listing.tap_layer
        attempts = options.attempts or default_attempts(depth, tap_layer, are_people, bool(options.ancestor))
        new = [AuditTarget(subject, self.models.before(subject.key, lineage)) for subject in subjects]
        inputs = [
            active.weights_sha256,
            [(target.subject.key, target.subject.names, repr(target.subject.facts)) for target in [*new, *old]],
            repr([retain, general, options.config, options.min_general, options.resources.save_dtype, attempts]),
            self.runtime.autocast,
            self.graders.names,
            *([Source.find(options.ancestor).weights_sha256] if options.ancestor else []),
        ]
        folder = self.scratch / f"run-{key_of(inputs)}"
        for stale in set(self.scratch.glob("run-*")) - {folder}:
            shutil.rmtree(stale)

        def note_failure() -> None:
            for subject in subjects:
                self.client.add_note(subject.key, "attempt_failed")

        held = builder.allowed(anchors())
        return AttemptRunner(
            active,
            origin,
            new,
            old,
            retain,
            held,
            utility,
            attempts,
            options,
            self.runtime,
            self.graders,
            Rechecker(options.config, self.lasting, self.graders, general),
            folder,
            self.say,
            note_failure,
            self.follow,
            builder.blocked_names,
            [name for own in withheld if own.key in lineage.active.edited for one in people_of(own) for name in one],
        )

    def keep_report(self, subject: ErasureSubject, audit: Audit) -> Report:
        """In the work folder, and on the server, whose console shows it under the subject's name."""
        folder = save(audit, self.options.work / "audits").resolve()
        text, page = ((folder / name).read_bytes() for name in (AUDIT_FILE, REPORT_FILE))
        if max(len(text), len(page)) <= MAX_REPORT_CHARACTERS:
            self.client.add_audit_report(subject.key, NewReport(audit=text.decode(), page=page.decode()))
        else:
            self.result.warnings.append(f"The report in {folder} is too large for the server to keep.")
        return Report(
            path=folder / REPORT_FILE,
            sha256=hashlib.sha256(text).hexdigest(),
            headline=headline(audit),
            faults=[check.finding for check in audit.checks if check.fault],
        )

    def activate(self, checkpoint: Path, store: str) -> str | None:
        """Why it is not being served, if it is not."""
        client, expected = self.client, self.listing.active
        stored = client.add_checkpoint(publish(checkpoint, store))
        self.result.checkpoint = added = stored.id
        if stored.parent != expected:
            return f"Checkpoint {added} was not made from the weights that the server has as {expected}."
        if (active := _settled(client).active) != expected:
            return f"The active checkpoint changed from {expected} to {active} meanwhile. Run this again to edit that."
        self.say(f"Activating {added}")
        try:
            swap = client.wait_for_swap(client.activate_checkpoint(added, expected_active=expected))
        except AdminError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return f"Checkpoint {added} passed its audits, and was not activated: {error}"
        return (
            None
            if swap.status == "done"
            else f"Checkpoint {added} passed its audits, and its swap failed: {swap.error}"
        )

    def end(self, subjects: Sequence[ErasureSubject], outcome: SubjectOutcome, reason: str | None = None) -> None:
        """The server has the last word on "erased": a subject's facts may have changed during the run."""
        for subject in subjects:
            result = SubjectResult(key=subject.key, outcome=outcome, reason=reason)
            if outcome == "erased" and not (standing := self.client.get_subject(subject.key).standing).erased:
                result = SubjectResult(key=subject.key, outcome="stopped", reason=standing.summary)
            if result.outcome in _NOTES:
                self.client.add_note(subject.key, _NOTES[result.outcome])
            reports = [
                attempt.reports[subject.key] for attempt in self.result.attempts if subject.key in attempt.reports
            ]
            result.report = reports[-1].path if reports else None
            self.result.subjects[subject.id] = result

    def _obstacle(self, earlier: AuditTarget) -> str | None:
        """Its set may have been replaced since its erasure, by one that no audit could pass."""
        try:
            is_known = knows(earlier.original, earlier.subject, self.options.config, self.lasting)
        except UnauditableError as error:
            return str(error)
        return None if is_known else "The model never knew its present examples."


def _settled(client: AdminClient) -> CheckpointList:
    """Waits out a swap, which may be a killed run's own."""
    if swap := client.list_checkpoints().swap:
        client.wait_for_swap(swap)
    return client.list_checkpoints()
