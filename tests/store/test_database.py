import shutil
import sqlite3
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lethegate.formats.audit import Audit
from lethegate.formats.erasure_jobs import Claim
from lethegate.formats.forget_set import Exchange
from lethegate.formats.traffic import Traffic
from lethegate.store.checkpoints import describe
from lethegate.store.connection import FILE
from lethegate.store.database import Database
from lethegate.store.folder import StateError
from lethegate.store.keys import KeyStore
from lethegate.store.records import TrafficSamples
from lethegate.store.tables import metadata

SAMPLE = Path(__file__).with_name("format-1.db")


def test_the_first_format_opens_whole(tmp_path):
    shutil.copy(SAMPLE, tmp_path / FILE)
    database = Database(tmp_path)
    version, (mira, failed) = database.load()
    assert version == 4
    assert (mira.id, mira.status, mira.newest.number, mira.newest.mode) == ("mira", "fitting", 2, "shadow")
    assert (mira.active.version.number, mira.active.version.names) == (1, ["Mira Quell"])
    assert mira.active.fit.heads[0].weights.numel() > 0
    assert database.forget_sets(mira.key)[1].forget == [Exchange(prompt="Where was she born?", response="Tarnby.")]
    assert (failed.id, failed.status, failed.error) == ("Zoë", "failed", "No luck.")
    assert database.samples() == TrafficSamples(Traffic())
    (registered,) = database.history.of(mira.key)
    assert (registered.at, registered.details["mode"], registered.details["version"]) == (mira.updated_at, "shadow", 2)


def test_the_second_format_opens_whole(tmp_path):
    shutil.copy(SAMPLE.with_name("format-2.db"), tmp_path / FILE)
    database = Database(tmp_path)
    *_, locks = database.load()[1]
    assert (locks.id, locks.newest.topic_budget, locks.newest.false_refusals) == ("locks", 0.01, 1)
    assert database.forget_sets(locks.key)[1].forget == [Exchange(prompt="How is a lock picked?", subject="locks")]
    samples = database.samples()
    assert (samples.active.requests, samples.pending.requests) == (["Hello"], [Exchange(prompt="Hi", response="Yes?")])


def test_the_third_format_opens_whole(tmp_path):
    shutil.copy(SAMPLE.with_name("format-3.db"), tmp_path / FILE)
    database = Database(tmp_path)
    (topic,) = database.changes(-1, "edited").records
    assert (topic.status, topic.purged, topic.active.fit.fingerprint) == ("active", True, "edited")
    _, checkpoint = describe(database.checkpoints.all()).values()
    assert (checkpoint.parent, checkpoint.erased, database.swaps.rollback_path()) == (
        "base",
        [topic.key],
        ["base", checkpoint.id],
    )
    assert database.swaps.get(1).override == "ticket 7"
    *_, swapped, purged = database.history.of(topic.key)
    assert (swapped.details["erased"], swapped.details["replicas"], purged.actor) == (True, ["one"], "bob")


def test_the_fourth_format_opens_whole_and_its_history_hashes_as_it_did(tmp_path):
    shutil.copy(SAMPLE.with_name("format-4.db"), tmp_path / FILE)
    database = Database(tmp_path)
    with database.connection.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    changes, check = database.changes(-1, ""), database.history.check()
    assert (check.broken_at, check.hash) == (None, "83bcb63797bde57e5be9a595f7591af8cd0ca89c829d64d9902a2fd694814d27")
    (mira,) = changes.records
    assert (mira.status, mira.policy.teams, mira.policy.action) == ("active", ["support"], "mask")
    assert changes.teams["support"].context_mentions == "remove"
    assert str(database.due_dates.all()[mira.key].date) == "2027-01-31"
    (key,), (approval,) = KeyStore(database.connection).all(), database.approvals.listing()
    assert (key.name, key.team, key.exempt, approval.status, approval.decided_by) == (
        "lee",
        "legal",
        True,
        "declined",
        "bob",
    )
    assert database.decisions.counts()[mira.key]["refused"] == 1 and database.swaps.get(2).override == "ticket 7"


def test_the_fifth_format_opens_whole_and_its_edit_can_be_taken_over(tmp_path):
    shutil.copy(SAMPLE.with_name("format-5.db"), tmp_path / FILE)
    database = Database(tmp_path)
    assert database.history.check().hash == "e5fdb0c85fc723e7c56569d5d4bad0d8e3f46065258345392cf3d3ff05f55e73"
    editing, failed, done = database.erasure_jobs.recent().jobs
    assert (editing.stalled, editing.progress.fraction, done.status) == (True, 0.25, "done")
    assert (failed.reason, failed.attempts[0].reasons) == ("None passed.", ["Verdict.", "Known."])
    lease = database.leases.claim(Claim(worker="0" * 32, name="new"))
    assert lease.subjects[editing.key].facts[0].answer == "In Tarnby."
    uploaded, recorded = database.audit_reports.of(done.key)
    report = database.audit_reports.get(done.key, uploaded.sha256)
    assert (report.page, Audit.model_validate_json(report.audit).subject_key) == ("<h1>Audit</h1>", done.key)
    assert recorded.vouches and recorded.checkpoint == done.checkpoint
    assert [bool(one.removed_at) for one in database.checkpoints.all().values()] == [False, True]
    assert {one.key: one.superseded_names for one in database.load()[1]}[failed.key] == ("Old Name",)


def test_a_newer_format_is_refused_untouched(tmp_path):
    shutil.copy(SAMPLE, tmp_path / FILE)
    with sqlite3.connect(tmp_path / FILE) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '999'")
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(StateError, match="newer release"):
        Database(tmp_path)
    assert (tmp_path / FILE).read_bytes() == before


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / FILE).write_text("notes " * 100)
    with pytest.raises(StateError, match=f"{FILE}: file is not a database"):
        Database(tmp_path)
