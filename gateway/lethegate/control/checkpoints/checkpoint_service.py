"""Adding checkpoints, and accepting or refusing a request to swap to one."""

import asyncio
from contextlib import suppress
from pathlib import Path

from lethegate.control.checkpoints.checkpoint_cache import CheckpointCache
from lethegate.control.checkpoints.verification import CheckpointError
from lethegate.control.fleet.membership import Fleet
from lethegate.control.policy.checks import RejectedError
from lethegate.control.policy.registry import Registry
from lethegate.detectors.text.terms import TermMatcher
from lethegate.formats.checkpoints import BASE, Activation, Checkpoint, CheckpointList, Swap
from lethegate.store.checkpoints import CheckpointRecord, describe
from lethegate.store.swaps import SwapRecord, SwapRunningError


class CheckpointService:
    def __init__(self, registry: Registry, fleet: Fleet, checkpoint_cache: CheckpointCache) -> None:
        self._registry, self._fleet, self._database = registry, fleet, registry.database
        self._checkpoint_cache = checkpoint_cache
        self._base_hash: asyncio.Task[str | None] | None = None

    async def described(self) -> dict[str, Checkpoint]:
        return await asyncio.to_thread(
            lambda: describe(self._database.checkpoints.all(), self._checkpoint_cache.base.source)
        )

    async def listing(self, tap_layer: int) -> CheckpointList:
        *earlier, active = await asyncio.to_thread(self._database.swaps.rollback_path)
        self._base_hash = self._base_hash or asyncio.create_task(asyncio.to_thread(self._hash_base))
        known, newest = await self.described(), self._fleet.state.swap
        known[BASE].weights_sha256 = await asyncio.shield(self._base_hash)
        return CheckpointList(
            active=active,
            previous=earlier[-1] if earlier else None,
            checkpoints=list(known.values()),
            swap=self._shown(newest) if newest else None,
            stores=self._checkpoint_cache.stores,
            tap_layer=tap_layer,
        )

    async def swap(self, number: int) -> Swap:
        if (swap := await asyncio.to_thread(self._database.swaps.get, number)) is None:
            raise RejectedError("No swap has this number.", status=404)
        return self._shown(swap)

    async def add(self, source: str, actor: str) -> Checkpoint:
        return await asyncio.to_thread(self._database.checkpoints.add, await self.inspect(source), actor)

    async def inspect(self, source: str) -> CheckpointRecord:
        try:
            return await asyncio.to_thread(self._checkpoint_cache.inspect, source)
        except CheckpointError as error:
            raise RejectedError(str(error), "source") from None

    async def activate(self, checkpoint_id: str, request: Activation, actor: str) -> Swap:
        if (target := (await self.described()).get(checkpoint_id)) is None:
            raise RejectedError("No checkpoint has this id.", status=404)
        rollback_path = await asyncio.to_thread(self._database.swaps.rollback_path)
        if target.id == rollback_path[-1]:
            raise RejectedError(f"Checkpoint {target.id} is active already.", status=409)
        if not (target.audited or target.id == BASE or request.override):
            verdict = (
                "did not pass its newest audit of every subject" if target.audits else "has no audit of these bytes"
            )
            raise RejectedError(
                f"Checkpoint {target.id} {verdict}. Audit it and add it again, or give an override with your reason.",
                status=409,
            )
        return await self._begin(rollback_path, target.id, False, request, actor)

    async def roll_back(self, request: Activation, actor: str) -> Swap:
        rollback_path = await asyncio.to_thread(self._database.swaps.rollback_path)
        if len(rollback_path) == 1:
            raise RejectedError("There is no earlier checkpoint to return to.", status=409)
        return await self._begin(rollback_path, rollback_path[-2], True, request, actor)

    async def fetch(self, checkpoint_id: str, afresh: bool = False) -> Path:
        stored = await asyncio.to_thread(self._database.checkpoints.all)
        return await asyncio.to_thread(
            self._checkpoint_cache.fetch, None if checkpoint_id == BASE else stored[checkpoint_id], afresh
        )

    async def tidy(self) -> None:
        """Keeps the copies of the active checkpoint, of where a rollback goes, and of a swap under way."""
        kept, swap = (await asyncio.to_thread(self._database.swaps.rollback_path))[-2:], self._fleet.state.swap
        kept += [self._fleet.checkpoint, *([swap.checkpoint] if swap and swap.is_running else [])]
        await asyncio.to_thread(self._checkpoint_cache.keep_only, kept)

    async def _begin(
        self, rollback_path: list[str], target: str, is_rollback: bool, request: Activation, actor: str
    ) -> Swap:
        if request.expected_active not in (None, rollback_path[-1]):
            raise RejectedError(f"The active checkpoint is now {rollback_path[-1]}.", "expected_active", 409)
        if request.override:
            await asyncio.to_thread(self._check_reason, request.override)
        begin = self._database.swaps.begin
        try:
            swap = await asyncio.to_thread(begin, rollback_path, target, is_rollback, actor, request.override)
        except SwapRunningError:
            raise RejectedError("Another swap is under way. Wait for it to end.", status=409) from None
        await self._fleet.refresh()
        return self._shown(swap)

    def _hash_base(self) -> str | None:
        with suppress(CheckpointError, OSError):  # adding a checkpoint then says why
            return self._checkpoint_cache.base.weights_sha256
        return None

    def _check_reason(self, reason: str) -> None:
        if not reason.isprintable():
            raise RejectedError("The reason should be one line of printable text.", "override")
        records = self._registry.records.values()
        names = [name for record in records for name in (record.id, *record.enforced_names)]
        if TermMatcher({"": names}).find(reason):
            raise RejectedError(
                "The reason holds a subject's name or a detector's id, which every operator could read until a purge. "
                "Use the detector's key, or a ticket number.",
                "override",
            )

    def _shown(self, swap: SwapRecord) -> Swap:
        """It is done only when no replica can still answer from the old weights."""
        shown = Swap(**swap.model_dump())
        if swap.status == "done" and swap.revision > self._fleet.acknowledged:
            shown.status, shown.ended_at = "rolling", None
        return shown
