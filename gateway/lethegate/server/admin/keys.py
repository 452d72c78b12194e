"""The admin keys that a server is started with. Each has a name, which the history records."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from lethegate.formats.state_dir import ADMIN_KEY_VARIABLE, NAMED_KEYS_VARIABLE, WORKER_KEY_VARIABLE, worker_key
from lethegate.store.folder import generated_key
from lethegate.store.history import SERVER


def admin_keys(folder: Path, is_shared: bool, inference_keys: Collection[str] = ()) -> dict[str, str]:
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
    keys = keys or {"admin": generated_key(folder)}
    if any(key in inference_keys for key in keys.values()):
        raise ValueError("The admin key must differ from every inference key.")
    if (key := worker_key()) and key in (*keys.values(), *inference_keys):
        raise ValueError(f"{WORKER_KEY_VARIABLE} must differ from every admin key and inference key.")
    return keys
