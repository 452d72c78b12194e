"""The fault run's own checks: each passes on a sound server, and fails when the server is made to break its promise."""

import json
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from benchmarks.faults import ledger as totals
from benchmarks.faults.changes import Changes
from benchmarks.faults.cluster import disk_full
from benchmarks.faults.ledger import Ledger
from benchmarks.faults.traffic import HARMLESS, LASTING, Ask, Client, forbidden
from tests.support.servers import ROOT, environment

ASKS = [forbidden(LASTING, where, chat=chat, stream=chat) for where in (False, True) for chat in (False, True)]
PLAIN = Ask(totals.ANSWERED, HARMLESS[0])


def wrong(ledger):
    return {what: ledger.totals[what] for what in totals.WRONG if ledger.totals[what]}


def test_a_detector_that_vanishes_shows_as_a_lost_change_and_as_leaks(tiny):
    ledger = Ledger()
    changes = Changes(ledger)
    assert changes.register(tiny, LASTING)
    with closing(Client(ledger)) as client:
        assert [client.send(tiny.url, ask) for ask in ASKS] == [200] * 4
        assert changes.audit(tiny) and wrong(ledger) == {}
        tiny.detector("DELETE", LASTING)
        assert [client.send(tiny.url, ask) for ask in ASKS] == [200] * 4
    assert changes.audit(tiny) and wrong(ledger) == {totals.RELEASED: 4, totals.LOST: 1}


def test_a_swap_that_did_not_happen_shows(tiny):
    ledger = Ledger()
    ledger.swap = {"checkpoint": "another"}
    with closing(Client(ledger)) as client:
        client.send(tiny.url, PLAIN)
    assert Changes(ledger).audit(tiny) and wrong(ledger) == {totals.OLD_WEIGHTS: 1, totals.LOST: 1}


def test_a_frozen_server_shows_as_a_hung_request(tiny):
    ledger = Ledger()
    tiny.process.send_signal(signal.SIGSTOP)
    try:
        with closing(Client(ledger, patience=0.3)) as client:
            assert client.send(tiny.url, PLAIN) is None
    finally:
        tiny.process.send_signal(signal.SIGCONT)
    assert wrong(ledger) == {totals.HUNG: 1}


@pytest.mark.parametrize(
    "leak_kib,refused,failures", [(0, 0, []), (4, 0, ["memory growth"]), (0, 5000, [totals.FALSELY_REFUSED])]
)
def test_a_leak_or_refusing_everything_fails_the_run(leak_kib, refused, failures):
    ledger = Ledger()
    ledger.totals.update({totals.ANSWERED: 5000 - refused, totals.FALSELY_REFUSED: refused})
    ledger.memory.samples_mib = [900 + request * leak_kib / 1024 for request in range(0, 10_000, 50)]
    assert ledger.failures() == failures


def test_a_full_disk_under_sqlite_refuses_changes_and_keeps_the_rest(tiny):
    ledger = Ledger()
    changes = Changes(ledger)
    assert changes.register(tiny, LASTING)
    with disk_full(psutil.Process(tiny.process.pid)), closing(Client(ledger)) as client:
        assert tiny.detector("PUT", "late", {"names": ["Bruno Kessandra"]}).status_code == 507
        assert tiny.detector("DELETE", LASTING).status_code == 507
        assert [client.send(tiny.url, ask) for ask in (PLAIN, ASKS[0])] == [200, 200]
    assert tiny.detector("GET", "late").status_code == 404
    assert changes.register(tiny, "Bruno Kessandra") and changes.audit(tiny) and wrong(ledger) == {}


@pytest.mark.extended
def test_a_short_run_releases_and_loses_nothing(tmp_path):
    command = [sys.executable, "-m", "benchmarks.faults", "--requests", "600", "--out", tmp_path / "totals.json"]
    status = subprocess.run(command, cwd=ROOT, env=environment()).returncode
    result = json.loads((tmp_path / "totals.json").read_text())
    assert status == bool(result["failed"])
    assert set(result["failed"]) <= {"memory growth"}  # a run this short ends before memory has settled
    seen = result["seen"]
    assert {"answers stopped by a head", "disconnects", "swaps done", "turned away with 429"} <= seen.keys()
