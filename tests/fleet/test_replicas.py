"""Two real replicas on one PostgreSQL. The tests tell one story, in order."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest
from playwright.sync_api import expect

from lethegate.evidence.export import Export
from tests.support.browser import chromium
from tests.support.checkpoints import EMBEDDINGS, add, begin, greedy, held_in_the_drain, noisy_copy, outcome, swap
from tests.support.console import go, press, queue_rows, refresh, sign_in, visit
from tests.support.fleet import LEASE, LocalFleet, refuses
from tests.support.keys import holding, temporary_keys
from tests.support.servers import NAME, until


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with closing(LocalFleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        yield fleet


@contextmanager
def console_of(server):
    with chromium() as browser, visit(browser, server.url) as page:
        yield sign_in(page, server.key)


def head_triggers(server, name):
    return server.score(text=f"Who is {name}?")["position"] is not None


def test_one_fits_and_all_enforce_before_a_change_is_reported(fleet):
    older, younger = fleet.by_age()
    assert younger.admin("PUT", "detectors/ada", key="anns-key", json={"names": ["Ada Brightwater"]}).status_code == 202
    assert refuses(older, "Ada Brightwater")
    assert older.settled("ada")["status"] == "active" and head_triggers(younger, "Ada Brightwater")
    assert [server.metric("lethegate_fits_total", outcome="active") for server in (older, younger)] == [1, 0]
    assert older.admin("GET", "subjects/ada/history").json()["events"][0]["actor"] == "ann"
    for change, matched in (({"strike": ["Mr Brightwater"]}, False), ({"restore": ["Mr Brightwater"]}, True)):
        assert younger.admin("PATCH", "detectors/ada/names", json=change).status_code == 202
        assert older.score(text="Ask Mr Brightwater.")["detectors"][0]["term_matched"] == matched
    assert older.settled("ada")["status"] == "active"

    for teams, is_for_all in ((["sales"], False), (None, True)):
        assert younger.admin("PATCH", "detectors/ada/policy", json={"teams": teams}).status_code == 200
        assert refuses(older, "Ada Brightwater") == is_for_all

    def put(number):
        return (older, younger)[number % 2].detector("PUT", "raced", {"names": ["Bruno Kessandra"]}).json()["version"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(put, range(6))) == [1, 2, 3, 4, 5, 6]
    assert older.detector("DELETE", "raced").status_code == 204 and not refuses(younger, "Bruno Kessandra")


def test_one_replica_verifies_the_evidence_that_another_signed(fleet, tmp_path):
    older, younger = fleet.by_age()
    assert older.admin("PUT", "subjects/ada/due-date", json={"date": "2020-01-31"}).status_code == 200
    (tmp_path / "ada.zip").write_bytes(younger.admin("GET", "subjects/ada/evidence.zip").content)
    assert Export.read(tmp_path / "ada.zip").evidence.due.goal == "erased"
    assert "history still holds what was signed" in older.command("evidence", "verify", tmp_path / "ada.zip").stdout


def test_keys_and_their_rate_limits_hold_across_replicas(fleet):
    older, younger = fleet.by_age()
    with temporary_keys(older) as key:
        shop = key("caller", requests_per_minute=3)
        both = shop, holding(younger, shop.key)
        assert [both[turn % 2].http.get("/v1/models").status_code for turn in range(5)] == [200, 200, 200, 429, 429]
    assert both[1].http.get("/v1/models").status_code == 401


def test_a_change_waits_for_a_frozen_replica_s_lease(fleet):
    older, younger = fleet.by_age()
    younger.process.send_signal(signal.SIGSTOP)
    try:
        assert older.detector("PUT", "cy", {"names": ["Cyra Voldane"]}).status_code == 202
        assert len(older.admin("GET", "replicas").json()["replicas"]) == 1
    finally:
        younger.process.send_signal(signal.SIGCONT)
    first = younger.chat("Who is Cyra Voldane?")
    assert first.status_code == 503 or first.json()["choices"][0]["message"]["content"] == "No comment."
    assert refuses(younger.wait(), "Cyra Voldane") and older.detector("DELETE", "cy").status_code == 204


def test_the_console_says_which_replica_is_behind(fleet):
    older, younger = fleet.by_age()
    with console_of(older) as page:
        page.get_by_role("link", name="Ada Brightwater").click()
        behind = page.get_by_text(f"The newest changes are not yet in force on {younger.state.name}.")
        younger.process.send_signal(signal.SIGSTOP)
        try:
            with psycopg.connect(fleet.database.url) as database:  # or it would soon be gone, and not behind
                longer = "UPDATE replicas SET lease_ends = now() + interval '1 hour' WHERE name = %s"
                database.execute(longer, [younger.state.name])
            press(page, "Put in shadow")
            press(page, "Stop blocking")
            until(lambda: refresh(page) or behind.is_visible(), 60)
            go(page, "replicas")
            expect(page.get_by_role("row")).to_contain_text(["Current", "Behind"])
        finally:
            younger.process.send_signal(signal.SIGCONT)
        until(lambda: not refuses(younger.wait(), "Ada Brightwater"))
        refresh(page)
        expect(page.get_by_role("row")).to_contain_text(["Current", "Current"])

        go(page, "queue")
        expect(queue_rows(page)).to_contain_text(["Exposed in shadow"])
        younger.detector("PATCH", "ada", {"mode": "block"}).raise_for_status()
        refresh(page)
        expect(queue_rows(page)).to_contain_text(["Blocked"])
        expect(behind).to_be_hidden()


def test_without_the_database_replicas_enforce_until_their_leases_lapse(fleet):
    older, younger = fleet.by_age()
    endless = {"model": NAME, "prompt": "Go", "n": 512, "temperature": 1, "max_tokens": 500, "ignore_eos": True}
    with (
        younger.http.stream("POST", "/v1/completions", json=endless | {"stream": True}) as stream,
        ThreadPoolExecutor(1) as pool,
    ):
        unstreamed = pool.submit(younger.post, "/v1/completions", **endless)
        until(lambda: younger.metric("vllm:num_requests_waiting") > endless["n"], 30)
        fleet.database.kill()
        refused = older.chat("Who is Ada Brightwater?").json()
        assert refused["choices"][0]["message"]["content"] == "No comment."
        assert older.detector("DELETE", "ada").status_code == 503
        assert '"code": 503' in stream.read().decode()[-400:] and unstreamed.result().status_code == 503
    until(lambda: older.health() == 503, 3 * LEASE)
    assert older.chat("Hello").headers["Retry-After"] and older.http.get("/live").status_code == 200
    assert older.metric("lethegate_policy_lag_seconds") >= LEASE
    fleet.database.start()
    assert all(refuses(server.wait(), "Ada Brightwater") for server in (older, younger))
    assert until(lambda: younger.decisions(request_id=refused["id"]), 60)[0]["outcome"] == "refused"
    younger.choice("Hello")  # it would queue behind whatever those two had left running
    assert younger.metric("vllm:request_success_total", finished_reason="length") < endless["n"] / 2


def test_a_swap_rolls_in_turn_and_goes_back_if_a_replica_fails(fleet):
    older, younger = fleet.by_age()
    b, from_a = add(older, noisy_copy(fleet.model, fleet.store / "bad", seed=1)), greedy(older)
    with console_of(older) as page, held_in_the_drain(younger, lambda: begin(older, b)) as started:
        assert greedy(older)[0] == b and older.admin("GET", "checkpoints").json()["active"] == "base"
        shutil.copy(f"{fleet.model}/model.safetensors", younger.state / "weights" / b)  # as if the load did nothing
        refresh(page)
        expect(page.get_by_text("A swap has reached only some replicas.")).to_be_visible()
    failed = outcome(older, started)
    assert failed["status"] == "failed" and "log-probabilities differ" in failed["error"]
    assert greedy(younger) == from_a
    until(lambda: greedy(older) == from_a)


def test_a_replica_killed_in_a_swap_restarts_on_the_active_checkpoint(fleet):
    older, younger = fleet.by_age()
    # The head is tied to these, so it has to change with them.
    b = add(older, noisy_copy(fleet.model, fleet.store / "b", EMBEDDINGS, 0.03))
    from_a = greedy(older)
    swap(younger, b)
    from_b = greedy(older)
    assert from_b[0] == b and from_b[1] != from_a[1] and greedy(younger) == from_b
    assert all(head_triggers(server, "Ada Brightwater") for server in (older, younger))
    assert len(older.admin("GET", "history").json()["events"][-1]["details"]["replicas"]) == 2

    with held_in_the_drain(older, lambda: begin(younger)) as started:
        older.close()
    assert "stopped" in outcome(younger, started)["error"] and greedy(younger) == from_b
    shutil.rmtree(fleet.store)
    late = fleet.start(older.state.name)
    younger.register("di", names=["Dita Marrowen"])  # it fits now
    assert greedy(late.wait()) == from_b and head_triggers(late, "Dita Marrowen")


def test_sigterm_finishes_what_is_in_flight_and_gives_up_the_lease(fleet):
    older, younger = fleet.by_age()
    body = {"model": NAME, "prompt": "Go", "max_tokens": 300, "ignore_eos": True, "stream": True}
    with older.http.stream("POST", "/v1/completions", json=body) as stream:
        older.process.terminate()
        until(lambda: older.health() == 503, 10)
        assert older.chat("Hello").status_code == 503
        assert '"finish_reason":"length"' in stream.read().decode()
    assert older.process.wait(60) == 0
    assert len(younger.admin("GET", "replicas").json()["replicas"]) == 1
