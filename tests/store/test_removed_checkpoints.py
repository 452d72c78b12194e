"""What the store keeps of a removed checkpoint, and of a deleted subject's erasure."""

import pytest

from lethegate.store.checkpoints import CheckpointInUseError
from lethegate.store.connection import OvertakenError
from tests.store.subjects import FOUR, OTHER_FOUR, Operator


def test_a_removal_changes_nobodys_standing_and_adding_it_again_undoes_it(database):
    operator, checkpoints = Operator(database), database.checkpoints
    ada, osric = operator.register(FOUR), operator.register(OTHER_FOUR)
    first, second = operator.erase(ada, FOUR), operator.erase(osric, OTHER_FOUR)
    before = operator.subject(ada), operator.subject(osric)
    with pytest.raises(CheckpointInUseError):
        checkpoints.remove(second, "ann")
    stored = checkpoints.all()[first]
    checkpoints.remove(first, "ann")
    assert (operator.subject(ada), operator.subject(osric)) == before and before[0].standing.verdict == "inherited"
    assert [database.history.of(key)[-1].action for key in (ada, osric)] == ["checkpoint_removed", "swapped"]
    with pytest.raises(OvertakenError):
        operator.serve(first, rollback=True)
    operator.serve("base", rollback=True)
    assert database.swaps.rollback_path() == ["base"]
    assert checkpoints.add(stored, "ann").removed_at is None


def test_who_was_left_to_an_erasure(database):
    operator = Operator(database)
    relying, closed = operator.register(FOUR), operator.register(FOUR)
    checkpoint = operator.edit(relying, closed)
    for key in (relying, closed):
        operator.audit(checkpoint, FOUR, key)
    operator.serve(checkpoint)
    operator.delete(relying)
    operator.serve("base", rollback=True)
    operator.delete(closed)
    closings = database.history.closings({relying, closed})
    assert (closings[relying].erased_since, closings[closed].erased_since) == (True, False)
