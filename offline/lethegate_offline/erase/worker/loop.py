"""Claims jobs, and renews their lease while a child process does the work.

A child can be stopped at any point, and gives all of its memory back. This process never loads PyTorch, so it is safe
to fork.
"""

import multiprocessing
import os
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn, TypeVar

from filelock import FileLock, Timeout

from lethegate.client import AdminError
from lethegate.client.worker import WorkerClient, may_pass
from lethegate.formats.drafts import drafted
from lethegate.formats.erasure_jobs import Claim, Heartbeat, Lease
from lethegate_offline.data.stores import usable_store
from lethegate_offline.erase.worker.tasks import SCRATCH, Setup, carry_out

Result = TypeVar("Result")

_POLL_SECONDS = 1
_LOCK_SECONDS = 3  # a killed worker's child takes a moment to follow it


def work(client: WorkerClient, setup: Setup, name: str, batch_size: int) -> NoReturn:
    """Raises `AdminError` if its key is refused, and `ValueError` if its folder or the store cannot be used."""
    folder = setup.options.work
    with _identity(folder) as worker:
        claim = Claim(worker=worker, name=name, batch_size=batch_size)
        store = usable_store(setup.options.store, _patiently(client.list_checkpoints, setup.say).stores)
        setup.say("Waiting for erasures")
        try:
            while True:
                lease = _patiently(lambda: client.claim(claim), setup.say)
                if not lease or _supervise(client, lease, setup, store):
                    for scratch in folder.glob(f"{SCRATCH}-*"):
                        shutil.rmtree(scratch)
                if not lease:
                    time.sleep(_POLL_SECONDS)
        finally:
            with suppress(AdminError):
                client.leave(worker)


def _supervise(client: WorkerClient, lease: Lease, setup: Setup, store: str) -> bool:
    """Whether the lease has ended. If the child died, the next claim resumes its work."""
    setup.say(f"Claimed the {lease.task} for {', '.join(lease.subjects)}")
    context = multiprocessing.get_context("fork")
    news, reporter = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(client, lease, setup, store, reporter))
    child.start()
    reporter.close()
    beat, due = Heartbeat(), time.monotonic()
    try:
        while True:
            if news.poll(max(due - time.monotonic(), 0)):
                beat = news.recv()
            if time.monotonic() >= due:
                if not _renewed(client, lease, beat):
                    setup.say("The lease has ended")
                    return True
                due = time.monotonic() + _POLL_SECONDS
    except EOFError:
        child.join()
        if child.exitcode:
            setup.say(f"The {lease.task} died with status {child.exitcode}, perhaps for want of memory")
        return not child.exitcode
    finally:
        child.kill()
        child.join()
        news.close()


def _renewed(client: WorkerClient, lease: Lease, beat: Heartbeat) -> bool:
    """The work goes on while the server is away: the lease will say whether it still counts."""
    try:
        client.heartbeat(lease.id, beat)
    except AdminError as error:
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise
        return error.status != HTTPStatus.GONE
    return True


def _child(client: WorkerClient, lease: Lease, setup: Setup, store: str, reporter: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with client.under(lease.id) as leased:
        carry_out(leased, lease, setup, store, reporter.send)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _patiently(call: Callable[[], Result], say: Callable[[str], None]) -> Result:
    has_said = False
    while True:
        try:
            return call()
        except AdminError as error:
            if not may_pass(error):
                raise
            if not has_said:
                say(f"Waiting for the server. {error}")
            has_said = True
        time.sleep(_POLL_SECONDS)


@contextmanager
def _identity(folder: Path) -> Iterator[str]:
    """The folder's own id, since whoever has the folder can resume what it holds."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "worker.lock").acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise ValueError(f"Another worker is using {folder}. Give each its own with --work.") from None
    with lock:
        if not (file := folder / "worker-id").exists():
            with drafted(file) as draft:
                draft.write_text(secrets.token_hex(16), encoding="ascii")
        yield file.read_text(encoding="ascii").strip()
