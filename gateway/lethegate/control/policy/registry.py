"""Every change to the policy: stored first, then read back and enforced, and only then visible.

A replica learns of its own changes and of the others' in the same way, by catching up with the database.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from lethegate.control.policy import examples, listed_names, submissions
from lethegate.control.policy.checks import (
    NO_SUCH_DETECTOR,
    RejectedError,
    check_names,
    check_sample,
)
from lethegate.control.policy.rules import Policy, flatten
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.formats.admin import ExampleRemoval, NamesChange
from lethegate.formats.detector_policy import MAX_TEAMS, PolicyChange, TeamPolicy
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import Example, ForgetSet, Mode
from lethegate.formats.history import DueDate
from lethegate.formats.traffic import Traffic
from lethegate.store.connection import OvertakenError
from lethegate.store.database import Database
from lethegate.store.records import ActiveFit, DetectorRecord, DetectorVersion, FittedVersion, TrafficSamples
from lethegate.vllm_backend.engine_client import EngineClient

logger = logging.getLogger(f"vllm.{__name__}")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _change(
    decide: Callable[Concatenate["Registry", Arguments], Awaitable[Result]],
) -> Callable[Concatenate["Registry", Arguments], Coroutine[Any, Any, Result]]:
    """Decides on the newest policy, and again if another replica writes first. Enforced here when it returns."""

    @wraps(decide)
    async def change(registry: "Registry", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        async with registry._lock:
            while True:
                await registry._enforce(registry.snapshot)
                try:
                    result = await decide(registry, *args, **kwargs)
                except OvertakenError:
                    continue
                await registry._enforce(registry.snapshot)
                return result

    return change


class Registry:
    def __init__(
        self, database: Database, engine_client: EngineClient, fingerprint: str, budget: float, use_terms: bool
    ) -> None:
        self.database, self.budget, self.use_terms = database, budget, use_terms
        self._engine_client = engine_client
        # Replaced, never edited, so a reader may keep it across awaits.
        self.snapshot = PolicySnapshot(fingerprint, budget, use_terms)
        self.changed = asyncio.Event()
        # Other processes that must enforce a policy before it counts as being in force.
        self.enforcers: list[Callable[[Policy], Awaitable[None]]] = []
        self._installed: object = None  # the rules that the workers hold
        self._lock = asyncio.Lock()

    @property
    def records(self) -> dict[str, DetectorRecord]:
        return self.snapshot.records

    @property
    def policy(self) -> Policy:
        return self.snapshot.policy

    @property
    def samples(self) -> TrafficSamples:
        return self.snapshot.samples

    async def load(self) -> None:
        await self.catch_up()
        check_sample(self.samples.active, self.budget)

    async def catch_up(self, staged: PolicySnapshot | None = None) -> None:
        """With `staged`, the heads for its weights replace those in force."""
        async with self._lock:
            await self._enforce(staged or self.snapshot)

    async def revert_to(self, old: PolicySnapshot) -> None:
        """Back to the heads of the weights that `old` was for. Needs no database, and keeps the newest names."""
        async with self._lock:
            if old.fingerprint != self.snapshot.fingerprint:
                await self._show(replace(old, policy=replace(old.policy, terms=self.policy.terms)))

    async def stage(self, fingerprint: str) -> PolicySnapshot | None:
        """The policy as it would be on other weights, if it differs. Raises PolicyTooLargeError if it would not fit."""
        if fingerprint == self.snapshot.fingerprint:
            return None
        staged = await self._advanced(PolicySnapshot(fingerprint, self.budget, self.use_terms))
        await self._engine_client.prepare(flatten(staged.policy.rules))
        return staged

    def is_current(self, record: DetectorRecord) -> bool:
        """Whether no PUT, purge or DELETE has come since `record` was read."""
        now = self.records.get(record.id)
        return now is not None and now.is_same_version(record) and now.purged == record.purged

    @_change
    async def put(self, forget_sets: Mapping[str, ForgetSet], actor: str) -> list[DetectorRecord]:
        """By the operator's ids. All are stored, or none."""
        wanted = await asyncio.to_thread(submissions.replacing, self.snapshot, forget_sets, self._newest_set)
        return await self._submit(wanted, actor)

    @_change
    async def merge(
        self, forget_sets: Mapping[str, ForgetSet], actor: str, due_dates: Mapping[str, DueDate] | None = None
    ) -> list[DetectorRecord]:
        """As `put`, but a detector that exists keeps all that it has. One that gains nothing keeps its version too."""
        merged = await asyncio.to_thread(submissions.merging, self.snapshot, forget_sets, self._newest_set)
        submitted = await self._submit(merged, actor, keep_purged=True, due_dates=due_dates)
        changed = {record.id: record for record in submitted}
        return [changed.get(detector_id) or self.records[detector_id] for detector_id in forget_sets]

    async def set_mode(self, detector_id: str, mode: Mode, actor: str) -> list[DetectorRecord]:
        return await self.set_modes([detector_id], mode, actor)

    @_change
    async def set_modes(self, detector_ids: Sequence[str], mode: Mode, actor: str) -> list[DetectorRecord]:
        """All change, or none. The versions stay, so the heads follow at once and a fit that is running goes on."""
        records = self._all_existing(detector_ids)
        changing = [record for record in records if any(version.mode != mode for version in record.versions)]
        switched = {r.id: r.in_mode(mode) for r in changing if submissions.heads_can_take(self.snapshot, r, mode)}
        to_refit = [record for record in changing if record.id not in switched and record.newest.mode != mode]
        stored = await asyncio.to_thread(lambda: [self._newest_set(record) for record in to_refit])
        now = datetime.now(UTC)
        versions = [
            submissions.next_version(
                self.snapshot, record.id, forget_set.model_copy(update={"mode": mode}), now, keep_purged=True
            )
            for record, forget_set in zip(to_refit, stored, strict=True)
        ]
        if switched or versions:
            await self._write(self.database.submit, versions, actor, list(switched.values()))
        changed = switched | {record.id: record for record, _ in versions}
        for record in changed.values():
            logger.info("Detector %s: its mode is now %s.", record.key, mode)
        return [changed.get(record.id, record) for record in records]

    @_change
    async def change_policy(self, detector_id: str, change: PolicyChange, actor: str) -> list[DetectorRecord]:
        """The version stays, so a fit that is running goes on."""
        record = self._existing(detector_id)
        if (wanted := change.applied_to(record.policy)) != record.policy:
            await self._write(self.database.policies.set_detector, record.key, wanted, actor)
            logger.info("Detector %s: its policy changed.", record.key)
        return [replace(record, policy=wanted)]

    @_change
    async def set_team(self, name: str, policy: TeamPolicy | None, actor: str) -> None:
        teams = self.policy.terms.policies.teams
        if policy and len({*teams, name}) > MAX_TEAMS:
            raise RejectedError(f"At most {MAX_TEAMS:,} teams can have a choice of their own.", status=409)
        if policy != teams.get(name):
            await self._write(self.database.policies.set_team, name, policy, actor)

    @_change
    async def change_names(self, detector_id: str, change: NamesChange, actor: str) -> list[DetectorRecord]:
        """A new version, which needs a fit only if a name is added or removed."""
        record = self._existing(detector_id)
        stored = await asyncio.to_thread(self._newest_set, record)
        if (wanted := await asyncio.to_thread(listed_names.changed, stored, change)) == stored:
            return [record]
        if (added := [name for name in wanted.names if name not in stored.names]) and not change.confirm_common_names:
            await asyncio.to_thread(check_names, added, self.samples.active)
        return await self._submit({detector_id: wanted}, actor, keep_purged=True, dropped_names=change.remove)

    @_change
    async def add_examples(self, detector_id: str, added: Sequence[Example], actor: str) -> list[DetectorRecord]:
        return await self._amend({detector_id: lambda stored: examples.with_examples(stored, added)}, actor)

    @_change
    async def remove_examples(self, detector_id: str, removal: ExampleRemoval, actor: str) -> list[DetectorRecord]:
        return await self._amend({detector_id: lambda stored: examples.without_examples(stored, removal)}, actor)

    @_change
    async def add_false_refusals(self, texts: Mapping[str, str], actor: str) -> list[DetectorRecord]:
        """By detector id. One that has been deleted meanwhile is left out."""
        left = {own: partial(examples.with_reports, texts=[text]) for own, text in texts.items() if own in self.records}
        return await self._amend(left, actor)

    @_change
    async def withdraw_false_refusals(self, detector_id: str, texts: Sequence[str], actor: str) -> list[DetectorRecord]:
        return await self._amend({detector_id: lambda stored: examples.without_reports(stored, texts)}, actor)

    @_change
    async def retry_fit(self, detector_id: str, actor: str) -> list[DetectorRecord]:
        """The same set as a new version."""
        if (record := self._existing(detector_id)).status != "failed":
            raise RejectedError("Its fit has not failed, so there is nothing to try again.", status=409)
        stored = await asyncio.to_thread(self._newest_set, record)
        return await self._submit({detector_id: stored}, actor, keep_purged=True)

    async def delete(self, detector_id: str, actor: str) -> None:
        await self.delete_many([detector_id], actor)

    @_change
    async def delete_many(self, detector_ids: Sequence[str], actor: str) -> None:
        """All are deleted, or none."""
        if keys := [record.key for record in self._all_existing(detector_ids)]:
            await self._write(self.database.delete, keys, actor)
        for key in keys:
            logger.info("Detector %s: deleted.", key)

    @_change
    async def purge(self, detector_id: str, actor: str) -> None:
        record = self._existing(detector_id)
        if record.status != "active" or self.snapshot.is_stale(record):
            raise RejectedError("Only an active detector can be purged: this one still needs its examples.", status=409)
        if not record.purged:
            stored = await asyncio.to_thread(self._newest_set, record)
            emptied = stored.model_copy(update={"forget": [], "retain": [], "false_refusals": None})
            await self._write(self.database.purge, record, emptied, actor)
            logger.info("Detector %s: examples purged.", record.key)

    @_change
    async def activate(self, batch: Sequence[FittedVersion]) -> list[FittedVersion]:
        """Returns those put in force, which leaves out any that a newer change or other weights have overtaken."""
        batch = [
            one.in_mode_of(self.records[one.record.id])
            for one in batch
            if self.is_current(one.record) and self.snapshot.suits(one.fit)
        ]
        if batch:
            records = self.records | {
                record.id: replace(
                    self.records[record.id], active=ActiveFit(DetectorVersion.of(number, forget_set), fit)
                )
                for record, number, forget_set, fit in batch
            }
            rules = await asyncio.to_thread(self.snapshot.rules_for, records, self.samples)
            await self._engine_client.prepare(flatten(rules))  # a policy that no replica could hold must not be stored
            await self._write(self.database.activate, batch)
        for one in batch:
            logger.info("Detector %s: version %d is active.", one.record.key, one.number)
        return list(batch)

    @_change
    async def add_fit(self, record: DetectorRecord, fit: Fit, checkpoint: str, refit: bool) -> None:
        if (now := self.records.get(record.id)) and now.key == record.key:
            # It may have been purged while this fit was being made.
            fit = replace(fit, held_out=[]) if now.purged else fit
            await self._write(self.database.add_fit, record, fit, checkpoint, refit)

    @_change
    async def fail(self, record: DetectorRecord, error: str, durable: bool) -> None:
        if self.is_current(record):
            logger.error("Detector %s: %s", record.key, error)
            failed = replace(self.records[record.id], error=error)
            self.snapshot = replace(self.snapshot, records=self.records | {record.id: failed})
            if durable:
                await self._write(self.database.fail, record.key, error)

    @_change
    async def put_traffic(self, traffic: Traffic, actor: str) -> None:
        """The thresholds in force stay until every head has been scored on it."""
        own = [version.topic_budget for record in self.records.values() for version in record.versions]
        await asyncio.to_thread(check_sample, traffic, min([self.budget, *filter(None, own)]))
        await self._write(self.database.store_samples, replace(self.samples, pending=traffic, error=None), actor)

    @_change
    async def activate_traffic(self, traffic: Traffic, fits: Mapping[str, Fit]) -> None:
        """`fits` is by detector key, calibrated on `traffic`. Does nothing if another sample has overtaken it."""
        if self.samples.pending is traffic:
            kept = {
                r.key: replace(fits[r.key], held_out=[]) if r.purged else fits[r.key]
                for r in self.records.values()
                if r.key in fits
            }
            await self._write(self.database.recalibrate, TrafficSamples(traffic), kept)

    @_change
    async def fail_traffic(self, traffic: Traffic, error: str) -> None:
        if self.samples.pending is traffic:
            logger.error("Traffic sample: %s", error)
            self.snapshot = replace(self.snapshot, samples=replace(self.samples, pending=None, error=error))
            await self._write(self.database.store_samples, self.samples)

    def _existing(self, detector_id: str) -> DetectorRecord:
        if detector_id not in self.records:
            raise RejectedError(NO_SUCH_DETECTOR, status=404)
        return self.records[detector_id]

    def _all_existing(self, detector_ids: Sequence[str]) -> list[DetectorRecord]:
        wanted = list(dict.fromkeys(detector_ids))
        if len(wanted) > 1 and (missing := [one for one in wanted if one not in self.records]):
            raise RejectedError(f"No detector has the id {missing[0]!r}, so nothing was changed.", status=404)
        return [self._existing(detector_id) for detector_id in wanted]

    def _newest_set(self, record: DetectorRecord) -> ForgetSet:
        if (forget_set := self.database.forget_sets(record.key).get(record.newest.number)) is None:
            raise OvertakenError
        return forget_set

    async def _amend(self, changes: Mapping[str, Callable[[ForgetSet], ForgetSet]], actor: str) -> list[DetectorRecord]:
        """By detector id. Each set whose examples or reports change becomes a new version, and is fitted again."""
        forget_sets = {}
        for detector_id, change in changes.items():
            submissions.check_unpurged(record := self._existing(detector_id))
            stored = await asyncio.to_thread(self._newest_set, record)
            if (wanted := await asyncio.to_thread(change, stored)) != stored:
                forget_sets[detector_id] = wanted
        changed = {record.id: record for record in await self._submit(forget_sets, actor)}
        return [changed.get(detector_id) or self.records[detector_id] for detector_id in changes]

    async def _submit(
        self,
        forget_sets: Mapping[str, ForgetSet],
        actor: str,
        keep_purged: bool = False,
        dropped_names: Collection[str] = (),
        due_dates: Mapping[str, DueDate] | None = None,
    ) -> list[DetectorRecord]:
        if not (forget_sets or due_dates):
            return []
        now = datetime.now(UTC)  # the fits of one import are told by it
        versions = [
            submissions.next_version(self.snapshot, *pair, now, keep_purged, dropped_names)
            for pair in forget_sets.items()
        ]
        switched = [
            new
            for new, _ in versions
            if new.active and new.active.version.mode != self.records[new.id].versions[-1].mode
        ]
        records = self.records | {record.id: record for record, _ in versions}
        by_key = {records[detector_id].key: due for detector_id, due in (due_dates or {}).items()}
        await self._write(self.database.submit, versions, actor, switched, by_key)
        for record, _ in versions:
            logger.info("Detector %s: version %d accepted.", record.key, record.newest.number)
        return [record for record, _ in versions]

    async def _write(self, method: Callable[..., None], *arguments: Any) -> None:
        await asyncio.to_thread(method, self.policy.version, *arguments)

    async def _advanced(self, snapshot: PolicySnapshot) -> PolicySnapshot:
        return await asyncio.to_thread(
            lambda: snapshot.after(self.database.changes(snapshot.policy.version, snapshot.fingerprint))
        )

    async def _enforce(self, snapshot: PolicySnapshot) -> None:
        await self._show(await self._advanced(snapshot))

    async def _show(self, snapshot: PolicySnapshot) -> None:
        if snapshot.policy.rules is not self._installed:  # installing makes every cached prefix be scored again
            await self._engine_client.install(flatten(snapshot.policy.rules))
            self._installed = snapshot.policy.rules
        if snapshot is not self.snapshot:
            for enforce in self.enforcers:
                await enforce(snapshot.policy)
            self.snapshot = snapshot
            self.changed.set()
