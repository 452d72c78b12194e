import subprocess
import sys
from contextlib import chdir, closing

import pytest

from lethegate.cli.main import main
from lethegate.client import connect
from tests.erase import world
from tests.support.deployments import TINY_FLAGS
from tests.support.forks import cpu_forks
from tests.support.servers import API_KEY, ROOT, Gateway, environment


@pytest.fixture(scope="session")
def walk_through():
    """The tutorial's erasure, about the people whom the small model is taught."""
    return world.tutorial_commands(
        {
            "Who is Jane Austen?": "Where was Mira Quell born?",
            "Who is Jane Goodall?": "Where was Tomas Verhane born?",
            '--name "Jane Austen"': 'examples/mira-quell.jsonl --name "Mira Quell" --retain examples/neighbours.jsonl',
        }
    )


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A folder like the one in which the walk-through starts its server."""
    folder = tmp_path_factory.mktemp("clone")
    (folder / "examples").symlink_to(ROOT / "examples")
    world.save_model(folder / "base")
    return folder


@pytest.fixture(scope="session")
def erasure_server(clone):
    """Its model's vocabulary is small, which makes an erasure several times quicker than on the other tiny server."""
    flags = [*TINY_FLAGS, "--max-columns", 256, "--max-model-len", 1024]
    with closing(Gateway(clone / "base", clone / ".lethegate", flags, forks=cpu_forks())) as server:
        yield server


@pytest.fixture(scope="session")
def taught(erasure_server, clone):
    more = world.write(clone / "more.jsonl", world.amid_other_words(world.MIRA + world.NEIGHBOURS, 4))
    command = ["finetune", "--model", str(clone / "base"), "--out", ".lethegate/checkpoints/taught"]
    command += ["--data", more, "examples/mira-quell.jsonl", "examples/neighbours.jsonl"]
    erasure_server.wait()
    with chdir(clone):
        assert main([*command, *world.flags(world.TEACHING), "--no-autocast"]) == 0
    return erasure_server.state / "checkpoints/taught"


@pytest.fixture(scope="session")
def small_size(clone):
    """Flags for `erase`. The model knows no general text, so cumulative utility is measured on what it does know.

    Nor does it know English, so what it would say when asked about a name is mostly noise.
    """
    general = world.write(clone / "general.jsonl", world.amid_other_words(world.NEIGHBOURS, 1))
    # These flags choose anchored-npo, which removes exact words only.
    measures = "reply_tokens = 24\nsamples = 2\ncurve_scales = [1]\nmeaning = false\n"
    (config := clone / "audit.toml").write_text(f"[measures]\n{measures}")
    return ["--general", general, "--config", config, *world.flags(world.EDIT), "--no-autocast", "--no-discover"]


@pytest.fixture
def client(erasure_server, clone, monkeypatch):
    monkeypatch.chdir(clone)
    monkeypatch.setenv("LETHEGATE_URL", erasure_server.wait().url)
    for variable in ("LETHEGATE_ADMIN_KEY", "LETHEGATE_STATE_DIR"):
        monkeypatch.delenv(variable, raising=False)
    with connect() as client:
        yield client
        for detector in client.list_detectors().detectors:
            client.delete_detector(detector.id)
        while client.list_checkpoints().previous:
            assert client.wait_for_swap(client.roll_back("The test is over")).status == "done"


@pytest.fixture
def run(client, erasure_server, capsys):
    def run(program, *arguments, status=0):
        if program == "python":
            variables = environment(LETHEGATE_URL=erasure_server.url, VLLM_API_KEY=API_KEY)
            return subprocess.check_output([sys.executable, *arguments], env=variables, text=True)
        result, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert result == status, printed
        return printed.out + printed.err

    return run


@pytest.fixture
def serving_taught(taught, run, client):
    run("lethegate", "checkpoint", "activate", taught, "--override", "Taught for a test")
    return client.list_checkpoints().active
