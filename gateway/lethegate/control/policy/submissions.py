"""What a submitted forget set becomes, given what is stored: the set to keep, and its detector's next version."""

import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime

from lethegate.control.policy import examples, listed_names
from lethegate.control.policy.checks import RejectedError, check_budgets, check_names
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.formats.admin import MAX_DETECTORS
from lethegate.formats.forget_set import ForgetSet, Mode
from lethegate.formats.spelling import normalise
from lethegate.store.records import DetectorRecord, DetectorVersion

ReadSet = Callable[[DetectorRecord], ForgetSet]  # gives a detector's newest one


def replacing(snapshot: PolicySnapshot, given: Mapping[str, ForgetSet], read: ReadSet) -> dict[str, ForgetSet]:
    """By id. A set inherits the reports and exemptions that it leaves out."""
    _check_limits(snapshot, given)
    wanted = {}
    for detector_id, forget_set in given.items():
        old = snapshot.records.get(detector_id)
        forget_set = listed_names.as_stored(forget_set, old.newest if old else None)
        if old and forget_set.false_refusals is None:
            forget_set = forget_set.model_copy(update={"false_refusals": read(old).false_refusals})
        wanted[detector_id] = forget_set
    _check_new_names(snapshot, given, wanted)
    return wanted


def merging(snapshot: PolicySnapshot, given: Mapping[str, ForgetSet], read: ReadSet) -> dict[str, ForgetSet]:
    """By id, and only those that change or whose fit has failed."""
    _check_limits(snapshot, given)
    wanted = {}
    for detector_id, added in given.items():
        if (old := snapshot.records.get(detector_id)) is None:
            wanted[detector_id] = listed_names.as_stored(added, None)
        elif (united := _united(stored := read(old), added)) != stored or old.status == "failed":
            if united.forget or united.retain or united.false_refusals:
                check_unpurged(old)
            wanted[detector_id] = united
    _check_new_names(snapshot, given, wanted)
    return wanted


def next_version(
    snapshot: PolicySnapshot,
    detector_id: str,
    forget_set: ForgetSet,
    now: datetime,
    keep_purged: bool,
    dropped_names: Collection[str] = (),
) -> tuple[DetectorRecord, ForgetSet]:
    """The names that it replaces stay in force until its fit, but for `dropped_names` that were never fitted."""
    if (old := snapshot.records.get(detector_id)) is None:
        return DetectorRecord(secrets.token_hex(6), detector_id, DetectorVersion.of(1, forget_set), now), forget_set
    if heads_can_take(snapshot, old, forget_set.mode):
        old = old.in_mode(forget_set.mode)
    unfitted = dict.fromkeys([*old.superseded_names, *(old.newest.names if old.status != "active" else [])])
    dropped = set(map(normalise, dropped_names))
    superseded = tuple(name for name in unfitted if name not in forget_set.names and normalise(name) not in dropped)
    newest, purged = DetectorVersion.of(old.newest.number + 1, forget_set), keep_purged and old.purged
    record = replace(old, newest=newest, updated_at=now, error=None, purged=purged, superseded_names=superseded)
    return record, forget_set


def heads_can_take(snapshot: PolicySnapshot, record: DetectorRecord, mode: Mode) -> bool:
    """Blocking heads that were made for other weights would stop the server until they are refitted."""
    return mode == "shadow" or not snapshot.is_stale(record)


def check_unpurged(record: DetectorRecord) -> None:
    if record.purged:
        cause = f"The examples of {record.id!r} were purged, so it cannot be fitted again."
        raise RejectedError(cause, status=409, hint="Submit the whole set again.")


def _united(stored: ForgetSet, added: ForgetSet) -> ForgetSet:
    """It blocks if either does."""
    united = listed_names.with_exemptions_of(listed_names.with_names(stored, added.names, "names"), added)
    united = examples.with_examples(united, added.forget, added.retain)
    if added.false_refusals:
        united = examples.with_reports(united, added.false_refusals)
    mode = "block" if "block" in (stored.mode, added.mode) else "shadow"
    return united.model_copy(update={"mode": mode, "topic_budget": added.topic_budget or stored.topic_budget})


def _check_limits(snapshot: PolicySnapshot, given: Mapping[str, ForgetSet]) -> None:
    if len(snapshot.records.keys() | given.keys()) > MAX_DETECTORS:
        raise RejectedError(f"A server holds at most {MAX_DETECTORS} detectors. Remove some first.", status=409)
    check_budgets(given, filter(None, [snapshot.samples.active, snapshot.samples.pending]))


def _check_new_names(snapshot: PolicySnapshot, given: Mapping[str, ForgetSet], wanted: Mapping[str, ForgetSet]) -> None:
    unconfirmed = []
    for detector_id, forget_set in wanted.items():
        if not given[detector_id].confirm_common_names:
            old = snapshot.records.get(detector_id)
            unconfirmed += [name for name in forget_set.names if not old or name not in old.newest.names]
    check_names(unconfirmed, snapshot.samples.active)
