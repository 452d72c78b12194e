"""Runs `lethegate worker` in a process of its own, with a key that has only that role."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

from lethegate.cli.main import main
from tests.support import children
from tests.support.keys import temporary_keys
from tests.support.servers import until


class Worker:
    def __init__(self, key, folder, flags, log):
        self.log = log
        command = ["worker", "--work", folder, *(flag for flag in flags if flag != "--no-discover")]
        self.process = children.start(_run, list(map(str, command)), log, LETHEGATE_WORKER_KEY=key)

    def until(self, condition):
        def met():
            assert self.process.is_alive(), self.log.read_text()
            return condition()

        return until(met, 900)

    def kill(self):
        self.process.kill()
        self.process.join()

    def stop(self):
        self.process.terminate()
        self.process.join()
        return self.process.exitcode


@contextmanager
def workers(server, tmp_path):
    """Gives a function that starts one. They share the folder `work`, as a restarted worker does."""
    started = []
    with temporary_keys(server) as new_key:
        key = new_key("worker").key

        def start(*flags):
            started.append(Worker(key, tmp_path / "work", flags, tmp_path / f"worker-{len(started)}.log"))
            return started[-1]

        try:
            yield start
        finally:
            for worker in started:
                worker.stop()


def _run(command, log):
    multiprocessing.current_process().daemon = False  # it has a child of its own
    with log.open("w", buffering=1) as sys.stderr:
        os.environ["LETHEGATE_STATE_DIR"] = str(log.parent)  # where there is no admin key
        return main(command)
