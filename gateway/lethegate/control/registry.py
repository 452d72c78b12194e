"""Every change to the policy: stored first, then enforced, and only then visible."""

import asyncio
import logging
import secrets
from dataclasses import replace
from datetime import UTC, datetime

from lethegate.control.policy import Policy, Terms, calibrated_rules, flatten
from lethegate.engine.link import EngineLink
from lethegate.engine.placement import Rule
from lethegate.formats.admin import MAX_DETECTORS
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import ForgetSet
from lethegate.store.database import Database
from lethegate.store.records import Active, Record, Version

logger = logging.getLogger(f"vllm.{__name__}")


class TooManyDetectorsError(ValueError):
    pass


class Registry:
    def __init__(self, database: Database, link: EngineLink, fingerprint: str, budget: float, use_terms: bool) -> None:
        self.database, self.fingerprint = database, fingerprint
        self._link, self._budget, self._use_terms = link, budget, use_terms
        # Both are replaced, never edited, so that a reader may keep one across awaits.
        self.records: dict[str, Record] = {}  # by the operator's id
        self.policy = Policy()
        self.ready = False
        self.changed = asyncio.Event()
        self._lock = asyncio.Lock()

    async def load(self) -> None:
        version, stored = await asyncio.to_thread(self.database.load)
        records = {record.id: record for record in stored}
        await self._publish(version, records, await self._calibrate(records))

    def is_stale(self, record: Record) -> bool:
        """Whether its heads were fitted for another model, SAE or chat template, and so cannot be enforced."""
        return record.active is not None and record.active.fit.fingerprint != self.fingerprint

    def is_current(self, record: Record) -> bool:
        """Whether no PUT or DELETE has come since `record` was read."""
        now = self.records.get(record.id)
        return now is not None and (now.key, now.newest.number) == (record.key, record.newest.number)

    async def put(self, detector_id: str, forget_set: ForgetSet) -> Record:
        async with self._lock:
            now = datetime.now(UTC)
            if old := self.records.get(detector_id):
                record = replace(old, newest=Version.of(old.newest.number + 1, forget_set), updated_at=now, error=None)
            elif len(self.records) >= MAX_DETECTORS:
                raise TooManyDetectorsError(f"A server holds at most {MAX_DETECTORS} detectors. Remove one first.")
            else:
                record = Record(secrets.token_hex(6), detector_id, Version.of(1, forget_set), now)
            version = await asyncio.to_thread(self.database.submit, record, forget_set)
            await self._publish(version, self.records | {detector_id: record})
            logger.info("Detector %s: version %d accepted.", record.key, record.newest.number)
            return record

    async def delete(self, detector_id: str) -> bool:
        async with self._lock:
            if (record := self.records.get(detector_id)) is None:
                return False
            records = {other.id: other for other in self.records.values() if other is not record}
            rules = await self._calibrate(records)
            await self._publish(await asyncio.to_thread(self.database.delete, record.key), records, rules)
            logger.info("Detector %s: deleted.", record.key)
            return True

    async def rules_with(self, record: Record, active: Active) -> dict[str, list[Rule]]:
        """The rules if `active` went live."""
        return await self._calibrate(self.records | {record.id: replace(record, active=active)})

    async def activate(self, record: Record, number: int, forget_set: ForgetSet, fit: Fit) -> None:
        """Does nothing if a newer PUT or DELETE has overtaken `record`."""
        async with self._lock:
            if not self.is_current(record):
                return
            records = self.records | {record.id: replace(record, active=Active(Version.of(number, forget_set), fit))}
            rules = await self._calibrate(records)
            await self._link.check_room(flatten(rules))
            version = await asyncio.to_thread(self.database.activate, record.key, number, forget_set, fit)
            await self._publish(version, records, rules)
            logger.info("Detector %s: version %d is active, in policy %d.", record.key, number, version)

    async def fail(self, record: Record, error: str, durable: bool) -> None:
        async with self._lock:
            if self.is_current(record):
                logger.error("Detector %s: %s", record.key, error)
                self.records = self.records | {record.id: replace(record, error=error)}
                if durable:
                    await asyncio.to_thread(self.database.fail, record.key, error)

    async def _calibrate(self, records: dict[str, Record]) -> dict[str, list[Rule]]:
        return await asyncio.to_thread(calibrated_rules, records.values(), self.fingerprint, self._budget)

    async def _publish(
        self, version: int, records: dict[str, Record], rules: dict[str, list[Rule]] | None = None
    ) -> None:
        terms = await asyncio.to_thread(Terms.of, records.values()) if self._use_terms else Terms()
        if rules is not None:
            await self._link.install(flatten(rules))
        self.records = records
        self.policy = Policy(version, terms, self.policy.rules if rules is None else rules)
        self.ready = not any(
            self.is_stale(r) and r.active and r.active.version.mode == "block" for r in records.values()
        )
        self.changed.set()
