"""Takes this replica's steps of a swap. The swap itself lives in the database, so a kill leaves one whole version.

One replica prepares: it verifies the files and rechecks the detectors, while all go on serving. Then each in turn
drains, loads and proves the weights, and the last commits before it lets a request through. After a failure, those
that had moved go back, again one at a time.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

from torch import Tensor

from lethegate.control import recheck
from lethegate.control.catalogue import Catalogue
from lethegate.control.fit_process import FitProcess, explain_failure
from lethegate.control.fleet import Fleet
from lethegate.control.proof import ProofError, WeightProof
from lethegate.control.registry import Registry
from lethegate.control.turnstile import Turnstile
from lethegate.control.verification import CheckpointError
from lethegate.engine.link import EngineLink
from lethegate.engine.placement import PolicyTooLargeError
from lethegate.engine.weights import load_weights
from lethegate.formats.checkpoints import BASE
from lethegate.store.connection import OvertakenError
from lethegate.store.folder import StateError
from lethegate.store.swaps import SwapRecord

logger = logging.getLogger(f"vllm.{__name__}")

_INTERRUPTED = "The replica that was working on it stopped, or lost its database."
_OUTLASTED = "The model's weights are being replaced, and this request outlasted the deadline. Send it again."


class MixedWeightsError(Exception):
    """Neither checkpoint could be proven, so the engine must not serve again."""


class Swapper:
    def __init__(
        self,
        registry: Registry,
        fleet: Fleet,
        catalogue: Catalogue,
        link: EngineLink,
        fitter: FitProcess,
        proof: WeightProof,
        turnstile: Turnstile,
        deadline: float,
    ) -> None:
        self._registry, self._fleet, self._catalogue, self._link = registry, fleet, catalogue, link
        self._turnstile, self._deadline, self._swaps = turnstile, deadline, registry.database.swaps
        self.fitter = fitter  # always for the weights being served
        self.outcomes: Counter[str] = Counter()
        self.last_pause = 0.0
        self._proof = proof
        self._unrecorded: dict[int, str] = {}  # by swap: a failure that the database could not take

    async def step(self) -> bool:
        """Whether there was anything for this replica to do. Raises StateError if it should be tried again."""
        fleet = self._fleet
        _, active, swap, members, _ = fleet.state
        running = swap if swap and swap.is_running else None
        wanted = running.checkpoint if running and running.status == "rolling" else active
        behind = [member.id for member in members if member.checkpoint != wanted]
        everyone = [member.id for member in members]
        try:
            if running and running.worker:
                if running.worker in everyone and running.worker != fleet.id:
                    return False
                await self._fail(running, self._unrecorded.get(running.number, _INTERRUPTED))
            elif fleet.is_stopping or (behind or everyone)[:1] != [fleet.id]:
                return False
            elif running and (running.status == "rolling" or not behind):
                await self._work_on(await asyncio.to_thread(self._swaps.claim, running, fleet.id))
            elif fleet.checkpoint != active:
                await self._catch_up(active)
            else:
                return False
        except OvertakenError:
            pass
        await fleet.refresh()
        await self._catalogue.tidy()
        return True

    async def _work_on(self, swap: SwapRecord) -> None:
        async def end_turn(pause: float) -> None:
            await self._fleet.refresh()  # the others must see which weights this replica holds
            await asyncio.to_thread(self._swaps.end_turn, swap, self._fleet.name, pause)
            self._fleet.took_turn()

        try:
            if swap.status == "preparing":
                await self._prepare(swap)
            elif self._fleet.checkpoint == swap.checkpoint:
                await end_turn(0.0)
            else:
                await self._switch(swap.checkpoint, end_turn, must_enforce=self._registry.view.is_enforceable)
        except (MixedWeightsError, OvertakenError):
            raise
        except Exception as error:
            if self._link.engine.errored:
                raise
            safe = CheckpointError, ProofError, PolicyTooLargeError, StateError
            self._unrecorded = {swap.number: explain_failure(error, *safe, work="The swap")}
            await self._fail(swap, self._unrecorded[swap.number])

    async def _fail(self, swap: SwapRecord, cause: str) -> None:
        await asyncio.to_thread(self._swaps.fail, swap, cause)
        self.outcomes["failed"] += 1
        logger.error("Swap %d failed, and checkpoint %s stays active. %s", swap.number, swap.previous, cause)

    async def _catch_up(self, active: str) -> None:
        try:
            await self._switch(active, lambda pause: asyncio.sleep(0), must_enforce=False)
        except (StateError, MixedWeightsError):
            raise
        except Exception as error:  # it would hold up every replica after it, and a restart loads the right weights
            raise MixedWeightsError(f"This replica cannot load the active checkpoint: {error}") from error

    async def _prepare(self, swap: SwapRecord) -> None:
        folder = await self._catalogue.fetch(swap.checkpoint, afresh=not swap.is_rollback)
        await self._registry.catch_up()
        view = await recheck.recheck(self._registry, self.fitter, self.fitter.on(folder), swap.checkpoint)
        known = await self._catalogue.described()
        target = known[swap.checkpoint]
        unaudited = not (target.audited or swap.is_rollback or target.id == BASE)
        exposed = recheck.exposed(view, known[swap.previous], target)
        if unaudited and not swap.override:
            raise CheckpointError(f"Checkpoint {target.id} has failed an audit since the swap was accepted.")
        if exposed and not swap.override:
            raise CheckpointError(
                f"It would leave {len(exposed)} of the subjects neither erased nor verifiably blocked "
                f"(keys: {', '.join(exposed[:10])}). Give each a fitted, blocking detector, or an override."
            )
        await asyncio.to_thread(self._swaps.start_rolling, swap, unaudited, exposed)

    async def _switch(self, target: str, commit: Callable[[float], Awaitable[None]], must_enforce: bool) -> None:
        """On any error but MixedWeightsError, the old weights and policy serve on."""
        registry, fleet, link = self._registry, self._fleet, self._link
        previous = fleet.checkpoint
        folder, old_folder = await self._catalogue.fetch(target), await self._catalogue.fetch(previous)
        fitter = self.fitter.on(folder)
        old_scores, scores = await self._proof.expectations(self.fitter, fitter)
        staged = await registry.stage((await fitter.describe())[0])
        if must_enforce and staged and not staged.is_enforceable:
            raise CheckpointError("Some detectors have no heads for this replica's settings on the new weights.")

        logger.info("Draining, to load checkpoint %s.", target)
        async with self._turnstile.closed(self._deadline, _OUTLASTED):
            drained_at, old_view = time.monotonic(), registry.view
            try:
                reading = await load_weights(link, folder)
                await self._proof.check(scores)
                await registry.catch_up(staged)
                fleet.checkpoint = target
                await commit(time.monotonic() - drained_at)
            except Exception:
                fleet.checkpoint = ""  # nothing is served until the old weights are proven again
                await self._restore(old_folder, old_scores)
                await registry.revert_to(old_view)
                fleet.checkpoint = previous
                raise
            self.fitter, self.last_pause = fitter, time.monotonic() - drained_at
        self.outcomes["done"] += 1
        logger.info(
            "Serving checkpoint %s after a pause of %.3f s, %.3f s of it reading.", target, self.last_pause, reading
        )

    async def _restore(self, folder: Path, scores: Tensor) -> None:
        try:
            await load_weights(self._link, folder)
            await self._proof.check(scores)
        except Exception as error:
            raise MixedWeightsError("A swap failed, and the old weights could not be restored.") from error
