"""Stored approvals, and who counts as the same person."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from lethegate.server.access import Caller
from lethegate.server.access.second_person import is_requester
from lethegate.store import approvals
from lethegate.store.approvals import ApprovalStore, AskedChange
from lethegate.store.connection import FILE, Connection

ASKED = AskedChange("delete", "DELETE /detectors/{id}", ["0" * 12], "Delete Mira Quell.", "d1", "ann", "k1")


@pytest.fixture
def store(tmp_path):
    return ApprovalStore(Connection(tmp_path))


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_an_approval_is_used_once_however_many_race_for_it(kind, postgres, tmp_path):
    store = ApprovalStore(Connection(tmp_path, postgres.new_database("approvals") if kind == "postgresql" else None))
    store.approve(store.use_or_request(ASKED).id, "bob")
    for other in (replace(ASKED, digest="d2"), replace(ASKED, requester_key="k2")):
        assert store.use_or_request(other).status == "waiting"
    with ThreadPoolExecutor(4) as pool:
        assert sorted(one.status for one in pool.map(store.use_or_request, [ASKED] * 4)) == ["used", *["waiting"] * 3]


@pytest.mark.parametrize("ending", ["used", "declined", "expired", "purged"])
def test_what_was_asked_is_gone_once_the_request_has_ended(store, ending, tmp_path, monkeypatch):
    waiting = store.use_or_request(ASKED).id
    assert b"Quell" in (tmp_path / FILE).read_bytes()
    monkeypatch.setattr(approvals, "LIFETIME", timedelta(hours=ending != "expired"))
    store.approve(waiting, "bob")
    endings = {
        "used": lambda: store.use_or_request(ASKED),
        "declined": lambda: store.decline(waiting, "cy"),
        "expired": store.expire,
        "purged": lambda: store.purge(*ASKED.subjects),
    }
    endings[ending]()
    assert b"Quell" not in (tmp_path / FILE).read_bytes()
    assert store.get(waiting).status == ending.replace("purged", "expired") and store.approve(waiting, "bob") is None
    assert store.use_or_request(ASKED).status == "waiting"


def test_another_key_or_a_new_name_is_still_the_same_person(store):
    approval = store.use_or_request(ASKED)
    people = [("k1", "renamed"), ("k2", "ann"), ("k3", "oidc:Ann"), ("k4", "bob")]
    assert [is_requester(Caller(*one, "admin"), approval) for one in people] == [True, True, True, False]
