"""Decides who may enter, and when. It runs in the primary API server alone, so a replica keeps one count."""

import asyncio
import logging
import math
from argparse import Namespace
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Literal

from lethegate.control.fleet.membership import CUT_OFF
from lethegate.control.plane import ControlPlane
from lethegate.formats.access import INFERENCE_ROLES, KEY_PREFIX, STAFF_ROLES, Role
from lethegate.server.access import flags, oidc
from lethegate.server.access.caller import ANONYMOUS, Caller, current_caller, current_demand
from lethegate.server.access.counters import Counters
from lethegate.server.access.keyring import Keyring
from lethegate.server.access.probing import LONGEST_GAP_SECONDS, Probing
from lethegate.server.access.roles import wrong_role
from lethegate.server.access.shares import Shares
from lethegate.server.call import Call, Failure, NotAdmittedError
from lethegate.store.counters import CounterStore
from lethegate.store.folder import StateError
from lethegate.store.keys import KeyStore

logger = logging.getLogger(f"vllm.{__name__}")

Reason = Literal["key", "role", "rate", "share", "probing"]

_NO_ADMIN_KEY = "The admin API needs an admin key or a sign-in token that is in force, as a bearer token."
_NO_KEY = "This needs an API key that is in force, as a bearer token or in x-api-key. Admin keys do not open inference."
_RATE_SECONDS = 60
_SWEEP_SECONDS = 600
_SILENT_SECONDS = 2  # after which the database is not waited for


class AccessControl:
    def __init__(self, args: Namespace, admin_keys: Mapping[str, str], plane: ControlPlane) -> None:
        connection, inference_keys = plane.registry.database.connection, flags.inference_keys(args)
        self._plane = plane
        self.keyring = Keyring(KeyStore(connection), admin_keys, inference_keys)
        self.approvals, self.second_person = plane.registry.database.approvals, bool(args.second_person)
        self.provider = oidc.Provider(settings) if (settings := flags.oidc_settings(args)) else None
        self.is_open = not (inference_keys or args.require_key)
        self._shared_counts = CounterStore(connection) if connection.is_shared else None
        self._counters = Counters(lambda: self._shared_counts if plane.fleet.lag < _SILENT_SECONDS else None)
        self._default_rate = args.requests_per_minute
        self.probing = Probing(args.probing_refusals, self._counters)
        room = plane.engine_client.engine.vllm_config.scheduler_config.max_num_seqs * args.data_parallel_size
        self._shares = Shares(args.max_running_per_key or max(room // 2, 1), max(args.max_pending_requests // 2, 1))
        self._signs_in_callers = settings is not None and any("caller" in own for own in settings.roles.values())
        self.turned_away: Counter[Reason] = Counter()
        self.slowed = 0
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        registry = self._plane.registry
        await self.keyring.follow(registry.policy)
        registry.enforcers.append(self.keyring.follow)
        self._tasks.add(asyncio.create_task(self._sweep()))
        if self.second_person and not self.provider and len(self.keyring.names_of("admin", "operator", "approver")) < 2:
            logger.warning("--second-person is on, and only one person has a key. Name two in LETHEGATE_ADMIN_KEYS.")

    async def enter(self, secrets: Sequence[str], roles: tuple[Role, ...]) -> Caller:
        is_staff = roles[0] in STAFF_ROLES
        family, caller = STAFF_ROLES if is_staff else INFERENCE_ROLES, None
        for secret in secrets:
            if (known := await self._holder(secret)) and (own := [role for role in family if role in known.roles]):
                caller = replace(known, role=own[0], further_roles=tuple(own[1:]))
                break
        # Clients insist on some key, so any will do on an open server. But a revoked one must not seem to work.
        if caller is None and not is_staff and self.is_open and not any(s.startswith(KEY_PREFIX) for s in secrets):
            caller = ANONYMOUS
        if caller is None:
            raise self._turn_away("key", Failure(401, _NO_ADMIN_KEY if is_staff else _NO_KEY))
        if not set(caller.roles) & set(roles):
            raise self._turn_away("role", Failure(403, wrong_role(caller, roles)))
        if limit := caller.requests_per_minute or (None if is_staff else self._default_rate):
            await self._count_request(caller.key_id, limit)
        return caller

    async def slow_down(self) -> None:
        """Before the current request takes a pending place, so that a prober's wait costs the others nothing."""
        wait = self.probing.take_turn(current_caller.get(), current_demand.get())
        if wait is None:
            cause = "Too many of your requests were refused, so they are now answered one at a time."
            raise self._turn_away("probing", Failure(429, cause, retry_after=LONGEST_GAP_SECONDS))
        if wait:
            self.slowed += 1
            await asyncio.sleep(wait)

    def turn(self) -> AbstractAsyncContextManager[None]:
        """The current request's turn within its key's share. A server's only caller may have all of it."""
        if self.keyring.caller_keys + self.is_open < 2 and not self._signs_in_callers:
            return nullcontext()
        return self._turn(current_caller.get().key_id)

    def count(self, call: Call) -> None:
        if call.refusal:
            self.count_refusal()

    def count_refusal(self) -> None:
        task = asyncio.create_task(self.probing.count_refusal(current_caller.get(), current_demand.get()))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @asynccontextmanager
    async def _turn(self, key_id: str) -> AsyncIterator[None]:
        if self._shares.is_full(key_id):
            raise self._turn_away("share", Failure(429, "This key has too many requests in progress."))
        async with self._shares.turn(key_id, current_demand.get().choices):
            yield

    async def _holder(self, secret: str) -> Caller | None:
        if caller := self.keyring.configured(secret):
            return caller
        if secret.startswith(KEY_PREFIX):
            if (left := self._plane.fleet.lease_left) is not None and left <= 0:  # it may have been revoked since
                raise NotAdmittedError(Failure(503, CUT_OFF))
            return self.keyring.stored(secret)
        if self.provider and oidc.looks_like_token(secret):
            try:
                return await self.provider.caller(secret)
            except NotAdmittedError as error:
                raise self._turn_away("role" if error.failure.status == 403 else "key", error.failure) from None
        return None

    async def _count_request(self, key_id: str, limit: int) -> None:
        count = self._counters.known(name := f"requests/{key_id}")
        # A key that is known to be at its limit costs the database nothing more.
        if count.total >= limit or (count := await self._counters.add(name, _RATE_SECONDS)).total > limit:
            seconds = max(math.ceil(count.ends_at - self._counters.clock()), 1)
            cause = f"This key is at its limit of {limit:,} requests a minute. Try again in {seconds} s."
            raise self._turn_away("rate", Failure(429, cause, retry_after=seconds))

    def _turn_away(self, reason: Reason, failure: Failure) -> NotAdmittedError:
        self.turned_away[reason] += 1
        return NotAdmittedError(failure)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with suppress(StateError):
                await asyncio.to_thread(self.approvals.expire)
                if self._shared_counts:
                    await asyncio.to_thread(self._shared_counts.sweep)
