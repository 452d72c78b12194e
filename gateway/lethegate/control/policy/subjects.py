"""Each subject's state, history and examples. A subject outlives its detector, under its key."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime

from lethegate.control.checkpoints.recheck import is_blocked
from lethegate.control.fleet.membership import Fleet
from lethegate.control.policy.checks import RejectedError
from lethegate.control.policy.due_dates import OpenDueDates, with_status
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.history import DueDate, History, Note, Purge, Subject
from lethegate.store.connection import OvertakenError
from lethegate.store.records import DetectorRecord

_CONSEQUENCES = [
    "Its heads and listed names stay in force, but cannot be refitted: not for a reported false refusal, and not for "
    "another model, SAE, chat template, span or tap layer. A server started with one of those stays unready until "
    "the set is submitted again or deleted.",
    "A checkpoint that changes the layers up to the tap cannot be confirmed to block it. Activating one needs an "
    "override, unless the subject is erased in it.",
    "An erasure that is under way is cancelled, and what the model said for it is removed. Audits' reports stay.",
    "Later erasures cannot audit it again, so nothing would show if they brought it back.",
    "If its facts were audited or are being erased, their hash stays. It can confirm an exact guess at all of them.",
    "Its id, listed names and refusal message stay until the detector is deleted.",
]
_OF_EVERY_PURGE = [
    "The reasons given for all overrides are removed, whichever case they were for, since any may describe a person.",
    "Open requests for a second person's approval end, if they concern this subject or could hold free text.",
    "Copies elsewhere stay: your own files, backups, disk blocks that were freed and, under PostgreSQL, its "
    "write-ahead log until that is recycled.",
]
_TRAFFIC_STAYS = (
    "Your traffic sample stays, in the database and in the state folder's cache. If it mentions the subject, replace "
    "it, repeat the purge, and delete that cache."
)
_DELETED = "This subject's detector has been deleted, which closed the case."


class Subjects:
    def __init__(self, registry: Registry, fleet: Fleet) -> None:
        self._registry, self._fleet, self._database = registry, fleet, registry.database
        self.open_due_dates = OpenDueDates(self._with_due_dates)

    def read_all(self, snapshot: PolicySnapshot, serving: str | None = None) -> list[Subject]:
        """Those with a detector, then deleted ones that a checkpoint has edited. It blocks.

        With `serving`, as they would be if that checkpoint were the active one.
        """
        return self._subjects(snapshot, {record.key: record for record in snapshot.records.values()}, True, serving)

    async def get(self, name: str) -> Subject:
        key, record = await self._find(name)
        return (await asyncio.to_thread(self._subjects, self._registry.snapshot, {key: record}, False))[0]

    async def key_of(self, name: str) -> str:
        key, _ = await self._find(name)
        return key

    async def history(self, name: str) -> History:
        key, _ = await self._find(name)
        return History(events=await asyncio.to_thread(self._database.history.of, key))

    async def add_note(self, name: str, action: Note, actor: str) -> None:
        key, _ = await self._find(name)
        await asyncio.to_thread(self._database.history.record, key, action, actor)

    async def forget_set(self, name: str) -> ForgetSet:
        key, record = await self._find(name)
        stored = await asyncio.to_thread(self._database.forget_sets, key)
        if record is None or record.purged or not stored:
            raise RejectedError("This subject's examples have been purged or deleted.", status=410)
        return stored[max(stored)]

    async def purge(self, name: str, confirm: bool, actor: str) -> Purge:
        key, record = await self._find(name)
        samples, remains = self._registry.samples, []
        traffic = [_TRAFFIC_STAYS] if samples.active.requests or samples.pending else []
        consequences = [*(_CONSEQUENCES if record else []), *traffic, *_OF_EVERY_PURGE]
        if confirm:
            if record:
                await self._registry.purge(record.id, actor)
            await asyncio.to_thread(self._database.swaps.purge_reasons, actor)
            await asyncio.to_thread(self._database.approvals.purge, key)
            await self._fleet.refresh()  # it holds the newest swap, with its reason
            await self._fleet.settle()
            remains = await asyncio.to_thread(self._database.scrub, key)
        examples = record.newest.examples if record else 0
        return Purge(done=confirm, examples=examples, consequences=consequences, remains=remains)

    async def set_due_date(self, name: str, due: DueDate | None, actor: str) -> None:
        key, _ = await self._find(name)
        try:
            await asyncio.to_thread(self._database.due_dates.put, key, due, actor)
        except OvertakenError:
            raise RejectedError(_DELETED, status=409) from None
        self.open_due_dates.changed.set()

    async def _with_due_dates(self) -> list[Subject]:
        keys = await asyncio.to_thread(self._database.due_dates.all)
        records = {key: record for key, record in self._by_key().items() if key in keys}
        return await asyncio.to_thread(self._subjects, self._registry.snapshot, records, False) if records else []

    def _by_key(self) -> dict[str, DetectorRecord]:
        return {record.key: record for record in self._registry.records.values()}

    async def _find(self, name: str) -> tuple[str, DetectorRecord | None]:
        if name not in self._registry.records and name not in self._by_key():
            await self._registry.catch_up()  # or one that another replica has just registered would pass for deleted
        if record := self._registry.records.get(name) or self._by_key().get(name):
            return record.key, record
        if not await asyncio.to_thread(self._database.history.knows, name):
            raise RejectedError("No subject has this id or key.", status=404)
        return name, None

    def _subjects(
        self,
        snapshot: PolicySnapshot,
        records: Mapping[str, DetectorRecord | None],
        with_deleted: bool,
        serving: str | None = None,
    ) -> list[Subject]:
        due_dates = self._database.due_dates.all()
        with self._database.standings(serving) as standings:
            edited = [key for one in standings.checkpoints.values() for key in one.edited] if with_deleted else []
            subjects = [
                standings.subject(key, record := records.get(key), record is not None and is_blocked(snapshot, record))
                for key in dict.fromkeys([*records, *edited])
            ]
        for subject in subjects:
            if due := due_dates.get(subject.key):
                subject.due = with_status(due, subject, datetime.now(UTC))
        return subjects
