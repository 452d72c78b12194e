"""Finds the server and its admin key."""

import os
from pathlib import Path

from lethegate.client.admin import AdminClient, AdminError
from lethegate.formats.state_dir import ADMIN_KEY_FILE, ADMIN_KEY_VARIABLE, default_state_dir

URL_VARIABLE = "LETHEGATE_URL"
DEFAULT_URL = "http://127.0.0.1:8000"


def connect(url: str | None = None, state_dir: Path | None = None) -> AdminClient:
    """Arguments win over the environment, and the environment over the defaults."""
    return AdminClient(server_url(url), admin_key(state_dir))


def server_url(url: str | None = None) -> str:
    return url or os.environ.get(URL_VARIABLE) or DEFAULT_URL


def admin_key(state_dir: Path | None = None) -> str:
    key = os.environ.get(ADMIN_KEY_VARIABLE)
    if not key:
        path = (state_dir or default_state_dir()) / ADMIN_KEY_FILE
        try:
            key = path.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise AdminError(
                f"No admin key ({path}: {error.strerror}). "
                f"Set {ADMIN_KEY_VARIABLE}, or give the server's state folder with --state-dir."
            ) from error
    return key.strip()
