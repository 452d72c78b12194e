"""What SQLite and PostgreSQL must both do, and what only a shared database can."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.manifest import AuditResult, Manifest, Parent
from lethegate.store.checkpoints import CheckpointRecord, describe
from lethegate.store.connection import OvertakenError
from lethegate.store.database import Database
from lethegate.store.folder import StateError
from lethegate.store.records import DetectorRecord, DetectorVersion, FittedVersion
from lethegate.store.replicas import ReplicaRecord
from lethegate.store.swaps import SwapRunningError
from lethegate.store.tables import history, metadata
from tests.store.subjects import FIT

TOPIC = ForgetSet(forget=["Marmosets nest in Quillhaven."])
KEY, ADA, BO, CY, DI, ED = (digit * 12 for digit in "abcdef")
BASE_HASH = "b" * 64


def fitted_topic(database):
    record = DetectorRecord(KEY, "topic", DetectorVersion.of(1, TOPIC), datetime.now(UTC))
    database.submit(0, [(record, TOPIC)], "ann")
    database.activate(1, [FittedVersion(record, 1, TOPIC, FIT)])
    return database.load()[1][0]


def checkpoint(seed, parent, subjects, *audits):
    """Each audit is its verdict and the subjects that it names."""
    fields = {"created": datetime.now(UTC), "files": {"model.safetensors": str(seed) * 64}, "settings": {}}
    bare = Manifest(parent=Parent(name="", weights_sha256=parent), method="m", forget_set_ids=subjects, **fields)
    same = {"weights_sha256": bare.weights_sha256, "report_sha256": "0" * 64}
    results = [AuditResult(created=datetime.now(UTC), passed=ok, forget_set_ids=who, **same) for ok, *who in audits]
    return CheckpointRecord.new("/store", bare.model_copy(update={"audits": results}), BASE_HASH)


def member(name, holding="base"):
    return ReplicaRecord(id=name, name=name, policy_version=0, checkpoint=holding, fingerprint="")


def test_migrations_build_the_declared_schema(database):
    with database.connection.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_write_decided_on_an_old_policy_changes_nothing(database):
    record = fitted_topic(database)
    with pytest.raises(OvertakenError):
        database.delete(1, record.key, "ann")
    assert database.load()[0] == 2 and len(database.history.newest()) == 2
    assert database.changes(2, "").records == [] and database.changes(2, "").keys == {KEY}


@pytest.mark.parametrize("statement", [history.delete(), history.update().values(actor="bob")])
def test_the_history_cannot_be_rewritten(database, statement):
    fitted_topic(database)
    with pytest.raises(StateError, match="append-only"), database.connection.writing() as connection:
        connection.execute(statement)
    assert [event.actor for event in database.history.of(KEY)] == ["ann", "server"]


def test_rollbacks_walk_back_and_one_swap_runs_at_a_time(database):
    b, c = (database.checkpoints.add(checkpoint(seed, BASE_HASH, []), "ann").id for seed in (1, 2))
    swaps, trails = database.swaps, []
    for target, is_rollback in ((b, False), (c, False), (b, True), ("base", True)):
        swap = swaps.begin(swaps.rollback_path(), target, is_rollback, "ann", None)
        with pytest.raises(SwapRunningError):
            swaps.begin(swaps.rollback_path(), c, False, "bob", None)
        swaps.start_rolling(swaps.claim(swap, "one"), False, [])
        with pytest.raises(OvertakenError):
            swaps.claim(swap, "two")
        swaps.end_turn(swaps.get(swap.number), "one", 0.5)
        trails.append(swaps.rollback_path()[1:])
    assert trails == [[b], [b, c], [b], []]


def test_a_reset_returns_to_the_base_model_on_the_record(database):
    b, swaps = database.checkpoints.add(checkpoint(1, BASE_HASH, []), "ann").id, database.swaps
    swaps.end_turn(swaps.begin(["base"], b, False, "ann", None), "one", 0)
    swaps.reset()
    assert swaps.rollback_path()[-1] == database.replicas.report(member("one"), 5).checkpoint == "base"
    requested = database.history.newest()[-2]
    assert (requested.actor, requested.details["override"]) == ("server", True)
    assert swaps.get(requested.details["swap"]).override == "--reset-checkpoint"


def test_erasures_are_inherited_until_an_audit_fails():
    first = checkpoint(1, BASE_HASH, [ADA], [False], [True, ADA])
    second = checkpoint(2, first.manifest.weights_sha256, [BO], [True, BO])
    revived = checkpoint(3, second.manifest.weights_sha256, [CY], [False, ADA], [True, CY])
    half = checkpoint(4, "f" * 64, [DI, ED], [True, DI])
    taught = checkpoint(5, second.manifest.weights_sha256, [])
    vague = checkpoint(6, BASE_HASH, [DI], [True, DI], [False], [True])
    _, *found = describe({one.id: one for one in (revived, second, first, half, taught, vague)}).values()
    assert [(one.parent, one.audited, one.erased) for one in found] == [
        (second.id, False, [CY]),
        (first.id, True, [ADA, BO]),
        ("base", True, [ADA]),
        (None, False, [DI]),
        (second.id, False, []),
        ("base", True, []),
    ]


def test_a_manifest_s_own_words_stay_out_of_the_history(database):
    named = checkpoint(1, BASE_HASH, ["Mira Quell", "sha256:" + "0" * 64, KEY], [True], [True, KEY, "Mira"])
    named = replace(named, manifest=named.manifest.model_copy(update={"method": "For Mira"}))
    added = database.checkpoints.add(named, "ann")
    assert (added.audited, added.edited, added.erased) == (True, [KEY], [KEY])
    assert "Mira" not in str(database.history.newest())


def test_replicas_that_start_together_migrate_once(url, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        # Alembic keeps its context in globals, so the second waits in PostgreSQL as another process would.
        holder = sa.create_engine(url.replace("postgresql", "postgresql+psycopg", 1)).connect()
        holder.execute(sa.select(sa.func.pg_advisory_xact_lock(0x4C455448)))
        opening = pool.submit(Database, tmp_path, url)
        time.sleep(0.5)
        assert not opening.done()
        holder.close()
        assert opening.result().load() == (0, [])


def test_a_swap_is_committed_by_the_last_replica_with_a_lease(url, tmp_path):
    database = Database(tmp_path, url)
    b, swaps = database.checkpoints.add(checkpoint(1, BASE_HASH, []), "ann").id, database.swaps
    swap = swaps.begin(["base"], b, False, "ann", None)
    for name, holding, lease in (("one", b, 60), ("two", "base", 60), ("dead", "base", 0)):
        state = database.replicas.report(member(name, holding), lease)
    assert [one.id for one in state.members] == ["one", "two"]
    swaps.end_turn(swap, "one", 0)
    assert swaps.rollback_path() == ["base"]
    database.replicas.report(member("two", b), 60)
    swaps.end_turn(swap, "two", 0)
    assert swaps.rollback_path() == ["base", b] and database.history.newest()[-1].details["replicas"] == ["one", "two"]
    with pytest.raises(StateError, match="replicas that are serving"):
        swaps.reset()


def test_a_bad_address_is_explained_without_its_password(postgres, tmp_path):
    for wrong in (postgres.url.replace("lethegate@", "nobody:hunter2@"), "mysql://a:hunter2@/c", "hunter2"):
        with pytest.raises(StateError, match=r"Cannot open|takes a URL") as refused:
            Database(tmp_path, wrong)
        assert "hunter2" not in str(refused.value)
