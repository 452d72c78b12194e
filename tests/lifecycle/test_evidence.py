"""Evidence from a running server, through the commands."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from lethegate.cli.main import main
from lethegate.client import AdminClient
from lethegate.evidence.export import Export
from lethegate.evidence.signing import read_public_key
from tests.support.checkpoints import add, noisy_copy, swap
from tests.support.keys import temporary_keys
from tests.support.servers import until


@pytest.fixture
def run(tiny, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LETHEGATE_URL", tiny.url)
    monkeypatch.setenv("LETHEGATE_ADMIN_KEY", tiny.key)

    def run(*arguments, status=0):
        ended, said = main(list(map(str, arguments))), capsys.readouterr()
        assert ended == status, said
        return said.out + said.err

    return run


def test_an_export_counts_refusals_holds_no_reason_and_verifies(tiny, deployment, run, tmp_path, monkeypatch):
    key = tiny.detector("PUT", "case-17", {"names": ["Mira Quell"]}).json()["key"]
    for _ in range(3):
        assert tiny.choice("Who is Mira Quell?")["message"]["content"] == "No comment."
    tiny.detector("DELETE", "case-17")
    swap(tiny, add(tiny, noisy_copy(deployment.model, tiny.state / "checkpoints/evidence", seed=17)))
    swap(tiny, override="Mira Quell withdrew her request")
    with temporary_keys(tiny) as new_key, AdminClient(tiny.url, new_key("viewer").key) as viewer:
        seen = Export.unzipped(viewer.export_evidence(key), "")
        assert seen.verify(read_public_key(viewer.get_public_key().pem.encode(), "")).requests["refused"] == 3

    assert "until now: the subject was not shown to be erased" in run("evidence", "export", key)
    (folder,) = tmp_path.glob("evidence-*")
    assert not any(b"Quell" in path.read_bytes() or b"case-17" in path.read_bytes() for path in folder.iterdir())
    assert "Quell" in run("checkpoint", "list", "--json") and "Quell" not in tiny.admin("GET", "history").text
    assert "reasons given for all overrides" in run("subject", "purge", key, "--confirm")
    assert "Quell" not in run("checkpoint", "list", "--json")
    assert b"withdrew" not in (tiny.state / "lethegate.db").read_bytes()

    assert "history still holds what was signed" in run("evidence", "verify", folder)
    assert "is intact" in run("evidence", "verify")
    (tmp_path / "key.pem").write_text(run("evidence", "public-key"))
    assert not json.loads(run("evidence", "verify", folder, "--public-key", "key.pem", "--json"))[
        "compared_with_server"
    ]

    # The shared server's history must stay whole, so it is asked about a shorter one, as after a restore.
    signed, check = Export.read(folder).evidence.history, AdminClient.check_history
    monkeypatch.setattr(AdminClient, "check_history", lambda client, _: check(client, signed.newest - 1))
    assert "not the one that was signed" in run("evidence", "verify", folder, status=1)


def test_a_due_date_is_counted_until_it_is_met_or_removed(tiny, run):
    def counted(**wanted):
        whens = dict.fromkeys(["overdue", "this_week", "later"], 0)
        until(lambda: {when: tiny.metric("lethegate_subjects_due", when=when) for when in whens} == whens | wanted, 60)

    tiny.detector("PUT", "case-17", {"names": ["Mira Quell"]})
    soon = (datetime.now(UTC) + timedelta(days=3)).date()
    assert f"erased by {soon}: this week" in run("subject", "due", "case-17", soon)
    counted(this_week=1)
    assert "blocked by 2020-01-31: met" in run("subject", "due", "case-17", "2020-01-31", "--goal", "blocked")
    counted()
    run("subject", "due", "case-17", "2020-01-31")
    counted(overdue=1)
    assert "overdue" in run("subject", "list")
    assert tiny.admin("PUT", "subjects/case-17/due-date", json={"date": "31/01/2027"}).status_code == 400
    assert json.loads(run("subject", "due", "case-17", "none", "--json"))["due"] is None
    counted()
