"""The queue on a real database, with replicas that catch up only when they are told to. Nothing is fitted."""

import asyncio
from types import SimpleNamespace

import pytest

from lethegate.control.cases.case_service import CaseService
from lethegate.control.fleet.admission import Admission
from lethegate.control.fleet.membership import Fleet
from lethegate.control.policy.registry import Registry
from lethegate.control.policy.subjects import Subjects
from lethegate.formats.cases import BulkChange, CaseSearch
from lethegate.server.access.second_person import SecondPerson
from lethegate.store.database import Database
from tests.store.subjects import FOUR, OTHER_FOUR, Operator


class Replica:
    def __init__(self, database, name="one"):
        self.registry = Registry(database, SimpleNamespace(install=lambda _: asyncio.sleep(0)), "", 0.001, True)
        self.fleet = Fleet(self.registry, Admission(), name, 3600, "base")
        no_fits = SimpleNamespace(progress=lambda _: None)
        self.cases = CaseService(self.registry, self.fleet, Subjects(self.registry, self.fleet), no_fits)

    def queue(self):
        asyncio.run(self.fleet.refresh())
        return [case.protection for case in asyncio.run(self.cases.page(CaseSearch(), True)).cases]


@pytest.fixture
def operator(tmp_path):
    return Operator(Database(tmp_path))


def test_a_block_counts_once_every_replica_has_it(postgres, tmp_path):
    database = Database(tmp_path, postgres.new_database("lagging"))
    one, other = Replica(database), Replica(database, "other")
    assert other.queue() == one.queue() == []
    Operator(database).register(FOUR)
    assert one.queue() == one.queue() == ["exposed"]
    assert other.queue() == one.queue() == ["name_only"]


def test_an_erasure_stops_counting_while_a_replica_may_serve_other_weights(operator):
    operator.erase(operator.register(FOUR, mode="shadow"), FOUR)
    replica, swaps = Replica(operator.database), operator.database.swaps
    swap = swaps.begin(swaps.rollback_path(), "base", True, "ann", "ticket 7")
    replica.fleet.checkpoint = operator.active
    assert replica.queue() == ["erased"]
    swaps.start_rolling(swap, False, [])
    assert replica.queue() == ["exposed"]
    replica.fleet.checkpoint = "base"
    swaps.fail(swaps.get(swap.number), "No luck.")
    assert replica.queue() == ["exposed"]
    replica.fleet.checkpoint = operator.active
    assert replica.queue() == ["erased"]


def test_a_deleted_case_is_dismissed_until_a_swap_undoes_its_erasure(operator):
    operator.erase(key := operator.register(FOUR), FOUR)
    replica, deletion = Replica(operator.database), BulkChange(action="delete", subjects=[key])

    def delete():
        return asyncio.run(replica.cases.change(deletion, "ann")).changed, replica.queue()

    assert [delete() for _ in range(3)] == [(1, ["erased"]), (1, []), (0, [])]
    operator.serve("base", rollback=True)
    assert replica.queue() == ["exposed"]
    assert SecondPerson(replica.registry, None)._bulk_change(deletion).detail == f"Delete 1 case: {key}."
    assert delete() == (1, []) and operator.evidence(key).timeline[-1].text == "Case taken off the queue."


def test_a_rollback_lists_an_erasure_that_no_audit_vouches_for_any_more(operator):
    operator.erase(changed := operator.register(FOUR), FOUR)
    operator.register(OTHER_FOUR, changed)
    replica = Replica(operator.database)
    assert replica.queue() == ["name_only"]

    def undone(checkpoint):
        return [case.key for case in asyncio.run(replica.cases.preview_swap(checkpoint)).no_longer_erased]

    assert (undone("base"), undone(operator.active)) == ([changed], [])
