"""Fits forget sets one at a time, and checks each on the served model before it goes live."""

import asyncio
from contextlib import suppress

import torch

from lethegate.control.fit_process import AbandonedError, FitProcess, explain_failure
from lethegate.control.registry import Registry
from lethegate.control.report import held_out_hits
from lethegate.detectors.calibration import Member, policy_thresholds
from lethegate.detectors.errors import FitError
from lethegate.detectors.scorer import head_scores
from lethegate.engine.link import EngineLink, GateFaultError
from lethegate.engine.placement import PolicyTooLargeError, Rule
from lethegate.formats.admin import Progress
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.traffic import Traffic
from lethegate.store.folder import StateError
from lethegate.store.records import Record, Version

REPLAYED_EXAMPLES = 6


class Jobs:
    def __init__(self, registry: Registry, fitter: FitProcess, link: EngineLink) -> None:
        self._registry, self._fitter, self._link = registry, fitter, link
        self._running: Record | None = None
        self._progress = Progress(stage="queued", fraction=0)
        self._refit_failed: set[str] = set()

    def progress(self, record: Record) -> Progress | None:
        if not self._is_due(record):
            return None
        if self._running is None:
            return Progress(stage=self._progress.stage, fraction=0)
        is_running = (self._running.key, self._running.newest) == (record.key, record.newest)
        return self._progress if is_running else Progress(stage="queued", fraction=0)

    async def run(self) -> None:
        # Done ahead, so that the first forget set need not wait for it. A failure shows again in that set's fit.
        with suppress(FitError):
            await self._fitter.prepare(self._registry.samples.active, self._watch)
        while True:
            self._registry.changed.clear()
            self._running, self._progress = None, Progress(stage="queued", fraction=0)
            due = [record for record in self._registry.records.values() if self._is_due(record)]
            if (traffic := self._registry.samples.pending) is not None:
                await self._recalibrate(traffic)
            elif due:
                # The server is not ready while a stale one waits. And today's request must not queue behind an import.
                self._running = max(due, key=lambda r: (self._registry.is_stale(r), r.updated_at))
                await self._attempt(self._running)
            else:
                await self._registry.changed.wait()

    def _is_due(self, record: Record) -> bool:
        return record.status == "fitting" or (self._registry.is_stale(record) and record.key not in self._refit_failed)

    def _watch(self, stage: str, fraction: float) -> bool:
        self._progress = Progress(stage=stage, fraction=0.9 * fraction)
        return self._running is None or self._registry.is_current(self._running)

    async def _recalibrate(self, traffic: Traffic) -> None:
        registry, fits = self._registry, {}

        def watch(stage: str, fraction: float) -> bool:
            self._progress = Progress(stage=stage, fraction=fraction)
            return registry.samples.pending is traffic

        try:
            await self._fitter.prepare(traffic, watch)
            for record in registry.records.values():
                if record.active and not registry.is_stale(record) and registry.samples.pending is traffic:
                    fits[record.key] = await self._fitter.recalibrate(record.active.fit, traffic, watch)
            await registry.activate_traffic(traffic, fits)
        except AbandonedError:
            pass
        except Exception as error:
            if self._link.engine.errored:
                raise
            with suppress(StateError):
                await registry.fail_traffic(traffic, explain_failure(error, StateError))

    async def _attempt(self, record: Record) -> None:
        is_new = record.status == "fitting"
        try:
            await self._fit(record, record.newest if is_new or not record.active else record.active.version)
        except AbandonedError:
            pass
        except Exception as error:
            if self._link.engine.errored:
                raise  # no fault of this set's, so a restart should try it again
            cause = explain_failure(error, PolicyTooLargeError, GateFaultError, StateError)
            if not is_new:
                self._refit_failed.add(record.key)
                cause = f"It could not be refitted for this model. {cause}"
            # A failed refit is not stored: the old fit is still good for the old model.
            with suppress(StateError):
                await self._registry.fail(record, cause, durable=is_new)

    async def _fit(self, record: Record, version: Version) -> None:
        forget_sets = await asyncio.to_thread(self._registry.database.forget_sets, record.key)
        if (forget_set := forget_sets.get(version.number)) is None:
            raise AbandonedError
        if (fit := self._reusable_fit(record, forget_sets, forget_set)) is None:
            fit = await self._fitter.fit(forget_set, self._registry.samples.active, self._watch)
            if fit.fingerprint != self._registry.fingerprint:
                raise FitError("The model's or the SAE's files changed since start-up. Restart the server.")
            self._progress = Progress(stage="replaying examples on the served model", fraction=0.9)
            (alone,) = policy_thresholds([Member(fit.heads, True, version.topic_budget)], self._registry.budget)
            await self._replay(fit, [Rule(record.key, *pair, True) for pair in zip(fit.heads, alone, strict=True)])
        await self._registry.activate(record, version.number, forget_set, fit)

    def _reusable_fit(self, record: Record, stored: dict[int, ForgetSet], wanted: ForgetSet) -> Fit | None:
        """A change of mode or budget alone needs no new fit."""
        if record.active is None or self._registry.is_stale(record):
            return None
        fitted = stored[record.active.version.number]
        settings = wanted.model_dump(include={"mode", "confirm_common_names"}) | {"topic_budget": wanted.topic_budget}
        return record.active.fit if fitted.model_copy(update=settings) == wanted else None

    async def _replay(self, fit: Fit, rules: list[Rule]) -> None:
        """The fit saw Transformers' activations. A quantised or drifted model may give others."""
        caught = [tokens for tokens, hit in zip(fit.held_out, held_out_hits(rules), strict=True) if hit]
        context = self._link.engine.model_config.max_model_len
        sample = sorted((tokens for tokens in caught if len(tokens) < context), key=len)[:REPLAYED_EXAMPLES]
        missed = 0
        for view in await asyncio.gather(*(self._link.trace(tokens) for tokens in sample)):
            scores = (
                head_scores(r.head, view.hidden, view.muted, self._link.settings.span) - r.threshold for r in rules
            )
            missed += not any(torch.any(margins > 0) for margins in scores)
        if 2 * missed > len(sample):
            raise FitError(
                f"The served model missed {missed} of {len(sample)} examples that the fit caught. "
                "Its activations differ from the checkpoint's, as they can after quantisation."
            )
