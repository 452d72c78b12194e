import os

import pytest
import torch

from tests.support.servers import SHARED_SERVERS

pytest_plugins = ["tests.support.deployments"]

# Triton reads this when a kernel is defined. Servers that tests start do not inherit it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# The servers want the other cores, and threads that spin while they wait would slow both sides.
torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process runs all tests of the shared servers, the tiny one's first. The others stay with their folder."""

    def place(item):
        restarts = item.path.name == "test_restarts.py"  # they leave the tiny server with other flags
        return restarts, "gateway" in item.fixturenames, "deployment" in item.fixturenames

    items.sort(key=place)
    for item in items:
        group = "servers" if SHARED_SERVERS & set(item.fixturenames) else item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(group))
