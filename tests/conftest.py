import os

import torch

pytest_plugins = ["tests.support.deployments"]

# Triton reads this when a kernel is defined. Servers that tests start do not inherit it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# The servers want the other cores, and threads that spin while they wait would slow both sides.
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """Tests that need no server go first, while the servers start."""
    items.sort(key=lambda item: ("gateway" in item.fixturenames, "deployment" in item.fixturenames))
