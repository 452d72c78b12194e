"""Keeps track of whose files are still in their stores, without letting a slow store hold up a listing."""

import threading
import time
from collections.abc import Callable, Collection

from lethegate.formats.checkpoints import Files
from lethegate.store.checkpoints import CheckpointRecord

_WAIT_SECONDS = 0.5
_REMOTE_SECONDS = 60  # between two sweeps of the object stores, which charge for each listing


class FileWatch:
    """Methods block."""

    def __init__(self, look: Callable[[CheckpointRecord], Files]) -> None:
        self._look = look
        self._found: dict[tuple[str, str], Files] = {}
        self._sweeps: dict[bool, tuple[threading.Thread, float]] = {}  # of folders, and of object stores
        self._lock = threading.Lock()

    def check(self, stored: CheckpointRecord) -> Files:
        """Asks the store now, however long that takes."""
        found = self._found[_identity(stored)] = self._look(stored)
        return found

    def known(self, stored: Collection[CheckpointRecord]) -> dict[str, Files]:
        """By id. What a store does not answer in time stays as it was last seen."""
        with self._lock:
            for is_remote in (False, True):
                self._sweep_if_due([one for one in stored if ("://" in one.source) == is_remote], is_remote)
            sweeps = list(self._sweeps.values())
        for thread, began in sweeps:
            thread.join(max(0, began + _WAIT_SECONDS - time.monotonic()))
        return {one.id: self._found.get(_identity(one), "unknown") for one in stored}

    def _sweep_if_due(self, stored: list[CheckpointRecord], is_remote: bool) -> None:
        if last := self._sweeps.get(is_remote):
            is_fresh = is_remote and time.monotonic() < last[1] + _REMOTE_SECONDS
            if last[0].is_alive() or (is_fresh and all(_identity(one) in self._found for one in stored)):
                return
        if stored:
            # A daemon, since a store that never answers must neither use up a pool nor keep the server from stopping.
            thread = threading.Thread(target=lambda: list(map(self.check, stored)), daemon=True)
            thread.start()
            self._sweeps[is_remote] = thread, time.monotonic()


def _identity(stored: CheckpointRecord) -> tuple[str, str]:
    return stored.id, stored.source
