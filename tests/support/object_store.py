"""A private MinIO server on a loopback port, and the libraries of the "stores" extra."""

import hashlib
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
from filelock import FileLock

from tests.support.programs import program
from tests.support.servers import ROOT, free_port, until

USER, PASSWORD = "lethegate", "only-for-tests"


def libraries():
    """A folder to import from, made once inside the virtual environment, whose python-dateutil they cannot share."""
    lock = ROOT / "requirements/stores.txt"
    target = Path(sys.prefix, f"stores-{hashlib.sha256(lock.read_bytes()).hexdigest()[:12]}")
    with FileLock(f"{target}.lock"):
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch:
                install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", f"{scratch}/site", "-r", lock]
                subprocess.run([sys.executable, "-m", "pip", *install], check=True)
                Path(scratch, "site").rename(target)
    return target


class ObjectStore:
    """Running once made."""

    def __init__(self, folder):
        address = f"127.0.0.1:{free_port()}"
        self.url, self.log = f"http://{address}", folder / "minio.log"
        # A client with these needs no cloud's metadata service, and no file of this user's.
        self.client_variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "absent"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "absent"),
        }
        variables = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_BROWSER": "off"}
        variables |= {"MINIO_UPDATE": "off", "HOME": str(folder), "PATH": os.environ["PATH"]}
        command = [program("minio"), "server", "--quiet", "--address", address, folder / "data"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        until(self._is_ready, 120)

    def close(self):
        self.process.kill()
        self.process.wait()

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()[-2000:]
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/minio/health/cluster").is_success
