"""Every change to the policy: stored first, then enforced, and only then visible."""

import asyncio
import logging
import secrets
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

from lethegate.control.checks import RejectedError, check_budgets, check_names, check_sample
from lethegate.control.policy import Policy, Terms, calibrated_rules, flatten
from lethegate.engine.link import EngineLink
from lethegate.engine.placement import Rule
from lethegate.formats.admin import MAX_DETECTORS
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import MAX_FALSE_REFUSALS, ForgetSet
from lethegate.formats.traffic import Traffic
from lethegate.store.database import Database
from lethegate.store.records import Active, Record, Samples, Version

logger = logging.getLogger(f"vllm.{__name__}")

Rules = dict[str, list[Rule]]


class Registry:
    def __init__(self, database: Database, link: EngineLink, fingerprint: str, budget: float, use_terms: bool) -> None:
        self.database, self.fingerprint, self.budget, self.use_terms = database, fingerprint, budget, use_terms
        self._link = link
        # These are replaced, never edited, so that a reader may keep one across awaits.
        self.records: dict[str, Record] = {}  # by the operator's id
        self.policy = Policy()
        self.samples = Samples(Traffic())
        self.ready = False
        self.changed = asyncio.Event()
        self._lock = asyncio.Lock()

    async def load(self) -> None:
        version, stored = await asyncio.to_thread(self.database.load)
        self.samples = await asyncio.to_thread(self.database.samples)
        check_sample(self.samples.active, self.budget)
        check_names(["Zq"], Traffic())  # loads its text and word list now, not during the first registration
        records = {record.id: record for record in stored}
        await self._publish(version, records, await self._calibrate(records))

    def is_stale(self, record: Record) -> bool:
        """Whether its heads were fitted for another model, SAE or chat template, and so cannot be enforced."""
        fit = record.active.fit if record.active else None
        return fit is not None and (fit.fingerprint, fit.traffic) != (self.fingerprint, self.samples.digest)

    def is_current(self, record: Record) -> bool:
        """Whether no PUT or DELETE has come since `record` was read."""
        now = self.records.get(record.id)
        return now is not None and (now.key, now.newest.number) == (record.key, record.newest.number)

    async def put(self, forget_sets: Mapping[str, ForgetSet]) -> list[Record]:
        """By the operator's ids. All are stored, or none."""
        async with self._lock:
            if len(self.records.keys() | forget_sets.keys()) > MAX_DETECTORS:
                raise RejectedError(f"A server holds at most {MAX_DETECTORS} detectors. Remove some first.", status=409)
            return await self._submit(await asyncio.to_thread(self._checked, forget_sets))

    async def add_false_refusals(self, texts: Mapping[str, str]) -> list[Record]:
        """By detector id. Each becomes a new version, which is fitted like any other."""
        async with self._lock:
            forget_sets = {}
            for detector_id in texts.keys() & self.records.keys():
                stored = await asyncio.to_thread(self._newest_set, self.records[detector_id])
                reported = list(dict.fromkeys([*(stored.false_refusals or []), texts[detector_id]]))
                if len(reported) > MAX_FALSE_REFUSALS:
                    raise RejectedError(f"A detector keeps at most {MAX_FALSE_REFUSALS} false refusals.", status=409)
                forget_sets[detector_id] = stored.model_copy(update={"false_refusals": reported})
            return await self._submit(forget_sets)

    async def delete(self, detector_id: str) -> bool:
        async with self._lock:
            if (record := self.records.get(detector_id)) is None:
                return False
            records = {other.id: other for other in self.records.values() if other is not record}
            rules = await self._calibrate(records)
            await self._publish(await asyncio.to_thread(self.database.delete, record.key), records, rules)
            logger.info("Detector %s: deleted.", record.key)
            return True

    async def activate(self, record: Record, number: int, forget_set: ForgetSet, fit: Fit) -> None:
        """Does nothing if a newer PUT or DELETE has overtaken `record`."""
        async with self._lock:
            if not self.is_current(record):
                return
            records = self.records | {record.id: replace(record, active=Active(Version.of(number, forget_set), fit))}
            rules = await self._calibrate(records)
            prepared = await self._link.prepare(flatten(rules))
            version = await asyncio.to_thread(self.database.activate, record.key, number, forget_set, fit)
            await self._link.commit(prepared)
            await self._show(version, records, rules)
            logger.info("Detector %s: version %d is active, in policy %d.", record.key, number, version)

    async def fail(self, record: Record, error: str, durable: bool) -> None:
        async with self._lock:
            if self.is_current(record):
                logger.error("Detector %s: %s", record.key, error)
                self.records = self.records | {record.id: replace(record, error=error)}
                if durable:
                    await asyncio.to_thread(self.database.fail, record.key, error)

    async def put_traffic(self, traffic: Traffic) -> None:
        """The thresholds in force stay until every head has been scored on it."""
        async with self._lock:
            own = [version.topic_budget for record in self.records.values() for version in record.versions]
            await asyncio.to_thread(check_sample, traffic, min([self.budget, *filter(None, own)]))
            await self._store_samples(replace(self.samples, pending=traffic, error=None))
            self.changed.set()

    async def activate_traffic(self, traffic: Traffic, fits: Mapping[str, Fit]) -> None:
        """`fits` is by detector key, calibrated on `traffic`. Does nothing if another sample has overtaken it."""
        async with self._lock:
            if self.samples.pending is not traffic:
                return
            records = {
                r.id: replace(r, active=replace(r.active, fit=fits[r.key])) if r.active and r.key in fits else r
                for r in self.records.values()
            }
            samples = Samples(traffic)
            rules = await asyncio.to_thread(
                calibrated_rules, records.values(), self.fingerprint, samples.digest, self.budget
            )
            version = await asyncio.to_thread(self.database.recalibrate, samples, fits)
            await self._link.install(flatten(rules))
            await self._show(version, records, rules, samples)

    async def fail_traffic(self, traffic: Traffic, error: str) -> None:
        async with self._lock:
            if self.samples.pending is traffic:
                logger.error("Traffic sample: %s", error)
                self.samples = replace(self.samples, pending=None, error=error)
                await self._store_samples(self.samples)

    async def _store_samples(self, samples: Samples) -> None:
        await asyncio.to_thread(self.database.store_samples, samples)
        self.samples = samples

    def _checked(self, forget_sets: Mapping[str, ForgetSet]) -> dict[str, ForgetSet]:
        check_budgets(forget_sets, filter(None, [self.samples.active, self.samples.pending]))
        checked, unconfirmed = {}, []
        for detector_id, forget_set in forget_sets.items():
            old = self.records.get(detector_id)
            if not forget_set.confirm_common_names:
                unconfirmed += [name for name in forget_set.names if not old or name not in old.newest.names]
            if old and forget_set.false_refusals is None:
                forget_set = forget_set.model_copy(update={"false_refusals": self._newest_set(old).false_refusals})
            checked[detector_id] = forget_set
        check_names(unconfirmed, self.samples.active)
        return checked

    def _newest_set(self, record: Record) -> ForgetSet:
        return self.database.forget_sets(record.key)[record.newest.number]

    async def _submit(self, forget_sets: Mapping[str, ForgetSet]) -> list[Record]:
        now, changed = datetime.now(UTC), []
        for detector_id, forget_set in forget_sets.items():
            if old := self.records.get(detector_id):
                newest = Version.of(old.newest.number + 1, forget_set)
                changed.append(replace(old, newest=newest, updated_at=now, error=None))
            else:
                changed.append(Record(secrets.token_hex(6), detector_id, Version.of(1, forget_set), now))
        version = await asyncio.to_thread(self.database.submit, list(zip(changed, forget_sets.values(), strict=True)))
        await self._show(version, self.records | {record.id: record for record in changed}, self.policy.rules)
        for record in changed:
            logger.info("Detector %s: version %d accepted.", record.key, record.newest.number)
        return changed

    async def _calibrate(self, records: dict[str, Record]) -> Rules:
        return await asyncio.to_thread(
            calibrated_rules, records.values(), self.fingerprint, self.samples.digest, self.budget
        )

    async def _publish(self, version: int, records: dict[str, Record], rules: Rules) -> None:
        await self._link.install(flatten(rules))
        await self._show(version, records, rules)

    async def _show(
        self, version: int, records: dict[str, Record], rules: Rules, samples: Samples | None = None
    ) -> None:
        terms = await asyncio.to_thread(self.policy.terms.updated, records.values()) if self.use_terms else Terms()
        self.records, self.policy, self.samples = records, Policy(version, terms, rules), samples or self.samples
        self.ready = not any(
            self.is_stale(r) and r.active and r.active.version.mode == "block" for r in records.values()
        )
        self.changed.set()
