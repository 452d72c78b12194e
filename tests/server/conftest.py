"""Two real servers with the same model and flags, shared by the tests: Lethegate, and stock vLLM to compare with."""

import pytest
import torch

from lethegate.server.arguments import cpu_variables
from tests.support import models
from tests.support.servers import STOCK, Gateway, Server
from tests.support.subject import DETECTOR_ID, FORGET_SET
from tests.support.texts import CHUNK, CONTEXT

# Short prefill chunks and a cache barely larger than one request, so that chunking and preemption come easily.
ENGINE_FLAGS = [
    *("--max-model-len", CONTEXT, "--max-num-batched-tokens", CHUNK, "--max-num-seqs", 16),
    *("--block-size", 32, "--num-gpu-blocks-override", CONTEXT // 32 + 4),
    *("--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--enable-prompt-tokens-details"),
]
CPU_DEFAULTS = ["--dtype", "float32", "--enforce-eager", "--kv-cache-memory-bytes", 2**30]
ON_GPU = torch.cuda.is_available()
GPU_FLAGS = [
    "--gpu-memory-utilization",
    0.2,
    "--kv-cache-memory-bytes",
    2**30,
    "--compilation-config",
    '{"max_cudagraph_capture_size": 64}',
]


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    if models.OFFLINE_TOKENIZER:
        return models.save_random_model(tmp_path_factory.mktemp("model"), layers=8, width=512)
    return models.DEFAULT_MODEL


@pytest.fixture(scope="session")
def fault_switch(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "on"


@pytest.fixture(scope="package")
def gateway(model, fault_switch, tmp_path_factory):
    """Listed terms are off, so every refusal here is the activations' work."""
    flags = [*ENGINE_FLAGS, "--no-listed-terms", "--worker-extension-cls", "tests.support.faults.Faults"]
    flags += [*GPU_FLAGS, "--fit-device", "cuda"] if ON_GPU else []
    server = Gateway(model, tmp_path_factory.mktemp("gateway") / "state", flags, FAULT_SWITCH=str(fault_switch))
    try:
        server.wait().register(DETECTOR_ID, **FORGET_SET)
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="module")
def stock(model, tmp_path_factory):
    command = [*STOCK, "--model", model, "--host", "127.0.0.1", *ENGINE_FLAGS, *(GPU_FLAGS if ON_GPU else CPU_DEFAULTS)]
    server = Server(command, tmp_path_factory.mktemp("stock") / "log", **({} if ON_GPU else cpu_variables(eager=True)))
    try:
        yield server.wait()
    finally:
        server.kill()
