"""Two replicas of a tiny random model on a PostgreSQL of their own, and ways of breaking each."""

import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import checkpoints
from tests.support.models import save_random_model
from tests.support.postgres import Postgres
from tests.support.servers import Gateway

LEASE, MOST_PENDING, CONTEXT = 10, 32, 512
FLAGS = [
    *("--max-model-len", CONTEXT, "--max-num-seqs", MOST_PENDING, "--kv-cache-memory-bytes", 2**26),
    *("--enforce-eager", "--max-columns", 512, "--disable-uvicorn-access-log"),
    *("--lease", LEASE, "--max-pending-requests", MOST_PENDING, "--drain-deadline", 90),
]


class Cluster:
    """`steady` lives through the whole run, so that its memory can be followed. `victim` is the one to kill."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder, self._cleanup, self._key = folder, cleanup, secrets.token_urlsafe()
        self._model = save_random_model(folder / "model")
        self.database = Postgres(folder)
        cleanup.callback(self.database.close)
        (folder / "store").mkdir()
        self.steady, self.victim = self.start("steady"), self.start("victim")

    def start(self, name: str) -> Gateway:
        flags = [*FLAGS, "--checkpoint-store", self._folder / "store", "--replica-name", name]
        variables = {"LETHEGATE_DATABASE": self.database.url, "LETHEGATE_ADMIN_KEY": self._key}
        server = Gateway(self._model, self._folder / name, flags, **variables)
        self._cleanup.callback(lambda: server.process.returncode is None and server.close())
        return server

    def add_checkpoint(self, seed: int) -> str:
        """It differs from the base model after the tap, so the same heads hold."""
        folder = checkpoints.noisy_copy(self._model, self._folder / "store" / str(seed), seed=seed)
        return checkpoints.add(self.steady, folder)


def engine_of(server: Gateway) -> psutil.Process:
    (engine,) = (child for child in psutil.Process(server.process.pid).children() if "EngineCor" in child.name())
    return engine


@contextmanager
def disk_full(*processes: psutil.Process) -> Iterator[None]:
    """No write to a file succeeds in these processes, or in those that they start."""

    def limit(size: str) -> None:
        for process in processes:
            with suppress(psutil.NoSuchProcess):  # as its owner: under root, PostgreSQL has another
                owner = {"user": process.uids().real, "group": process.gids().real}
                done = subprocess.run(["prlimit", f"--pid={process.pid}", f"--fsize={size}:"], **owner)
                if process.is_running():
                    done.check_returncode()

    limit("0")
    try:
        yield
    finally:
        limit("unlimited")
