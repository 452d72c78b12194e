"""Adding and removing checkpoints, and accepting or refusing a request to swap to one."""

import asyncio
from contextlib import suppress
from pathlib import Path

from lethegate.control.checkpoints.checkpoint_cache import CheckpointCache
from lethegate.control.checkpoints.file_watch import FileWatch
from lethegate.control.checkpoints.verification import CheckpointError
from lethegate.control.fleet.membership import Fleet
from lethegate.control.policy.checks import RejectedError
from lethegate.control.policy.registry import Registry
from lethegate.detectors.text.terms import TermMatcher
from lethegate.formats.checkpoints import BASE, Activation, Checkpoint, CheckpointList, Swap
from lethegate.store.checkpoints import CheckpointInUseError, CheckpointRecord, describe
from lethegate.store.connection import OvertakenError
from lethegate.store.swaps import SwapRecord, SwapRunningError

_REMOVED = "This checkpoint was removed. Add it again to use it."


class CheckpointService:
    def __init__(self, registry: Registry, fleet: Fleet, checkpoint_cache: CheckpointCache) -> None:
        self._registry, self._fleet, self._database = registry, fleet, registry.database
        self._checkpoint_cache = checkpoint_cache
        self._file_watch = FileWatch(checkpoint_cache.files_of)
        self._base_hash: asyncio.Task[str | None] | None = None

    async def described(self) -> dict[str, Checkpoint]:
        return await asyncio.to_thread(
            lambda: describe(self._database.checkpoints.all(), self._checkpoint_cache.base.source)
        )

    async def listing(self, tap_layer: int) -> CheckpointList:
        rollback_path = await asyncio.to_thread(self._database.swaps.rollback_path)
        self._base_hash = self._base_hash or asyncio.create_task(asyncio.to_thread(self._hash_base))
        known, newest = await self.described(), self._fleet.state.swap
        known[BASE].weights_sha256 = await asyncio.shield(self._base_hash)
        return CheckpointList(
            active=rollback_path[-1],
            previous=_previous(rollback_path, known),
            checkpoints=[one for one in known.values() if not one.removed_at],
            removed=[one for one in known.values() if one.removed_at],
            swap=self._shown(newest) if newest else None,
            stores=self._checkpoint_cache.stores,
            tap_layer=tap_layer,
        )

    async def listing_with_files(self, tap_layer: int) -> CheckpointList:
        listing, stored = await self.listing(tap_layer), await asyncio.to_thread(self._database.checkpoints.all)
        listed = [stored[one.id] for one in listing.checkpoints if one.id != BASE]
        found = await asyncio.to_thread(self._file_watch.known, listed)
        for checkpoint in listing.checkpoints:
            checkpoint.files = found.get(checkpoint.id, "present")  # the server started from the base model's
        return listing

    async def listed(self, checkpoint_id: str) -> Checkpoint:
        if (found := (await self.described()).get(checkpoint_id)) is None or found.removed_at:
            raise RejectedError(_REMOVED if found else "No checkpoint has this id.", status=404)
        return found

    async def swap(self, number: int) -> Swap:
        if (swap := await asyncio.to_thread(self._database.swaps.get, number)) is None:
            raise RejectedError("No swap has this number.", status=404)
        return self._shown(swap)

    async def add(self, source: str, actor: str) -> Checkpoint:
        stored = await self.inspect(source)
        added = await asyncio.to_thread(self._database.checkpoints.add, stored, actor)
        added.files = await asyncio.to_thread(self._file_watch.check, stored)
        return added

    async def inspect(self, source: str) -> CheckpointRecord:
        try:
            return await asyncio.to_thread(self._checkpoint_cache.inspect, source)
        except CheckpointError as error:
            raise RejectedError(str(error), "source") from None

    async def remove(self, checkpoint_id: str, actor: str) -> None:
        if (await self.listed(checkpoint_id)).id == BASE:
            raise RejectedError("The base model cannot be removed.", status=409)
        try:
            await asyncio.to_thread(self._database.checkpoints.remove, checkpoint_id, actor)
        except CheckpointInUseError:
            raise RejectedError("It is being served or swapped in. Activate another one first.", status=409) from None

    async def activate(self, checkpoint_id: str, request: Activation, actor: str, job: int | None = None) -> Swap:
        """`job` is the erasure that this approves."""
        target = await self.listed(checkpoint_id)
        rollback_path = await asyncio.to_thread(self._database.swaps.rollback_path)
        if target.id == rollback_path[-1]:
            raise RejectedError(f"Checkpoint {target.id} is active already.", status=409)
        await self._require_files(target.id)
        if not (target.audited or target.id == BASE or request.override):
            verdict = (
                "did not pass its newest audit of every subject" if target.audits else "has no audit of these bytes"
            )
            raise RejectedError(
                f"Checkpoint {target.id} {verdict}. Audit it and add it again, or give an override with your reason.",
                status=409,
            )
        return await self._begin(rollback_path, target.id, False, request, actor, job)

    async def roll_back(self, request: Activation, actor: str) -> Swap:
        rollback_path = await asyncio.to_thread(self._database.swaps.rollback_path)
        if (previous := _previous(rollback_path, await self.described())) is None:
            raise RejectedError("There is no earlier checkpoint to return to.", status=409)
        if not self._checkpoint_cache.has_copy(previous):  # a rollback needs no store if the copy is still here
            await self._require_files(previous)
        return await self._begin(rollback_path, previous, True, request, actor)

    async def fetch(self, checkpoint_id: str, afresh: bool = False) -> Path:
        stored = await asyncio.to_thread(self._database.checkpoints.all)
        return await asyncio.to_thread(
            self._checkpoint_cache.fetch, None if checkpoint_id == BASE else stored[checkpoint_id], afresh
        )

    async def tidy(self) -> None:
        """Keeps the copies of the active checkpoint, of where a rollback goes, and of a swap under way."""
        rollback_path, swap = await asyncio.to_thread(self._database.swaps.rollback_path), self._fleet.state.swap
        kept = [rollback_path[-1], _previous(rollback_path, await self.described()) or BASE]
        kept += [self._fleet.checkpoint, *([swap.checkpoint] if swap and swap.is_running else [])]
        await asyncio.to_thread(self._checkpoint_cache.keep_only, kept)

    async def _require_files(self, checkpoint_id: str) -> None:
        stored = (await asyncio.to_thread(self._database.checkpoints.all)).get(checkpoint_id)
        if stored and await asyncio.to_thread(self._file_watch.check, stored) == "gone":
            raise RejectedError(
                f"The files of checkpoint {checkpoint_id} are gone from its store. Put them back, or remove it.",
                status=409,
            )

    async def _begin(
        self,
        rollback_path: list[str],
        target: str,
        is_rollback: bool,
        request: Activation,
        actor: str,
        job: int | None = None,
    ) -> Swap:
        if request.expected_active not in (None, rollback_path[-1]):
            raise RejectedError(f"The active checkpoint is now {rollback_path[-1]}.", "expected_active", 409)
        if request.override:
            await asyncio.to_thread(self._check_reason, request.override)
        begin = self._database.swaps.begin
        try:
            swap = await asyncio.to_thread(begin, rollback_path, target, is_rollback, actor, request.override, job)
        except SwapRunningError:
            raise RejectedError("Another swap is under way. Wait for it to end.", status=409) from None
        except OvertakenError:
            raise RejectedError(_REMOVED, status=404) from None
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
                "Use the subject's key, which its page shows, or words that are neither.",
                "override",
            )

    def _shown(self, swap: SwapRecord) -> Swap:
        """It is done only when no replica can still answer from the old weights."""
        shown = Swap(**swap.model_dump())
        if swap.status == "done" and swap.revision > self._fleet.acknowledged:
            shown.status, shown.ended_at = "rolling", None
        return shown


def _previous(rollback_path: list[str], known: dict[str, Checkpoint]) -> str | None:
    """Where a rollback goes. It passes over checkpoints that were removed."""
    *earlier, active = rollback_path
    return next((one for one in reversed(earlier) if one != active and not known[one].removed_at), None)
