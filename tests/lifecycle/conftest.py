"""A tiny random model with no SAE, with listed terms on, and with options that the shared gateway leaves alone."""

import pytest
import torch

from tests.support.models import save_random_model
from tests.support.servers import Gateway

FLAGS = ["--max-model-len", 512, "--max-num-seqs", 8, "--enforce-eager", "--hold-back", 2, "--max-columns", 33]
FLAGS += ["--refusal", "No comment.", "--refusal-style", "discreet"]
FLAGS += ["--gpu-memory-utilization", 0.1, "--kv-cache-memory-bytes", 2**28] if torch.cuda.is_available() else []


class Deployment:
    """A state folder and whichever server now runs on it."""

    def __init__(self, folder):
        self.model, self.state = save_random_model(folder / "model"), folder / "state"
        self.server = self.start()

    def start(self, *flags):
        return Gateway(self.model, self.state, [*FLAGS, *flags])

    def crash_and_restart(self, *flags):
        self.server.kill()
        self.server = self.start(*flags)
        return self.server


@pytest.fixture(scope="package")
def deployment(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("deployment"))
    yield deployment
    deployment.server.kill()


@pytest.fixture
def tiny(deployment):
    server = deployment.server.wait()
    yield server
    for detector in deployment.server.admin("GET", "detectors").json()["detectors"]:
        deployment.server.detector("DELETE", detector["id"])
