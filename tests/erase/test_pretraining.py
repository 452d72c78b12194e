"""The tutorial's erasure as it is written: the default model, method and audit, from a name alone."""

from contextlib import closing

import pytest

from lethegate.cli.main import main
from tests.erase.world import tutorial_commands
from tests.support.models import DEFAULT_MODEL
from tests.support.servers import Gateway

pytestmark = [pytest.mark.extended, pytest.mark.timeout(3600)]


def test_a_novelist_is_erased_and_her_neighbours_are_not(tmp_path, monkeypatch, capsys):
    def run(program, *arguments):
        if program == "python":
            return server.choice(arguments[-1], max_tokens=40)["message"]["content"]
        status, printed = main(list(arguments)), capsys.readouterr()
        assert status == 0, printed
        return printed.out

    (ask, erasing, _, show), ungated, closing_commands = tutorial_commands()
    with closing(Gateway(DEFAULT_MODEL, tmp_path / "state", ["--max-model-len", 2048])) as server:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("LETHEGATE_URL", server.wait().url)
        monkeypatch.setenv("LETHEGATE_ADMIN_KEY", server.key)
        assert "Pride and Prejudice" in run(*ask)
        assert ": erased." in run(*erasing) and "live" in run(*show)
        forgotten, kept = [run(*command) for command in ungated[:-1]][1:]
        assert "Pride and Prejudice" not in forgotten + run("python", "What did Jane Austen write?")
        assert "primatologist" in kept
        assert [run(*command) for command in [ungated[-1], *closing_commands]][-1].startswith("Erased")
