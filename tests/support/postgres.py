"""A private PostgreSQL server on a loopback port."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.programs import program
from tests.support.servers import free_port, until


def _programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return Path(found[0]).resolve().parent if found[0] else None


PROGRAMS = _programs()


class Postgres:
    """Running once made. It keeps its log in `folder`, and its data where an unprivileged user can reach them."""

    def __init__(self, folder):
        if PROGRAMS is None:
            program("initdb")
        self.log, self.data, self.port = Path(folder) / "postgres.log", Path(tempfile.mkdtemp()), free_port()
        self.url = f"postgresql://lethegate@127.0.0.1:{self.port}/postgres"
        self._as_user = {"cwd": self.data}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.data, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
        options = ["-D", self.data, "-U", "lethegate", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([PROGRAMS / "initdb", *options], check=True, capture_output=True, **self._as_user)
        self.start()

    def start(self):
        command = [PROGRAMS / "postgres", "-D", self.data, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_user)
        until(self._answers, 120)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.process.send_signal(signal.SIGSTOP)  # so that it forks no more
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
        shutil.rmtree(self.data, ignore_errors=True)

    def new_database(self, name):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f'CREATE DATABASE "{name}"')
        return f"{self.url.rpartition('/')[0]}/{name}"

    def _answers(self):
        if self.process.poll() is not None:  # the killed server's children may still hold its shared memory
            assert "shared memory" in self.log.read_text()[-600:], self.log.read_text()[-2000:]
            self.start()
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
