"""Blocks subjects, edits them out of the active checkpoint, audits the result and has the server swap it in."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout

from lethegate.client import AdminClient
from lethegate.formats.admin import Detector
from lethegate.formats.forget_set import ForgetSet
from lethegate_offline.audit.data import Fact
from lethegate_offline.audit.verdict import NO_DEPTH_REFERENCE
from lethegate_offline.data.stores import usable_store
from lethegate_offline.erase.results import Attempt, Discovered, Erasure, SubjectResult
from lethegate_offline.erase.settings import Options
from lethegate_offline.erase.subjects import ErasureSubject, as_facts, block, wait_for_heads

if TYPE_CHECKING:
    from lethegate_offline.audit.api import Graders
    from lethegate_offline.erase.steps import ErasureSteps

__all__ = ["Discovered", "Ending", "Erasure", "Options", "SubjectResult", "discover", "erase"]

Ending = SubjectResult  # its former name

_FORGETTING_FAULTS = {"still_known", "hidden", "recovered", "shallow", "leaks"}


class Edited(NamedTuple):
    subjects: list[ErasureSubject]
    checkpoint: Path  # it passed every audit, and is not in a store yet


def erase(
    client: AdminClient,
    forget_sets: Mapping[str, ForgetSet],
    options: Options | None = None,
    annotated: Sequence[Fact] = (),
    general: Sequence[Fact] = (),
    progress: Callable[[str], None] = lambda _: None,
    graders: "Graders | None" = None,
) -> Erasure:
    """Erases the sets, by id, in one edit. The same call after a kill, or after an error, resumes.

    `annotated` holds the examples that have paraphrases or entities, and `general` replaces the built-in text that
    cumulative utility is measured on. Raises `AdminError`, `ValueError` or `OSError`.
    """
    options = options or Options()
    forget_sets = block(client, forget_sets)
    store = usable_store(options.store, client.list_checkpoints().stores)
    check_ancestor(options)
    with open_steps(client, _fitted(client, forget_sets, progress), options, graders, progress, "unfinished") as steps:
        found = _discovered(steps, forget_sets) if options.discover else {}
        joined = {
            name: ForgetSet(forget=[fact.example for fact in own.facts]) for name, own in found.items() if own.facts
        }
        blocked = wait_for_heads(client, forget_sets | block(client, joined))
        if edited := edit_out(steps, blocked, found, annotated, general):
            refusal = steps.activate(edited.checkpoint, store)
            steps.end(edited.subjects, "stopped" if refusal else "erased", refusal)
        return steps.result


def check_ancestor(options: Options) -> None:
    """Before the wait for a fit. Whether it is of the served model's kind shows before any subject is examined."""
    if options.ancestor:
        from lethegate_offline.models.source import Source

        Source.find(options.ancestor)


def edit_out(
    steps: "ErasureSteps",
    blocked: Sequence[tuple[Detector, ForgetSet]],
    found: Mapping[str, Discovered],
    annotated: Sequence[Fact] = (),
    general: Sequence[Fact] = (),
) -> Edited | None:
    """Tries each setting until one passes every audit. The subjects that it does not give back are in `steps.result`.

    `found` has what the model gave for each subject that it was asked about, by id.
    """
    from lethegate_offline.erase.attempts import AttemptError
    from lethegate_offline.erase.knowledge import UnauditableError

    annotated = [*(fact for own in found.values() for fact in own.facts), *annotated]
    everyone = [ErasureSubject.of(detector, forget_set, annotated) for detector, forget_set in blocked]
    gave_nothing = {name for name, own in found.items() if not own.facts}
    if not (subjects := [subject for subject in everyone if steps.needs_edit(subject, subject.id in gave_nothing)]):
        return None
    steps.result.edited = [subject.key for subject in subjects]
    retain = as_facts([example for _, own in blocked for example in own.retain], annotated)
    try:
        neighbours = [fact for own in found.values() for fact in own.neighbours]
        runner = steps.prepare(subjects, retain, neighbours, general)
    except UnauditableError as error:
        steps.end(subjects, "stopped", str(error))
        return None

    to_edit = list(subjects)
    for number, settings in enumerate(runner.settings, 1):
        steps.say(f"Attempt {number} of {len(runner.settings)}: {settings.method}")
        attempt = Attempt(method=settings.method, layers=settings.layers, faults=[])
        try:
            checkpoint = runner.edit(number, to_edit, settings)
        except AttemptError as error:
            attempt.faults = [str(error)]
        else:
            for subject, audit in runner.audit(number):
                attempt.reports[subject.key] = steps.keep_report(subject, audit)
                attempt.faults += [f"{subject.key}, {one.name}: {one.finding}" for one in audit.checks if one.fault]
                if _FORGETTING_FAULTS & set(audit.faults) and subject not in to_edit:
                    to_edit.append(subject)  # an earlier subject who has come back is edited out again
        steps.result.attempts.append(attempt)
        if not attempt.faults:
            steps.result.reaudited = [target.subject.key for target in runner.earlier]
            return Edited(subjects, checkpoint)
        for fault in attempt.faults:
            steps.say(fault)
        if any(NO_DEPTH_REFERENCE in fault for fault in attempt.faults):  # which no other setting would change
            steps.end(subjects, "stopped", f"An earlier subject needs a whole audit again. {NO_DEPTH_REFERENCE}")
            return None
    steps.end(subjects, "stopped", "No setting passed its audits.")
    return None


def discover(
    client: AdminClient,
    forget_sets: Mapping[str, ForgetSet],
    options: Options | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> dict[str, Discovered]:
    """Blocks the subjects, and gives what `erase` would add to each set that lists a name. It stores none of that."""
    forget_sets = block(client, forget_sets)
    keys = _fitted(client, forget_sets, progress)
    with open_steps(client, keys, options or Options(), None, progress, "review") as steps:
        return _discovered(steps, forget_sets)


def _discovered(steps: "ErasureSteps", forget_sets: Mapping[str, ForgetSet]) -> dict[str, Discovered]:
    found = {name: steps.discover(steps.client.get_detector(name), own) for name, own in forget_sets.items()}
    return {name: own for name, own in found.items() if own is not None}


def _fitted(client: AdminClient, forget_sets: Mapping[str, ForgetSet], progress: Callable[[str], None]) -> list[str]:
    """Gives their keys."""
    progress("Listed names are blocked. Waiting for the fit")
    return [detector.key for detector, _ in wait_for_heads(client, forget_sets)]


@contextmanager
def open_steps(
    client: AdminClient,
    keys: Sequence[str],
    options: Options,
    graders: "Graders | None",
    progress: Callable[[str], None],
    purpose: str,
) -> Iterator["ErasureSteps"]:
    """The scratch folder holds weights and scores, and never an example. Only a run that can resume leaves it."""
    options.work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(options.work / "lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another erasure is using {options.work}. Each builds on the last, so wait for it.") from None
    with lock:
        # Only now, since PyTorch can take a minute to load on a busy machine.
        from lethegate_offline.erase.steps import ErasureSteps
        from lethegate_offline.training.storage import key_of

        (scratch := options.work / f"{purpose}-{key_of(sorted(keys))}").mkdir(exist_ok=True)
        yield ErasureSteps(client, options, scratch, graders, progress)
        shutil.rmtree(scratch)
