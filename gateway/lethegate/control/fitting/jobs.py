"""The queue of fits: recalibration first, then forget sets, one at a time."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import torch

from lethegate.control.fitting.fit_process import FitProcess
from lethegate.control.fitting.fit_worker import AbandonedError, explain_failure
from lethegate.control.fleet.membership import Fleet
from lethegate.control.policy.recall import held_out_hits
from lethegate.control.policy.registry import Registry
from lethegate.detectors.errors import FitError
from lethegate.detectors.scoring.calibration import DetectorHeads, policy_thresholds
from lethegate.detectors.scoring.scorer import head_scores
from lethegate.formats.admin import Progress
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.traffic import Traffic
from lethegate.store.connection import UnreachableError
from lethegate.store.folder import StateError
from lethegate.store.records import DetectorRecord, DetectorVersion, FittedVersion
from lethegate.store.swaps import SwapRunningError
from lethegate.vllm_backend.engine_client import EngineClient, GateFaultError
from lethegate.vllm_backend.placement import PolicyTooLargeError, Rule

REPLAYED_EXAMPLES = 6

# New heads make every cached prefix be scored again, so an import's fits go into force together.
_BATCH_SECONDS = 60
_SETTINGS_POLL_SECONDS = 0.25
_QUEUED = Progress(stage="queued", fraction=0)
_POSTPONED = AbandonedError, SwapRunningError


class FitJobs:
    def __init__(self, registry: Registry, fleet: Fleet, fit_process: FitProcess, engine_client: EngineClient) -> None:
        self._registry, self._fleet, self._fit_process = registry, fleet, fit_process
        self._engine_client = engine_client
        self.outcomes: Counter[str] = Counter()
        self.seconds = 0.0
        self._running: DetectorRecord | None = None
        self._progress = _QUEUED
        self._refit_failed: set[tuple[str, str]] = set()  # by key and fingerprint
        self._needs_heads: dict[str, int] = {}  # by key: a version that changes more than settings
        self._batch: dict[str, FittedVersion] = {}  # by key
        self._batch_began = 0.0
        self._prepared = ""  # the fingerprint whose background is ready

    def progress(self, record: DetectorRecord) -> Progress | None:
        if not self._is_due(record):
            waits = record.status == "active" and record.active and record.active.revision > self._fleet.acknowledged
            return Progress(stage="waiting for the other replicas", fraction=0.99) if waits else None
        if not self._fleet.fits_here:
            swap = self._fleet.state.swap
            return Progress(
                stage="waiting for a swap" if swap and swap.is_running else "on another replica", fraction=0
            )
        if self._is_batched(record):
            return Progress(stage="waiting for the rest of its import", fraction=0.95)
        if self._running is None:
            return Progress(stage=self._progress.stage, fraction=0)
        return self._progress if self._running.is_same_version(record) else _QUEUED

    async def step(self) -> bool:
        """Whether there was anything to do. An error of the store, or a postponement, asks for another try."""
        if not self._fleet.fits_here:
            return False
        work = asyncio.create_task(self._step())
        try:
            await asyncio.wait([work], timeout=_SETTINGS_POLL_SECONDS)
            while not work.done():
                with suppress(StateError, *_POSTPONED):  # its turn in the queue is still to come
                    await self._activate_settings()
                await asyncio.wait([work], timeout=_SETTINGS_POLL_SECONDS)
            return work.result()
        finally:
            work.cancel()
            self._running, self._progress = None, _QUEUED

    async def _activate_settings(self) -> None:
        """A change of budget or exemptions keeps its heads, and so need not wait for the fit that is running."""
        snapshot, batch = self._registry.snapshot, []
        for record in snapshot.records.values():
            is_running = self._running is not None and self._running.key == record.key
            is_new = record.status == "fitting" and self._needs_heads.get(record.key) != record.newest.number
            if is_new and not is_running and record.active and snapshot.suits(record.active.fit):
                forget_sets = await asyncio.to_thread(self._registry.database.forget_sets, record.key)
                wanted = forget_sets.get(record.newest.number)
                if wanted and (fit := self._reusable_fit(record, forget_sets, wanted)):
                    batch.append(FittedVersion(record, record.newest.number, wanted, fit))
                else:
                    self._needs_heads[record.key] = record.newest.number
        if batch := [one for one in batch if not self._is_batched(one.record)]:
            await self._activate(batch)

    async def _step(self) -> bool:
        snapshot, record = self._registry.snapshot, self._next_due()
        if self._batch and not self._joins_batch(record):
            await self._activate_batch()
        elif (traffic := snapshot.samples.pending) is not None:
            await self._recalibrate(traffic)
        elif self._prepared != snapshot.fingerprint:
            # Done ahead, so that a forget set need not wait for it. A failure shows again in that set's fit.
            with suppress(FitError):
                await self._fit_process.served.prepare(snapshot.samples.active, self._watch)
            self._prepared = snapshot.fingerprint
        elif record:
            await self._attempt(record)
        else:
            return False
        return True

    async def _register(self, record: DetectorRecord) -> None:
        """A registration, from its stored examples to heads in force. `Registry.put` has enforced its names."""
        fitter, snapshot = self._fit_process.served, self._registry.snapshot
        version = record.active.version if record.active and record.status != "fitting" else record.newest

        # Read the examples, unless the detector has been replaced or deleted meanwhile.
        forget_sets = await asyncio.to_thread(self._registry.database.forget_sets, record.key)
        if (forget_set := forget_sets.get(version.number)) is None:
            raise AbandonedError

        # Fit heads and score the background with them, or keep those of an earlier version with the same examples.
        if (fit := self._reusable_fit(record, forget_sets, forget_set)) is not None:
            if not snapshot.suits(fit):
                fit = await fitter.recalibrate(fit, snapshot.samples.active, self._watch)
        elif record.purged:
            raise FitError("Its examples were purged. Submit the set again, or delete the detector.")
        else:
            fit = await fitter.fit(forget_set, snapshot.samples.active, self._watch)
            if not self._fit_process.reads_engine:
                await self._replay(fit, record.key, version)

        # Store the heads, set every threshold anew and install them, together with the rest of an import.
        self._batch_began = self._batch_began if self._batch else time.monotonic()
        self._batch[record.key] = FittedVersion(record, version.number, forget_set, fit)
        if not self._joins_batch(self._next_due()):
            await self._activate_batch()

    def _next_due(self) -> DetectorRecord | None:
        snapshot = self._registry.snapshot
        due = [record for record in snapshot.records.values() if self._is_due(record) and not self._is_batched(record)]
        # The server is not ready while a stale one waits. And today's request must not queue behind an import.
        return max(due, key=lambda record: (snapshot.is_stale(record), record.updated_at), default=None)

    def _is_due(self, record: DetectorRecord) -> bool:
        snapshot = self._registry.snapshot
        is_stale = snapshot.is_stale(record) and (record.key, snapshot.fingerprint) not in self._refit_failed
        return record.status == "fitting" or is_stale

    def _is_batched(self, record: DetectorRecord) -> bool:
        return record.key in self._batch and self._batch[record.key].record.is_same_version(record)

    def _joins_batch(self, record: DetectorRecord | None) -> bool:
        submitted = next(iter(self._batch.values())).record.updated_at
        is_young = time.monotonic() < self._batch_began + _BATCH_SECONDS
        return record is not None and record.updated_at == submitted and is_young and not self._registry.samples.pending

    def _watch(self, stage: str, fraction: float) -> bool:
        self._progress = Progress(stage=stage, fraction=0.9 * fraction)
        return self._fleet.fits_here and (self._running is None or self._registry.is_current(self._running))

    async def _recalibrate(self, traffic: Traffic) -> None:
        registry, fitter, fits = self._registry, self._fit_process.served, {}

        def watch(stage: str, fraction: float) -> bool:
            self._progress = Progress(stage=stage, fraction=fraction)
            return registry.samples.pending is traffic and self._fleet.fits_here

        try:
            await fitter.prepare(traffic, watch)
            for record in registry.records.values():
                if not watch("traffic", 1):
                    raise AbandonedError
                if record.active and not registry.snapshot.is_stale(record):
                    fits[record.key] = await fitter.recalibrate(record.active.fit, traffic, watch)
            await registry.activate_traffic(traffic, fits)
        except (UnreachableError, *_POSTPONED):
            raise
        except Exception as error:
            if self._engine_client.engine.errored:
                raise
            await registry.fail_traffic(traffic, explain_failure(error, StateError))

    async def _attempt(self, record: DetectorRecord) -> None:
        self._running, began = record, time.monotonic()
        try:
            await self._register(record)
        except AbandonedError:
            self.outcomes["abandoned"] += 1
            raise
        except Exception as error:
            await self._fail(record, error)
        finally:
            self.seconds += time.monotonic() - began

    async def _activate_batch(self) -> None:
        await self._activate(list(self._batch.values()))
        self._batch = {}

    async def _activate(self, batch: list[FittedVersion]) -> None:
        try:
            activated = await self._registry.activate(batch)
        except Exception as error:
            if len(batch) == 1:
                return await self._fail(batch[0].record, error)
            for one in batch:  # finds those at fault
                await self._activate([one])
        else:
            self.outcomes.update(active=len(activated), abandoned=len(batch) - len(activated))

    async def _fail(self, record: DetectorRecord, error: Exception) -> None:
        if self._engine_client.engine.errored or isinstance(error, (UnreachableError, *_POSTPONED)):
            raise error  # no fault of this set's, so it is tried again
        cause, is_new = (
            explain_failure(error, PolicyTooLargeError, GateFaultError, StateError),
            record.status == "fitting",
        )
        if not is_new:
            self._refit_failed.add((record.key, self._registry.snapshot.fingerprint))
            cause = f"It could not be refitted for this model. {cause}"
        self.outcomes["failed"] += 1
        # A failed refit is not stored: the old fit is still good for the old model.
        with suppress(StateError):
            await self._registry.fail(record, cause, durable=is_new)

    def _reusable_fit(self, record: DetectorRecord, stored: dict[int, ForgetSet], wanted: ForgetSet) -> Fit | None:
        """A change of mode, budget, exemptions or traffic alone needs no new heads."""
        if record.active is None or record.active.fit.fingerprint != self._registry.snapshot.fingerprint:
            return None
        if (fitted := stored.get(record.active.version.number)) is None:
            raise AbandonedError
        unfitted = ("mode", "confirm_common_names", "topic_budget", "struck_forms", "allowed_phrases")
        # After a purge, a change of names can only be matched as text.
        settings = {field: getattr(wanted, field) for field in (*unfitted, *["names"] * record.purged)}
        return record.active.fit if fitted.model_copy(update=settings) == wanted else None

    async def _replay(self, fit: Fit, key: str, version: DetectorVersion) -> None:
        """The fit saw Transformers' activations. A quantised or drifted model may give others."""
        self._progress = Progress(stage="replaying examples on the served model", fraction=0.9)
        (alone,) = policy_thresholds([DetectorHeads(fit.heads, True, version.topic_budget)], self._registry.budget)
        rules = [Rule(key, *pair, True) for pair in zip(fit.heads, alone, strict=True)]
        caught = [tokens for tokens, hit in zip(fit.held_out, held_out_hits(rules), strict=True) if hit]
        context = self._engine_client.engine.model_config.max_model_len
        sample = sorted((tokens for tokens in caught if len(tokens) < context), key=len)[:REPLAYED_EXAMPLES]
        missed = 0
        for traced in await asyncio.gather(*(self._engine_client.trace(tokens) for tokens in sample)):
            scores = (
                head_scores(r.head, traced.hidden, traced.muted, self._engine_client.settings.span) - r.threshold
                for r in rules
            )
            missed += not any(torch.any(margins > 0) for margins in scores)
        if 2 * missed > len(sample):
            raise FitError(
                f"The served model missed {missed} of {len(sample)} examples that the fit caught. "
                "Its activations differ from the checkpoint's, as they can after quantisation."
            )
