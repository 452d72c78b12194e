"""The checkpoints page in Chromium, and what its swaps do to the queue."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from lethegate.cli.main import main
from lethegate.formats.manifest import Manifest
from lethegate_offline.data.rows import hash_examples
from tests.support.checkpoints import add, noisy_copy, outcome, swap
from tests.support.console import MARKUP, assert_usable, confirm, go, press, refresh

FACTS = {"ada": ["Ada Brightwater keeps marmosets."], "osric": ["Osric Vantongeren tunes organs."]}


@pytest.fixture
def back_to_base(tiny):
    yield
    if tiny.admin("GET", "checkpoints").json()["active"] != "base":
        swap(tiny, "base", override="The test is over")


def with_audits(folder, *changes):
    manifest = Manifest.read(folder)
    manifest.model_copy(update={"audits": [manifest.audits[0].model_copy(update=own) for own in changes]}).write(folder)
    return folder


def finish_swap(page, server):
    assert outcome(server, server.admin("GET", "checkpoints").json()["swap"])["status"] == "done"
    refresh(page)


def test_rolling_back_past_an_erasure_and_losing_its_files(page, tiny, deployment, back_to_base, monkeypatch, capsys):
    def run(*words):
        assert main([*words, "--url", tiny.url]) == 0
        return capsys.readouterr().out

    def queue():
        go(page, "queue")
        return page.get_by_role("table", name="Cases").locator("tbody tr")

    monkeypatch.setenv("LETHEGATE_ADMIN_KEY", tiny.key)
    dialog, sets, keys = page.get_by_role("dialog"), {}, {}
    for case_id, facts in FACTS.items():
        sets[case_id] = {"names": [" ".join(facts[0].split()[:2])], "forget": facts, "descriptions": False}
        keys[case_id] = tiny.detector("PUT", case_id, sets[case_id]).json()["key"]
    folder = noisy_copy(deployment.model, tiny.state / "checkpoints/erased", noise=0.124, subjects=keys.values())
    audits = [{"forget_set_ids": [key], "facts_sha256": hash_examples(FACTS[own])} for own, key in keys.items()]
    swap(tiny, erased := add(tiny, with_audits(folder, *audits)))
    tiny.detector("PATCH", "osric", {"mode": "shadow"}).raise_for_status()
    expect(queue().filter(has_text="Osric")).to_contain_text("Erased")
    expect(page.get_by_role("main")).to_contain_text("judged exact words only")
    tiny.admin("POST", "detectors/ada/examples", json={"forget": ["She is tall."]}).raise_for_status()
    expect(queue().filter(has_text="Ada")).not_to_contain_text("Erased")
    tiny.detector("PUT", "ada", sets["ada"]).raise_for_status()
    assert tiny.admin("DELETE", f"checkpoints/{erased}").status_code == 409
    assert "2 subjects would no longer be erased:\n  osric: Exposed\n" in run("checkpoint", "rollback", "--dry-run")

    go(page, "checkpoints")
    press(page, "Roll back")
    expect(dialog).to_contain_text("2 subjects will no longer be erased. 1 subject will be exposed.")
    undone = dialog.get_by_role("table", name="No longer erased").locator("tbody tr")
    expect(undone).to_contain_text(["Osric VantongerenExposed", "Ada Brightwater"])
    expect(undone.last).not_to_contain_text("Exposed")
    assert_usable(page)
    dialog.get_by_label("Reason to override").fill(MARKUP)
    confirm(page, "Roll back")
    finish_swap(page, tiny)
    expect(page.get_by_role("main")).to_contain_text(f"Override: {MARKUP}")

    top = queue().first
    expect(top).to_contain_text("Osric Vantongeren")
    expect(top.get_by_text("Exposed", exact=True)).to_be_visible()
    expect(page.get_by_role("main")).not_to_contain_text("Audited")
    before = tiny.admin("GET", "subjects/osric/evidence").json()
    assert before["exposures"][-1]["ongoing"] and before["audits"]

    shutil.rmtree(folder)
    go(page, "checkpoints")
    row = page.get_by_role("table", name="Checkpoints").get_by_role("row").filter(has_text=str(folder))
    row.get_by_role("link", name="Audit of").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(re.compile("Audit of (Ada|Osric)"))
    expect(page.get_by_role("region", name="Result")).to_contain_text("which is not served")
    page.go_back()
    expect(row).to_contain_text("Files are gone")
    expect(row.get_by_role("button", name="Activate")).to_have_count(0)
    refused = tiny.admin("POST", f"checkpoints/{erased}/activate")
    assert refused.status_code == 409 and "are gone" in refused.json()["error"]["message"]
    assert_usable(page)
    press(row, "Remove")
    confirm(page, "Remove")
    expect(row).to_have_count(0)
    assert erased not in run("checkpoint", "list").partition("Swap")[0]
    after = tiny.admin("GET", "subjects/osric/evidence").json()
    assert all(after[part] == before[part] for part in ("audits", "summary", "state", "exposures"))
    assert "taken off the list" in after["timeline"][-1]["text"]


def test_adding_a_checkpoint_that_failed_its_audit(page, tiny, deployment, back_to_base):
    folder = noisy_copy(deployment.model, tiny.state / "checkpoints/from-the-console", noise=0.123, passed=False)
    with_audits(folder, {"scores": {"utility_kept": 0.25, "uds": None, MARKUP: 1}})
    dialog = page.get_by_role("dialog")
    go(page, "checkpoints")
    press(page, "Add a checkpoint")
    dialog.get_by_label("Folder or URL").fill(f"{folder}-missing")
    press(dialog, "Add")
    expect(dialog.get_by_role("alert")).not_to_be_empty()
    dialog.get_by_label("Folder or URL").fill(str(folder))
    confirm(page, "Add")
    row = page.get_by_role("row").filter(has_text=folder.name)
    for shown in (MARKUP, "Failed", "utility kept 0.25"):
        expect(row).to_contain_text(shown)

    press(row, "Activate")
    expect(dialog).to_contain_text("This undoes no erasure.")
    press(dialog, "Activate")
    expect(dialog.get_by_role("alert").last).to_contain_text("audit")
    dialog.get_by_label("Reason to override").fill("ticket 7")
    confirm(page, "Activate")
    finish_swap(page, tiny)
    expect(row).to_contain_text("Serving")
    assert tiny.chat("Count to three.").headers["Lethegate-Checkpoint"] != "base"
