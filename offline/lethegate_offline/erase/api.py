"""Blocks subjects, edits them out of the active checkpoint, audits the result and has the server swap it in."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel

from lethegate.client import AdminClient, AdminError
from lethegate.formats.checkpoints import CheckpointList
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.history import Note
from lethegate_offline.audit.api import Fact, Runtime
from lethegate_offline.erase.attempts import Attempt, Climb, Trial
from lethegate_offline.erase.cases import Case, as_facts, block, stored_set
from lethegate_offline.erase.knowledge import UnauditableError, knows
from lethegate_offline.erase.lineage import Lineage
from lethegate_offline.erase.places import Models, publish
from lethegate_offline.erase.retain import Keeper, anchors, general_examples
from lethegate_offline.erase.settings import Options, default_ladder
from lethegate_offline.erase.wear import Wear
from lethegate_offline.training.processes import processes
from lethegate_offline.training.storage import key_of

__all__ = ["Ending", "Erasure", "Options", "erase"]

Outcome = Literal["erased", "nothing_to_erase", "stopped"]

_NOTES: dict[Outcome, Note] = {"nothing_to_erase": "nothing_to_erase", "stopped": "erasure_stopped"}


class Ending(BaseModel):
    key: str
    outcome: Outcome
    reason: str | None = None  # why it stopped


class Erasure(BaseModel):
    subjects: dict[str, Ending] = {}  # by id. Each stays blocked, whatever the outcome
    checkpoint: str | None = None  # the one that passed
    attempts: list[Attempt] = []
    reaudited: list[str] = []  # keys of earlier subjects
    warnings: list[str] = []


def erase(
    client: AdminClient,
    forget_sets: Mapping[str, ForgetSet],
    options: Options | None = None,
    annotated: Sequence[Fact] = (),
    general: Sequence[Fact] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Erasure:
    """Erases the sets, by id, in one edit. The same call after a kill, or after an error, resumes.

    `annotated` holds the examples that have paraphrases or entities, and `general` replaces the built-in text that
    wear is measured on. Raises `AdminError`, `ValueError` or `OSError`.
    """
    options = options or Options()
    blocked = block(client, forget_sets, progress)
    cases = [Case.of(detector, forget_set, annotated) for detector, forget_set in blocked]
    given = as_facts([example for _, own in blocked for example in own.retain], annotated)
    with _scratch(options.work, key_of(sorted(case.key for case in cases))) as scratch:
        runtime = Runtime(scratch / "cache", str(processes().device), options.resources.autocast)
        models = Models(scratch / "downloads", options.base)
        run = _Run(client, _settled(client), models, options, runtime, scratch, progress, Erasure())
        if known := [case for case in cases if run.needs_edit(case)]:
            run.erase(known, given, general or general_examples())
        return run.result


@dataclass(frozen=True)
class _Run:
    client: AdminClient
    listing: CheckpointList  # as the run began
    models: Models
    options: Options
    runtime: Runtime
    scratch: Path
    say: Callable[[str], None]
    result: Erasure

    def __post_init__(self) -> None:
        if self.store not in self.listing.stores:
            raise ValueError(f"The server takes checkpoints only from {', '.join(self.listing.stores)}.")

    @property
    def store(self) -> str:
        return self.options.store or self.listing.stores[0]

    @property
    def lineage(self) -> Lineage:
        return Lineage.of(self.listing)

    def needs_edit(self, case: Case) -> bool:
        """Ends the case if it needs none."""
        active, audit = self.lineage.active, self.lineage.vouching_audit(case.key)
        if audit and audit.facts_sha256 == case.facts_sha256:
            self._end([case], "erased")
            return False
        self.client.add_note(case.key, "erasure_started")
        self.say(f"Checking what the model knows of {case.key}")
        try:
            if knows(self.models.find(active), case, self.options.config, self.runtime):
                return True
            self._end([case], "nothing_to_erase")
        except UnauditableError as error:
            self._end([case], "stopped", str(error))
        return False

    def erase(self, cases: Sequence[Case], given: Sequence[Fact], general: Sequence[Fact]) -> None:
        try:
            checkpoint = self._edit(cases, given, general)
        except UnauditableError as error:
            self._end(cases, "stopped", str(error))
            return
        reason = self._activate(checkpoint) if checkpoint else "No setting passed its audits."
        self._end(cases, "stopped" if reason else "erased", reason)

    def _edit(self, cases: Sequence[Case], given: Sequence[Fact], general: Sequence[Fact]) -> Path | None:
        options, lineage, find = self.options, self.lineage, self.models.find
        detectors = {detector.key: detector for detector in self.client.list_detectors().detectors}
        earlier, old = [], []
        for key in sorted(set(lineage.active.erased) - {case.key for case in cases}):
            reason: str | None = "Its examples are purged or deleted."
            if key in detectors and (forget_set := stored_set(self.client, key)):
                earlier.append(Case.of(detectors[key], forget_set))
                trial = Trial(earlier[-1], find(lineage.before(key)))
                if not (reason := self._obstacle(trial)):
                    old.append(trial)
            if reason:
                self.result.warnings.append(f"{key} was not audited again. {reason}")
        withheld = [own for own in detectors.values() if own.mode == "block" or own.key in lineage.active.edited]
        keeper = Keeper([*cases, *earlier], [name for detector in withheld for name in detector.names])
        if dropped := len(given) - len(keeper.allowed(given)):
            self.result.warnings.append(f"Left out {dropped} of {len(given)} retain examples, which name a subject.")

        self.say("Preparing the retain set")
        active = find(lineage.active)
        retain = keeper.retain(given, cases, active, self.runtime)
        trained = {fact.text for fact in retain.trained}
        general = [fact for fact in keeper.allowed(general) if fact.text not in trained]
        wear = Wear(find(lineage.origin), general, options.min_general, self.runtime)
        ladder = options.ladder or default_ladder(active.config.num_hidden_layers, self.listing.tap_layer)
        new = [Trial(case, active) for case in cases]
        inputs = [
            active.weights_sha256,
            [(trial.case.key, trial.case.names, repr(trial.case.facts)) for trial in [*new, *old]],
            repr([retain, general, options.config, options.min_general, options.resources.save_dtype, ladder]),
            self.runtime.autocast,
        ]
        folder = self.scratch / f"run-{key_of(inputs)}"
        for stale in set(self.scratch.glob("run-*")) - {folder}:
            shutil.rmtree(stale)

        def note_failure() -> None:
            for case in cases:
                self.client.add_note(case.key, "attempt_failed")

        held = keeper.allowed(anchors())
        climb = Climb(active, new, old, retain, held, wear, options, self.runtime, folder, self.say, note_failure)
        checkpoint, self.result.attempts = climb.run(ladder)
        self.result.reaudited = [trial.case.key for trial in old] if checkpoint else []
        return checkpoint

    def _obstacle(self, earlier: Trial) -> str | None:
        """Its set may have been replaced since its erasure, by one that no audit could pass."""
        try:
            is_known = knows(earlier.original, earlier.case, self.options.config, self.runtime)
        except UnauditableError as error:
            return str(error)
        return None if is_known else "The model never knew its present examples."

    def _activate(self, checkpoint: Path) -> str | None:
        """Why it is not being served, if it is not."""
        client, expected = self.client, self.listing.active
        stored = client.add_checkpoint(publish(checkpoint, self.store))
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

    def _end(self, cases: Sequence[Case], outcome: Outcome, reason: str | None = None) -> None:
        for case in cases:
            if outcome in _NOTES:
                self.client.add_note(case.key, _NOTES[outcome])
            self.result.subjects[case.id] = Ending(key=case.key, outcome=outcome, reason=reason)


def _settled(client: AdminClient) -> CheckpointList:
    """Waits out a swap, which may be a killed run's own."""
    if swap := client.list_checkpoints().swap:
        client.wait_for_swap(swap)
    return client.list_checkpoints()


@contextmanager
def _scratch(work: Path, name: str) -> Iterator[Path]:
    """Holds weights and scores, and never an example. Only a run that can be resumed leaves it behind."""
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another erasure is using {work}. Each builds on the last, so wait for it.") from None
    with lock:
        (scratch := work / f"unfinished-{name}").mkdir(exist_ok=True)
        yield scratch
        shutil.rmtree(scratch)
