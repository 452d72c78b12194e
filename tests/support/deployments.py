"""The real servers that tests share."""

from contextlib import closing

import pytest
import torch

from lethegate.server.cpu_defaults import cpu_variables
from tests.support import models
from tests.support.forks import cpu_forks
from tests.support.postgres import Postgres
from tests.support.servers import SHARED_SERVERS, STOCK, Gateway, Server, group_of
from tests.support.subject import DETECTOR_ID, FORGET_SET
from tests.support.texts import CHUNK, CONTEXT

ON_GPU = torch.cuda.is_available()
# Short prefill chunks and a cache barely larger than one request, so that chunking and preemption come easily.
ENGINE_FLAGS = [
    *("--max-model-len", CONTEXT, "--max-num-batched-tokens", CHUNK, "--max-num-seqs", 16),
    *("--block-size", 32, "--num-gpu-blocks-override", CONTEXT // 32 + 4),
    *("--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--enable-prompt-tokens-details"),
]
CPU_DEFAULTS = ["--dtype", "float32", "--enforce-eager", "--kv-cache-memory-bytes", 2**30]
GPU_FLAGS = [
    *("--gpu-memory-utilization", 0.1, "--kv-cache-memory-bytes", 2**30),
    *("--compilation-config", '{"max_cudagraph_capture_size": 64}'),
]
TINY_FLAGS = [
    *("--max-model-len", 512, "--max-num-seqs", 32, "--enforce-eager", "--max-columns", 64),
    *("--kv-cache-memory-bytes", 2**26),
    *("--hold-back", 2, "--refusal", "No comment.", "--refusal-style", "discreet"),
    *("--context-mentions", "remove", "--drain-deadline", 4, "--max-pending-requests", 24),
    *("--max-choices", 512),  # for requests that must outlast a deadline
    # Random weights would fill a JSON reply with spaces.
    *("--structured-outputs-config", '{"backend": "xgrammar", "disable_any_whitespace": true}'),
    # The other servers cover each device's default runner and scheduler.
    *(["--no-async-scheduling", *GPU_FLAGS[:4]] if ON_GPU else []),
]


@pytest.fixture(autouse=True)
def start_servers_together(request):
    """Those of one group come up side by side."""
    if SHARED_SERVERS & set(request.fixturenames):
        group = [item for item in request.session.items if group_of(item) == group_of(request.node)]
        for name in sorted(SHARED_SERVERS & {name for item in group for name in item.fixturenames}):
            request.getfixturevalue(name)


@pytest.fixture(scope="session")
def served_model(tmp_path_factory):
    if models.OFFLINE_TOKENIZER:
        return models.save_random_model(tmp_path_factory.mktemp("model"), layers=8, width=512)
    return models.DEFAULT_MODEL


@pytest.fixture(scope="session")
def fault_switch(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "on"


@pytest.fixture(scope="session")
def gateway_process(served_model, fault_switch, tmp_path_factory):
    flags = [*ENGINE_FLAGS, "--no-listed-terms", "--worker-extension-cls", "tests.support.faults.Faults"]
    # The tiny servers fit on their engines. Transformers runs an opening that passages share once, and is quicker.
    flags += [*GPU_FLAGS, "--fit-device", "cuda"] if ON_GPU else ["--fit-device", "cpu"]
    state = tmp_path_factory.mktemp("gateway") / "state"
    with closing(Gateway(served_model, state, flags, FAULT_SWITCH=str(fault_switch))) as server:
        yield server


@pytest.fixture(scope="session")
def gateway(gateway_process):
    """The default model with one detector. Listed terms are off, so every refusal is the activations' work."""
    gateway_process.wait().register(DETECTOR_ID, **FORGET_SET)
    return gateway_process


@pytest.fixture(scope="session")
def stock_process(served_model, tmp_path_factory):
    flags = ["--model", served_model, "--host", "127.0.0.1", *ENGINE_FLAGS, *(GPU_FLAGS if ON_GPU else CPU_DEFAULTS)]
    variables = {} if ON_GPU else cpu_variables(eager=True)
    with closing(Server([*STOCK, *flags], tmp_path_factory.mktemp("stock") / "log", **variables)) as server:
        yield server


@pytest.fixture(scope="session")
def stock(stock_process):
    """vLLM alone, with the gateway's model and flags."""
    return stock_process.wait()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with closing(Postgres(tmp_path_factory.mktemp("postgres"))) as server:
        yield server


class Deployment:
    """A state folder and whichever server now runs on it."""

    def __init__(self, folder):
        self.model, self.state = models.save_random_model(folder / "model"), folder / "state"
        self.server = self.start()

    def start(self, *flags):
        return Gateway(self.model, self.state, [*TINY_FLAGS, *flags], forks=cpu_forks())

    def crash_and_restart(self, *flags):
        self.close()
        self.server = self.start(*flags)
        return self.server

    def close(self):
        self.server.close()


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    with closing(Deployment(tmp_path_factory.mktemp("deployment"))) as deployment:
        yield deployment


@pytest.fixture
def tiny(deployment):
    """A tiny random model with no SAE and no detectors, with listed terms on and discreet refusals."""
    yield deployment.server.wait()
    if keys := [detector["key"] for detector in deployment.server.admin("GET", "detectors").json()["detectors"]]:
        deployment.server.admin("POST", "cases/bulk", json={"action": "delete", "subjects": keys}).raise_for_status()
