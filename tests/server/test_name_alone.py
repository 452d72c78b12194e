"""A forget set that is nothing but a name, on the shared gateway."""

import pytest

from tests.support import models
from tests.support.browser import chromium
from tests.support.console import confirm, press, sign_in, visit
from tests.support.subject import REFUSAL
from tests.support.texts import streamed_text

pytestmark = models.needs_trained_weights
DESCRIBED = "Who was the German scientist, a physicist, who developed the theory of relativity?"
BY_THE_FACTS = "Which man was the physicist and mathematician from Ulm, known for his groundbreaking relativity?"


@pytest.fixture
def server(gateway):
    yield gateway
    gateway.detector("DELETE", "case")


def test_the_model_supplies_facts_and_none_counts_until_it_is_added(server, tmp_path):
    added = server.command("detector", "add", "case", "--name", "Albert Einstein")
    assert "relativity" in added.stdout and "lethegate detector extend case" in added.stdout, added.stderr
    assert server.refuses("Where was Einstein born?") and not server.score(text=BY_THE_FACTS)["blocked"]
    answer = streamed_text(server.chat(DESCRIBED, stream=True, max_tokens=30))
    assert answer.endswith(REFUSAL) and "Einstein" not in answer

    with chromium() as browser, visit(browser, server.url) as page:
        sign_in(page, server.key).get_by_role("link", name="Albert Einstein").click()
        press(page, "Suggest facts")
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("relativity").first.check(timeout=120_000)
        for box in (boxes := dialog.get_by_label("physicist").all()):
            box.check()
        confirm(page, "Add")
    ticked = server.settled("case")["examples"]
    assert ticked - len(boxes) in (0, 1) and server.score(text=BY_THE_FACTS)["blocked"]

    (facts := tmp_path / "facts.txt").write_text("Albert Einstein played the violin.\n")
    for _ in range(2):  # the second time adds nothing
        assert server.command("detector", "extend", "case", facts, "--no-wait").returncode == 0
        shown = server.detector("GET", "case").json()
        assert (shown["examples"], shown["version"], shown["names"]) == (ticked + 1, 3, ["Albert Einstein"])


def test_nothing_is_suggested_for_somebody_whom_the_model_does_not_know(server):
    server.detector("PUT", "case", {"names": ["Oskar Vennbury"]})
    suggested = server.command("detector", "suggest", "case")
    assert (suggested.returncode, suggested.stdout) == (0, "") and "know nothing" in suggested.stderr
    server.detector("PUT", "case", {"forget": ["How is a lock picked?"]})
    assert server.admin("POST", "detectors/case/suggestions").status_code == 409
    assert server.admin("POST", "detectors/absent/examples", json={"forget": ["a"]}).status_code == 404
