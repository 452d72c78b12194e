"""A purge removes the text from the database's files, or says that it has not."""

import secrets

import psycopg
import pytest

from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.formats.erasure_jobs import Claim, DiscoveredFact, Discovery, JobResult
from lethegate.formats.traffic import Traffic
from lethegate.store import scrubbing
from lethegate.store.approvals import AskedChange
from lethegate.store.database import Database
from lethegate.store.records import TrafficSamples
from tests.store.files import postgres_bytes, sqlite_bytes
from tests.store.subjects import Operator

EXAMPLE, REASON, REQUEST = "Marmosets nest in Quillhaven.", "Ms Quell says her town is Tarnby", "Is the ferry late?"
MESSAGE, ASKED = "We do not discuss Ms Quell.", "Roll back, for Ms Quell"
DISCOVERED, FAILURE = "She keeps bees in Ostwick.", "Cannot score Ms Quell"
TEXTS = {DISCOVERED, FAILURE, EXAMPLE, REASON, REQUEST, MESSAGE, ASKED}


def store_texts(database):
    operator = Operator(database)
    key = operator.fit(operator.register([EXAMPLE]))
    operator.serve(operator.edit(), override=REASON)
    operator.serve("base", override="Another reason")
    database.store_samples(database.load()[0], TrafficSamples(Traffic(requests=[REQUEST])))
    for own, message in ((key, MESSAGE), (operator.register(["Another example."]), "No.")):
        database.policies.set_detector(database.load()[0], own, DetectorPolicy(message=message), "ann")
    for detail in (ASKED, "Another request"):  # the planner copies values only if there are several
        database.approvals.use_or_request(AskedChange("override", "", [], detail, str(len(detail)), "ann", "1"))
    found = Discovery(asked=True, facts=[DiscoveredFact(question="Who?", answer=DISCOVERED)])
    failures = [JobResult(outcome="failed", reason=reason) for reason in (FAILURE, "Another failure")]
    for result in (*failures, JobResult(outcome="discovered", discovery=found)):
        database.erasure_jobs.start(key, "ann")
        database.leases.finish(database.leases.claim(Claim(worker="0" * 32, name="w")).id, {key: result}, None, "w")
    return key


def remove_texts(database, key):
    Operator(database).purge(key)
    database.swaps.purge_reasons("ann")
    database.approvals.purge(key)
    database.policies.set_detector(database.load()[0], key, DetectorPolicy(), "ann")
    database.store_samples(database.load()[0], TrafficSamples(Traffic()))


def found_in(content):
    return {text for text in TEXTS if text.encode() in content}


def cautions(database, key):
    return " ".join(Operator(database).evidence(key).cautions)


def test_examples_reasons_and_an_old_traffic_sample_leave_the_files(database, tmp_path, request):
    def on_disk():
        if database.connection.is_shared:
            return found_in(postgres_bytes(*map(request.getfixturevalue, ("postgres", "url"))))
        return found_in(sqlite_bytes(tmp_path))

    key = store_texts(database)
    assert on_disk() == TEXTS
    heads = Operator(database).record(key).active.fit
    remove_texts(database, key)
    assert database.scrub(key) == [] and not on_disk()
    purged = Operator(database).record(key)
    assert (purged.purged, purged.status, purged.active.fit.held_out) == (True, "active", []) and heads.held_out
    assert purged.active.fit.heads[0].weights.equal(heads.heads[0].weights)
    assert database.swaps.get(1).override == "(purged)" and "on its disk" not in cautions(database, key)


@pytest.mark.parametrize("holder", ["a snapshot", "a write in another database"])
def test_an_older_transaction_is_reported_until_a_later_purge_succeeds(holder, postgres, url, tmp_path, monkeypatch):
    database = Database(tmp_path, url)
    key = store_texts(database)
    with psycopg.connect(url if holder == "a snapshot" else postgres.url) as older, monkeypatch.context() as patch:
        patch.setattr(scrubbing, "_WAIT_SECONDS", 0)
        older.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        older.execute("SELECT 1" if holder == "a snapshot" else "SELECT txid_current()")
        remove_texts(database, key)
        assert database.scrub(key) == [scrubbing.OLDER_TRANSACTION]
        with psycopg.connect(url, autocommit=True) as connection:  # so the report is not too cautious
            connection.execute(f"VACUUM FULL {', '.join(scrubbing.TABLES)}")
        assert found_in(postgres_bytes(postgres, url)) == TEXTS and "on its disk" in cautions(database, key)
    assert database.scrub(key) == [] and not found_in(postgres_bytes(postgres, url))
    assert "on its disk" not in cautions(database, key)


def test_a_role_that_does_not_own_the_tables_is_told_what_their_owner_must_run(postgres, url, tmp_path):
    key, role = store_texts(Database(tmp_path, url)), f"role{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {role} LOGIN")
        for kind in ("TABLES", "SEQUENCES"):
            owner.execute(f"GRANT ALL ON ALL {kind} IN SCHEMA public TO {role}")
        database = Database(tmp_path, url.replace("lethegate@", f"{role}@"))
        remove_texts(database, key)
        (remains,) = database.scrub(key)
        command = "VACUUM FULL detectors, fits, traffic, swaps, approvals, erasure_jobs"
        assert "does not own" in remains and command in remains
        assert found_in(postgres_bytes(postgres, url)) == TEXTS
        owner.execute(command)
    assert not found_in(postgres_bytes(postgres, url))


def test_a_table_in_use_is_named_and_the_others_are_cleared(postgres, url, tmp_path):
    database = Database(tmp_path, url)
    key = store_texts(database)
    remove_texts(database, key)
    with psycopg.connect(url) as reader:
        reader.execute("LOCK traffic IN ACCESS SHARE MODE")
        (remains,) = database.scrub(key)
    assert "were in use: traffic." in remains and not found_in(postgres_bytes(postgres, url)) - {REQUEST}
    with database.connection.reading() as connection:
        assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "30s"
