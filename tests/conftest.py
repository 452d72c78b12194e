import gc
import os
from pathlib import Path

import pytest
import torch

from tests.support.servers import SHARED_SERVERS, group_of

pytest_plugins = ["tests.support.deployments"]

SERVERS = SHARED_SERVERS | {"erasure_server", "postgres"}
LONGEST_FIRST = ("gateway", "engine", "production", "tiny", "fleet", "detectors", "erase", "edit", "audit", "kernels")
QUICK_FOLDERS = {
    "audit",
    "cli",
    "control",
    "edit",
    "erase",
    "evidence",
    "formats",
    "models",
    "prepare",
    "store",
    "training",
}

# Triton reads this when a kernel is defined. Servers that tests start do not inherit it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# The servers want the other cores, and threads that spin while they wait would slow both sides.
torch.set_num_threads(1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries make a million lasting objects, which the garbage collector would visit again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="only the folders and tests that need no server or real model"
    )


def pytest_ignore_collect(collection_path, config):
    is_folder_of_tests = collection_path.is_dir() and collection_path.parent == Path(__file__).parent
    return (config.getoption("quick") and is_folder_of_tests and collection_path.name not in QUICK_FOLDERS) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Gives xdist the groups from the longest to the shortest, so that its two workers end together."""
    if config.getoption("quick"):
        slow = [item for item in items if item.get_closest_marker("slow") or SERVERS & set(item.fixturenames)]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]

    def order(item):
        group = group_of(item)
        restarts = item.path.name == "test_restarts.py"  # they leave the tiny server with other flags
        return (*LONGEST_FIRST, group).index(group), group, restarts

    items.sort(key=order)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
