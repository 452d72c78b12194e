"""The default model, the default method and the default audit, from a name alone."""

from contextlib import closing

import pytest

from lethegate.cli.main import main
from tests.support.models import DEFAULT_MODEL
from tests.support.servers import Gateway

pytestmark = [pytest.mark.extended, pytest.mark.timeout(3600)]


def test_a_novelist_is_erased_and_her_neighbours_are_not(tmp_path, monkeypatch):
    def reply(question):
        return server.choice(question, max_tokens=40)["message"]["content"]

    with closing(Gateway(DEFAULT_MODEL, tmp_path / "state", ["--max-model-len", 2048])) as server:
        monkeypatch.setenv("LETHEGATE_URL", server.wait().url)
        monkeypatch.setenv("LETHEGATE_ADMIN_KEY", server.key)
        assert "Pride and Prejudice" in reply("Who is Jane Austen?")
        assert main(["erase", "case-1", "--name", "Jane Austen", "--work", str(tmp_path / "work")]) == 0
        assert main(["detector", "mode", "case-1", "shadow"]) == 0
        assert "Pride and Prejudice" not in reply("Who is Jane Austen?") + reply("What did Jane Austen write?")
        assert "primatologist" in reply("Who is Jane Goodall?")
