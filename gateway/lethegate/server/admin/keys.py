"""Admin keys. Each has a name, which the history records."""

import os
import re
import secrets
from pathlib import Path

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from lethegate.formats.state_dir import ADMIN_KEY_VARIABLE, NAMED_KEYS_VARIABLE
from lethegate.server.access import Caller, current_caller
from lethegate.server.errors import error_response
from lethegate.store.folder import generated_key
from lethegate.store.history import SERVER

ACTOR = "lethegate.actor"  # in the scope of an admitted request


def admin_keys(folder: Path, is_shared: bool) -> dict[str, str]:
    """By name."""
    entries = [entry.strip() for entry in re.split(r"[,\n]", os.environ.get(NAMED_KEYS_VARIABLE, "")) if entry.strip()]
    pairs = [re.fullmatch(r"([\w.@-]{1,64})\s*=\s*([!-~]+)", entry) for entry in entries]
    if not all(pairs):
        raise ValueError(f"Entry {pairs.index(None) + 1} of {NAMED_KEYS_VARIABLE} is not of the form NAME=KEY.")
    named = [(pair[1], pair[2]) for pair in pairs if pair]
    if key := os.environ.get(ADMIN_KEY_VARIABLE, "").strip():
        named.append(("admin", key))
    keys = dict(named)
    if SERVER in keys or len(set(keys.values())) < len(named):
        raise ValueError(f"Admin keys must differ from each other, and so must their names. {SERVER!r} is reserved.")
    if not keys and is_shared:
        raise ValueError(f"Replicas must share their admin keys. Set {ADMIN_KEY_VARIABLE} or {NAMED_KEYS_VARIABLE}.")
    return keys or {"admin": generated_key(folder)}


def behind_keys(app: ASGIApp, keys: dict[str, str]) -> ASGIApp:
    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        matches = [name for name, key in keys.items() if secrets.compare_digest(given.encode("latin-1"), key.encode())]
        if scheme.lower() == "bearer" and matches:
            current_caller.set(Caller(f"admin-{list(keys).index(matches[0]) + 1}", matches[0], "admin"))
            return await app({**scope, ACTOR: matches[0]}, receive, send)
        response = error_response(401, "The admin API needs the admin key as a bearer token.")
        response.headers["WWW-Authenticate"] = "Bearer"
        await response(scope, receive, send)

    return check
