"""The history's hashes, over new rows and migrated ones."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from lethegate.store.connection import FILE
from lethegate.store.database import Database
from lethegate.store.folder import StateError
from lethegate.store.signing_key import stored_signing_key
from lethegate.store.tables import history, history_hashes
from tests.store.files import postgres_bytes, sqlite_bytes
from tests.store.subjects import Operator

KEY = "a" * 12


def with_events(database, count=4):
    for _ in range(count):
        database.history.record(KEY, "erasure_started", "ann")
    return database


def as_owner(database, *statements):
    """Lifts the triggers first, as the database's owner can."""
    lifts = [f"DROP TRIGGER no_{name}" for name in ("UPDATE", "DELETE", "hash_UPDATE", "hash_DELETE")]
    if database.connection.is_shared:
        lifts = [f"DROP TRIGGER kept ON {table}" for table in ("history", "history_hashes")]
    with database.connection.writing() as connection:
        for statement in (*map(sa.text, lifts), *statements):
            connection.execute(statement)


SECOND = history.c.number == 2
CHANGES = {
    **{name: history.update().where(SECOND).values({name: "b"}) for name in ("actor", "subject", "checkpoint")},
    "action": history.update().where(SECOND).values(action="purged"),
    "time": history.update().where(SECOND).values(at=sa.func.current_timestamp()),
    "policy": history.update().where(SECOND).values(policy_version=9),
    "details": history.update().where(SECOND).values(details={"erased": True}),
    "removal": history.delete().where(SECOND),
    "removal of the rest": history.delete().where(history.c.number >= 2),
    "removal of its hash": history_hashes.delete().where(history_hashes.c.number == 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_first_altered_event_is_found(change, tmp_path):
    database = with_events(Database(tmp_path))
    assert database.history.check().broken_at is None
    as_owner(database, CHANGES[change])
    assert with_events(database, 1).history.check().broken_at == 2
    assert database.history.check(through=1).broken_at is None


def test_the_hashes_are_append_only_and_a_chain_made_anew_ends_elsewhere(database):
    signed = with_events(database).history.check()
    assert signed.hash == database.history.newest()[-1].hash
    assert with_events(database).history.check(signed.newest) == signed
    with pytest.raises(StateError, match="append-only"), database.connection.writing() as connection:
        connection.execute(history_hashes.delete())
    as_owner(database, CHANGES["actor"], history_hashes.delete())
    redone = with_events(database).history.check(signed.newest)
    assert redone.broken_at is None and redone.hash != signed.hash


def test_replicas_that_write_at_once_make_one_chain_and_share_one_key(url, tmp_path):
    replicas = [Database(tmp_path, url) for _ in range(4)]

    def work(number):
        key = stored_signing_key(replicas[number].connection, f"key {number}")
        with pytest.raises(ZeroDivisionError), replicas[number].connection.changing() as (connection, _):
            connection.execute(sa.text("SELECT nextval('history_number_seq')"))  # as a change that failed
            raise ZeroDivisionError
        for _ in range(15):
            assert with_events(replicas[number], 1).history.check().broken_at is None
        return key

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(work, range(4)))) == 1
    check = replicas[0].history.check()
    assert (check.events, check.broken_at) == (60, None)


@pytest.mark.parametrize("sample", ["format-1.db", "format-2.db", "format-3.db", "format-3-erasures.db"])
def test_migrated_rows_are_chained_and_give_evidence(sample, tmp_path):
    shutil.copy(Path(__file__).with_name(sample), tmp_path / FILE)
    database = Database(tmp_path)
    migrated = database.history.check()
    assert migrated.events == len(database.history.newest()) > 0 and migrated.broken_at is None
    for key in {event.subject for event in database.history.newest()} - {None}:
        assert Operator(database).evidence(key).timeline[0].text.startswith("Subject registered")
    assert with_events(database).history.check().broken_at is None
    assert database.history.check(migrated.newest) == migrated
    with pytest.raises(StateError, match="append-only"), database.connection.writing() as connection:
        connection.execute(history.update().values(actor="bob"))


@pytest.fixture(params=["sqlite", "postgresql"])
def old_database(request, tmp_path):
    """Format 3, with a reason in its history. Gives its URL, and a way to read its files."""
    shutil.copy(Path(__file__).with_name("format-3.db"), tmp_path / FILE)
    if request.param == "sqlite":
        return None, lambda: sqlite_bytes(tmp_path)
    url, postgres = request.getfixturevalue("url"), request.getfixturevalue("postgres")
    engines = [
        sa.create_engine(own, poolclass=sa.NullPool)
        for own in (f"sqlite:///{tmp_path / FILE}", url.replace("postgresql", "postgresql+psycopg", 1))
    ]
    with engines[0].connect() as source, engines[1].begin() as target:
        config = Config(attributes={"connection": target})
        config.set_main_option("script_location", "lethegate.store:migrations")
        command.upgrade(config, "3")
        for name in ("history", "swaps"):
            table = sa.Table(name, sa.MetaData(), autoload_with=source)
            target.execute(table.insert(), source.execute(table.select()).mappings().all())
            target.execute(sa.text(f"SELECT setval('{name}_number_seq', max(number)) FROM {name}"))
    return url, lambda: postgres_bytes(postgres, url)


def test_old_reasons_leave_the_history_at_once_and_the_files_on_a_purge(old_database, tmp_path):
    url, on_disk = old_database
    assert on_disk().count(b"ticket 7") > 1
    database = Database(tmp_path, url)
    (requested,) = (event for event in database.history.newest() if event.action == "swap_requested")
    assert (requested.details["override"], requested.details["rollback"]) == (True, False)
    assert b'"ticket 7"' not in on_disk() and database.swaps.get(1).override == "ticket 7"
    database.swaps.purge_reasons("ann")
    assert database.connection.scrub() == [] and b"ticket 7" not in on_disk()
    assert database.history.check().broken_at is None
    with pytest.raises(StateError, match="append-only"), database.connection.writing() as connection:
        connection.execute(history.update().values(actor="bob"))
