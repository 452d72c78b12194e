import os
import subprocess

import pytest

from tests.support.programs import program
from tests.support.servers import ROOT


@pytest.fixture(scope="session")
def tool(tmp_path_factory):
    """Runs helm or docker-compose with none of this user's settings, so that neither knows a cluster or an engine."""
    home = tmp_path_factory.mktemp("home")

    def run(name, *arguments, **variables):
        variables |= {"PATH": os.environ["PATH"], "HOME": str(home), "DOCKER_HOST": f"unix://{home}/none"}
        command = [program(name), *map(str, arguments)]
        return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, timeout=120)

    return run
