"""Gathers the facts of each case, and changes many cases at once."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime

from lethegate.control.cases.assessment import CaseFacts, assess
from lethegate.control.cases.queue import page_of
from lethegate.control.fitting.jobs import FitJobs
from lethegate.control.fleet.membership import Fleet
from lethegate.control.policy import report
from lethegate.control.policy.checks import RejectedError
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.control.policy.subjects import Subjects
from lethegate.formats.cases import BulkAction, BulkChange, BulkResult, Case, CasePage, CaseSearch, SwapPreview
from lethegate.formats.history import Subject
from lethegate.formats.imports import CaseImport, ImportResult
from lethegate.store.history import Closing
from lethegate.store.records import DetectorRecord


class CaseService:
    def __init__(self, registry: Registry, fleet: Fleet, subjects: Subjects, fit_jobs: FitJobs) -> None:
        self._registry, self._fleet, self._database = registry, fleet, registry.database
        self._subjects, self._fit_jobs = subjects, fit_jobs
        self._warnings: dict[str, tuple[DetectorRecord, object, list[str]]] = {}
        self._last_queued: tuple[PolicySnapshot, object, list[Subject]] | None = None

    async def get(self, name: str) -> Case:
        subject = await self._subjects.get(name)
        return (await asyncio.to_thread(self._assessed, [subject], self._registry.snapshot))[0]

    async def all(self) -> list[Case]:
        """Those with a detector, then deleted ones that a checkpoint has edited."""
        snapshot = self._registry.snapshot
        return await asyncio.to_thread(lambda: self._assessed(self._subjects.read_all(snapshot), snapshot))

    async def page(self, query: CaseSearch, may_see_names: bool) -> CasePage:
        snapshot = self._registry.snapshot

        def read() -> CasePage:
            cases = self._assessed(self._queued(snapshot), snapshot)
            return page_of(cases, query, snapshot.policy.version, may_see_names)

        return await asyncio.to_thread(read)

    async def preview_swap(self, checkpoint_id: str) -> SwapPreview:
        snapshot = self._registry.snapshot

        def read() -> SwapPreview:
            active = self._database.swaps.rollback_path()[-1]
            erased = {one.key for one in self._subjects.read_all(snapshot, active) if one.standing.erased}
            with self._database.standings() as standings:  # an edit goes even where no audit vouches for it now
                known = standings.checkpoints
                erased |= set(known[active].erased) - set(known[checkpoint_id].erased)
            after = self._subjects.read_all(snapshot, checkpoint_id)
            undone = self._assessed([one for one in after if one.key in erased and not one.standing.erased], snapshot)
            undone.sort(key=lambda case: not case.exposed)
            return SwapPreview(checkpoint=checkpoint_id, active=active, no_longer_erased=undone)

        return await asyncio.to_thread(read)

    async def add(self, added: CaseImport, actor: str) -> ImportResult:
        await self._registry.catch_up()
        known = len(self._registry.records.keys() & added.cases.keys())
        due_dates = {case_id: case.due for case_id, case in added.cases.items() if case.due}
        await self._registry.merge(added.forget_sets, actor, due_dates)
        self._subjects.open_due_dates.changed.set()
        await self._fleet.settle()
        return ImportResult(created=len(added.cases) - known, added_to=known)

    async def change(self, change: BulkChange, actor: str) -> BulkResult:
        await self._registry.catch_up()
        records, missing = find_records(self._registry.snapshot, change.subjects)
        if missing:
            await asyncio.to_thread(self._check_missing, missing, change.action)
        ids, changed = [record.id for record in records], len(records)
        if change.action == "delete":
            dismissed = await asyncio.to_thread(self._still_queued, missing)
            await self._registry.delete_many(ids, actor)
            if dismissed:
                await asyncio.to_thread(self._database.history.dismiss, dismissed, actor)
            changed += len(dismissed)
        else:
            changed = sum(record.newest.mode != change.action for record in records)
            await self._registry.set_modes(ids, change.action, actor)
        await self._fleet.settle()
        return BulkResult(changed=changed, unchanged=len(records) + len(missing) - changed)

    def _still_queued(self, deleted: list[str]) -> list[str]:
        queued = {subject.key for subject in self._queued(self._registry.snapshot)} if deleted else set()
        return [key for key in deleted if key in queued]

    def _check_missing(self, missing: list[str], action: BulkAction) -> None:
        """One that is deleted already may be deleted again, since the queue still lists some of those."""
        if unknown := next((name for name in missing if not self._database.history.knows(name)), None):
            raise RejectedError(f"No case has the id {unknown!r}, so nothing was changed.", "subjects", 404)
        if action != "delete":
            raise RejectedError(
                f"The case {missing[0]} was deleted, so nothing was changed. Add that subject again.", "subjects", 409
            )

    def _queued(self, snapshot: PolicySnapshot) -> list[Subject]:
        """Each erasure takes queries to confirm. Whatever changes a standing or a due date leaves an event."""
        moment, known = (self._database.history.newest_number(), datetime.now(UTC).date()), self._last_queued
        if not (known and known[0] is snapshot and known[1] == moment):
            known = self._last_queued = snapshot, moment, self._open(self._subjects.read_all(snapshot))
        return known[2]

    def _open(self, subjects: list[Subject]) -> list[Subject]:
        """Deleting a subject closes its case, unless that left it to an erasure, which a swap can undo.

        Deleting it again dismisses it, until a swap does undo an erasure of it.
        """
        deleted = {subject.key for subject in subjects if subject.id is None}
        closings = self._database.history.closings(deleted) if deleted else {}

        def is_open(subject: Subject) -> bool:
            closing = closings.get(subject.key, Closing())
            return not closing.is_dismissal if subject.standing.erased else closing.erased_since

        return [subject for subject in subjects if subject.id is not None or is_open(subject)]

    def _assessed(self, subjects: list[Subject], snapshot: PolicySnapshot) -> list[Case]:
        requests, cases = self._database.decisions.counts(), []
        jobs = self._database.erasure_jobs.latest()
        records = {record.key: record for record in snapshot.records.values()}
        self._warnings = {key: known for key, known in list(self._warnings.items()) if key in records}
        older_policies, undone = self._fleet.older_policies, self._being_undone(subjects)
        for subject in subjects:
            record = records.get(subject.key)
            facts = CaseFacts(
                subject,
                record,
                requests[subject.key],
                progress=self._fit_jobs.progress(record) if record else None,
                warnings=self._warnings_of(record, snapshot) if record else [],
                job=jobs.get(subject.key),
                older_policies=older_policies,
                is_being_undone=subject.key in undone,
            )
            cases.append(assess(facts))
        return cases

    def _being_undone(self, subjects: list[Subject]) -> set[str]:
        """A swap's weights are served on some replicas before they become the active checkpoint."""
        erased = [subject.key for subject in subjects if subject.standing.erased]
        if not (erased and (target := self._fleet.state.swapped_to)):
            return set()
        with self._database.standings(target) as standings:
            return {key for key in erased if not standings.vouching_audit(key, standings.active)}

    def _warnings_of(self, record: DetectorRecord, snapshot: PolicySnapshot) -> list[str]:
        """They take tensor arithmetic, which is too slow to repeat for every case on each poll."""
        rules, known = snapshot.policy.rules.get(record.key), self._warnings.get(record.key)
        if not (known and known[0] is record and known[1] is rules):
            known = self._warnings[record.key] = record, rules, report.describe(record, snapshot.policy, None).warnings
        return known[2]


def find_records(snapshot: PolicySnapshot, names: Sequence[str]) -> tuple[list[DetectorRecord], list[str]]:
    """Each detector with one of these ids or keys, and the names that are neither."""
    known = {record.key: record for record in snapshot.records.values()} | snapshot.records
    found = {known[name].key: known[name] for name in names if name in known}
    return list(found.values()), [name for name in dict.fromkeys(names) if name not in known]
