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
    reaudited: list[str] = []  # ids of earlier subjects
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
    detectors = block(client, forget_sets, progress)
    cases = [Case.of(detector, forget_sets[detector.id], annotated) for detector in detectors]
    given = as_facts([example for own in forget_sets.values() for example in own.retain], annotated)
    with _scratch(options.work) as scratch:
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
        active, audit = self.lineage.active, self.lineage.newest_audit(case.key)
        if case.key in active.erased and audit and audit.forget_set_versions.get(case.key) == case.version:
            self._end([case], "erased")
            return False
        self.client.add_note(case.key, "erasure_started")
        self.say(f"Checking what the model knows of {case.id}")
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
        earlier = []
        for key in sorted(set(lineage.active.erased) - {case.key for case in cases}):
            if key in detectors and (forget_set := stored_set(self.client, key)):
                earlier.append(Case.of(detectors[key], forget_set))
            else:
                label = detectors[key].id if key in detectors else key
                self.result.warnings.append(f"{label} was not audited again: its examples are purged or deleted.")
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
        old = [Trial(case, find(lineage.before(case.key))) for case in earlier]
        new = [Trial(case, active) for case in cases]
        inputs = [
            active.weights_sha256,
            [(case.key, case.version, repr(case.facts)) for case in keeper.cases],
            repr([retain, general, options.config, options.min_general, options.resources.save_dtype, ladder]),
            self.runtime.autocast,
        ]
        folder = self.scratch / f"run-{key_of(inputs)}"
        for stale in set(self.scratch.glob("run-*")) - {folder}:
            shutil.rmtree(stale)
        climb = Climb(
            active, new, old, retain, keeper.allowed(anchors()), wear, options, self.runtime, folder, self.say
        )
        checkpoint, self.result.attempts = climb.run(ladder)
        self.result.reaudited = [case.id for case in earlier] if checkpoint else []
        return checkpoint

    def _activate(self, checkpoint: Path) -> str | None:
        """Why it is not being served, if it is not."""
        client, expected = self.client, self.listing.active
        self.result.checkpoint = added = client.add_checkpoint(publish(checkpoint, self.store)).id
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
def _scratch(work: Path) -> Iterator[Path]:
    """Holds weights and scores, and never an example. Only a run that can be resumed leaves it behind."""
    (scratch := work / "unfinished").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another erasure is using {work}. Each builds on the last, so wait for it.") from None
    with lock:
        yield scratch
        shutil.rmtree(scratch)
