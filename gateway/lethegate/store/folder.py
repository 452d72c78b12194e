"""The state folder: one server at a time, readable only by its owner."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lethegate.formats.state_dir import ADMIN_KEY_FILE, key_in


class StateError(OSError):
    pass


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """The operating system drops the lock when the process dies, however it dies."""
    lock = FileLock(folder / "lock")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise StateError(f"Another server is using {folder}. Stop it, or pass another --state-dir.") from None
    except OSError as error:
        raise StateError(f"Cannot use {folder} as the state folder: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def generated_key(folder: Path) -> str:
    return key_in(folder / ADMIN_KEY_FILE)
