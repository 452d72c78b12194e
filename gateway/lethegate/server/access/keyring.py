"""The keys that this replica accepts: those it was started with, and a copy of the stored ones."""

import asyncio
import hashlib
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress

from lethegate.control.policy.rules import Policy
from lethegate.formats.access import INFERENCE_ROLES, KEY_PREFIX, Key
from lethegate.formats.state_dir import worker_key
from lethegate.server.access.caller import Caller
from lethegate.store.folder import StateError
from lethegate.store.keys import KeyStore, has_expired


def new_secret() -> str:
    return KEY_PREFIX + secrets.token_urlsafe(32)


def hashed(secret: str) -> str:
    """A stored secret has 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()


class Keyring:
    def __init__(self, store: KeyStore, admin_keys: Mapping[str, str], inference_keys: Sequence[str]) -> None:
        self.store = store
        self._configured = {
            hashed(key): Caller(f"admin-key-{number}", name, "admin")
            for number, (name, key) in enumerate(admin_keys.items(), 1)
        } | {
            hashed(key): Caller(f"api-key-{number}", f"api-key-{number}", "caller")
            for number, key in enumerate(inference_keys, 1)
        }
        if key := worker_key():
            self._configured[hashed(key)] = Caller("worker-key", "worker", "worker")
        self._stored: dict[str, Key] = {}
        self._version = -1
        self.caller_keys = len(inference_keys)  # how many can use the engine

    def __len__(self) -> int:
        return len(self._stored)

    def configured(self, secret: str) -> Caller | None:
        return self._configured.get(hashed(secret))

    def stored(self, secret: str) -> Caller | None:
        if (key := self._stored.get(hashed(secret))) is None or has_expired(key):
            return None
        return Caller(key.id, key.name, key.role, key.team, key.exempt, key.may_probe, key.requests_per_minute)

    def names_of(self, *roles: str) -> set[str]:
        return {one.name for one in self._in_force() if one.role in roles}

    def teams(self) -> set[str]:
        return {one.team for one in self._in_force() if one.team}

    async def follow(self, policy: Policy) -> None:
        """One of the registry's enforcers, so a replica acknowledges no policy before it has read its keys."""
        if policy.version > self._version:
            await self._load(policy.version)
        elif policy.version < self._version:  # a restored backup, or a failed swap, which must need no database
            with suppress(StateError):
                await self._load(policy.version)

    async def _load(self, version: int) -> None:
        self._stored, self._version = await asyncio.to_thread(self.store.unrevoked), version
        self.caller_keys = sum(one.role in INFERENCE_ROLES for one in self._in_force())

    def _in_force(self) -> list[Caller | Key]:
        return [*self._configured.values(), *(key for key in self._stored.values() if not has_expired(key))]
