"""Where the server keeps its state, and where its clients look for the admin key."""

import os
from pathlib import Path

DEFAULT_STATE_DIR = Path(".lethegate")
STATE_DIR_VARIABLE = "LETHEGATE_STATE_DIR"
ADMIN_KEY_VARIABLE = "LETHEGATE_ADMIN_KEY"
NAMED_KEYS_VARIABLE = "LETHEGATE_ADMIN_KEYS"
WORKER_KEY_VARIABLE = "LETHEGATE_WORKER_KEY"
DATABASE_VARIABLE = "LETHEGATE_DATABASE"
SIGNING_KEY_VARIABLE = "LETHEGATE_SIGNING_KEY"
ADMIN_KEY_FILE = "admin.key"


def default_state_dir() -> Path:
    return Path(os.environ.get(STATE_DIR_VARIABLE) or DEFAULT_STATE_DIR)


def worker_key() -> str:
    """Empty if none is set. A server accepts it in the role `worker`, and `lethegate worker` uses it."""
    return os.environ.get(WORKER_KEY_VARIABLE, "").strip()
