"""This replica's place among those that share its database. Under SQLite it is a fleet of one, with no lease."""

import asyncio
import logging
import math
import secrets
import threading
import time
from contextlib import suppress

from lethegate.control.fleet.admission import Admission
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.store.folder import StateError
from lethegate.store.replicas import FleetState, ReplicaRecord

logger = logging.getLogger(f"vllm.{__name__}")

_POLL_SECONDS, _WAITING_POLL_SECONDS, _SOLO_POLL_SECONDS = 0.25, 0.05, 30.0

STOPPING = "This server is shutting down."
CUT_OFF = "This replica cannot confirm that its policy is current."
_STALE = "Detectors fitted for another model, SAE or chat template are not in force yet. The admin API lists them."
_OLD_WEIGHTS = "This replica has not loaded the active checkpoint yet."


class Fleet:
    def __init__(self, registry: Registry, admission: Admission, name: str, lease: float, checkpoint: str) -> None:
        self._registry, self._admission = registry, admission
        self._is_shared = registry.database.connection.is_shared
        self._lease = lease if self._is_shared else math.inf
        self.id, self.name = secrets.token_hex(6), name
        self.checkpoint = checkpoint  # what this replica's engine holds
        self.state = FleetState(-1, checkpoint, None, [])
        self.is_stopping = False
        self._moved_after: int | None = None  # how many swaps were done when this replica took its turn in the next
        self._acknowledged = -1
        self._recent_policies: list[PolicySnapshot] = []  # from the newest that was acknowledged on
        self._confirmed_at = -math.inf
        self._lapse: asyncio.TimerHandle | None = None
        self._lock = asyncio.Lock()
        # Cancelling a refresh does not stop its thread, which could then renew a lease that was given up.
        self._lease_lock, self._has_left = threading.Lock(), False

    @property
    def acknowledged(self) -> int:
        """The newest policy version that every replica with a lease enforces."""
        return self._acknowledged if self._is_shared else self._registry.policy.version

    @property
    def older_policies(self) -> list[PolicySnapshot]:
        """Those that another replica may still enforce."""
        is_alone = all(member.id == self.id for member in self.state.members)
        return [] if is_alone else [one for one in self._recent_policies if one is not self._registry.snapshot]

    @property
    def lag(self) -> float:
        """Seconds since this replica last knew that it was current."""
        return time.monotonic() - self._confirmed_at if self._is_shared else 0.0

    @property
    def lease_left(self) -> float | None:
        """Seconds for which this replica may serve without hearing from the database; None if it needs no lease."""
        return self._lease - self.lag if self._is_shared else None

    @property
    def fits_here(self) -> bool:
        """The oldest replica fits for all that read the same activations. Nobody fits during a swap."""
        state, own = self.state, (self.state.checkpoint, self._registry.snapshot.fingerprint)
        peers = [member.id for member in state.members if (member.checkpoint, member.fingerprint) == own]
        return peers[:1] == [self.id] and not (state.swap and state.swap.is_running)

    def obstacle(self) -> str | None:
        """Why this replica must not generate."""
        if self.is_stopping:
            return STOPPING
        if self.lag >= self._lease:
            return CUT_OFF
        # One that has taken its turn serves until the swap is committed or, after a failure, its turn to move back.
        is_ahead = self.checkpoint and self._moved_after == self.state.commits
        if self.checkpoint != self.state.checkpoint and not is_ahead:
            return _OLD_WEIGHTS
        return None if self._registry.snapshot.is_enforceable else _STALE

    def took_turn(self) -> None:
        self._moved_after = self.state.commits

    async def run(self) -> None:
        failing = False
        while True:
            # A slow refresh has used up part of the lease that it won, so the next one is due sooner.
            poll = _POLL_SECONDS if self._is_shared else _SOLO_POLL_SECONDS
            await asyncio.sleep(poll if failing else max(_WAITING_POLL_SECONDS, poll - self.lag))
            try:
                await self.refresh()
            except StateError as error:
                if not failing:
                    logger.error("%s", error)
                failing = True
            else:
                if failing:
                    logger.info("The database answers again.")
                failing = False

    async def refresh(self) -> None:
        """Renews the lease, catches up, and tells the others so."""
        async with self._lock:
            asked_at, state = time.monotonic(), await self._report()
            if state.version != self._registry.policy.version:
                await self._registry.catch_up()
                # The lease counts from the first report: only what came before that is sure to be enforced.
                state = await self._report()
            if state != self.state:
                self._registry.changed.set()
            self.state, self._confirmed_at = state, asked_at
            # It never falls: a replica that returns with an older version does not serve until it has caught up.
            lowest = min((member.policy_version for member in state.members), default=-1)
            self._acknowledged = min(max(self._acknowledged, lowest), state.version)
            self._note_policy()
            self._end_requests_when_the_lease_lapses()

    async def settle(self) -> None:
        """Returns once no replica can answer a request without the changes made so far."""
        # After one lease, a replica has either read them or stopped serving, even if the database is down by then.
        version, deadline = self._registry.policy.version, time.monotonic() + self._lease
        while self.acknowledged < version and time.monotonic() < deadline:
            with suppress(StateError):
                await self.refresh()
            await asyncio.sleep(_WAITING_POLL_SECONDS)

    async def leave(self) -> None:
        with suppress(StateError):  # then the lease runs out instead
            await asyncio.to_thread(self._give_up_lease)

    async def _report(self) -> FleetState:
        snapshot = self._registry.snapshot
        member = ReplicaRecord(
            id=self.id,
            name=self.name,
            policy_version=snapshot.policy.version,
            checkpoint=self.checkpoint,
            fingerprint=snapshot.fingerprint,
        )
        return await asyncio.to_thread(self._renew_lease, member)

    def _renew_lease(self, member: ReplicaRecord) -> FleetState:
        with self._lease_lock:
            if self._has_left:
                raise StateError(STOPPING)
            return self._registry.database.replicas.report(member, self._lease)

    def _give_up_lease(self) -> None:
        with self._lease_lock:
            self._has_left = True
            self._registry.database.replicas.leave(self.id)

    def _note_policy(self) -> None:
        newest = self._registry.snapshot
        recent = [*(one for one in self._recent_policies if one.policy.version < newest.policy.version), newest]
        acknowledged = sum(one.policy.version <= self._acknowledged for one in recent)
        self._recent_policies = recent[max(acknowledged - 1, 0) :]

    def _end_requests_when_the_lease_lapses(self) -> None:
        if self._lapse:
            self._lapse.cancel()
        if self._is_shared:
            loop = asyncio.get_running_loop()
            self._lapse = loop.call_later(self._lease - self.lag, self._admission.cut_short, CUT_OFF)
