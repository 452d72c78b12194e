"""Where the server keeps its state, and where its clients look for the admin key."""

import os
import secrets
from pathlib import Path

from filelock import FileLock

DEFAULT_STATE_DIR = Path(".lethegate")
STATE_DIR_VARIABLE = "LETHEGATE_STATE_DIR"
ADMIN_KEY_VARIABLE = "LETHEGATE_ADMIN_KEY"
NAMED_KEYS_VARIABLE = "LETHEGATE_ADMIN_KEYS"
WORKER_KEY_VARIABLE = "LETHEGATE_WORKER_KEY"
WORKER_KEY_FILE_VARIABLE = "LETHEGATE_WORKER_KEY_FILE"
DATABASE_VARIABLE = "LETHEGATE_DATABASE"
SIGNING_KEY_VARIABLE = "LETHEGATE_SIGNING_KEY"
ADMIN_KEY_FILE = "admin.key"


def default_state_dir() -> Path:
    return Path(os.environ.get(STATE_DIR_VARIABLE) or DEFAULT_STATE_DIR)


def worker_key() -> str:
    """Empty if none is set. A server accepts it in the role `worker`, and `lethegate worker` uses it."""
    key, file = os.environ.get(WORKER_KEY_VARIABLE, "").strip(), os.environ.get(WORKER_KEY_FILE_VARIABLE)
    if key or not file:
        return key
    with FileLock(f"{file}.lock"):  # the server and the worker may start at once
        return key_in(Path(file))


def key_in(file: Path) -> str:
    """Makes one if the file is missing or empty."""
    file.touch(mode=0o600)
    if not file.read_text().strip():
        file.write_text(secrets.token_urlsafe(32) + "\n")
    return file.read_text().strip()
