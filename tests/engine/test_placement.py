import pytest
import torch

from lethegate.formats.fit import Head
from lethegate.vllm_backend.messages import PolicyUpdate
from lethegate.vllm_backend.placement import Placement, PolicyTooLargeError, Rule
from tests.support.batches import random_policy

COLUMNS = random_policy(width=8, columns=10, heads=1)[0]


def rule(*picked):
    none = torch.zeros(0)
    return Rule("d", Head(COLUMNS[list(picked)], torch.tensor(picked), torch.ones(len(picked)), 0, none, none), 1, True)


def test_columns_are_shared_kept_in_place_and_sent_once():
    first, second, third = rule(0, 1, 2), rule(2, 3), rule(4, 3, 4)
    placement, update = Placement(4).moved_to([first, second])
    assert (update.indices.tolist(), update.heads.columns.tolist()) == ([0, 1, 2, 3], [0, 1, 2, 2, 3])

    placement, update = placement.moved_to([second, third])
    update = PolicyUpdate.decode(*update.encode())
    assert (update.indices.tolist(), update.heads.columns.tolist()) == ([0], [2, 3, 0, 3, 0])
    assert torch.equal(update.columns.weight, COLUMNS.weight[[4]]) and update.column_count == 4
    assert PolicyUpdate.decode(*placement.moved_to([])[1].encode()).column_count == 0


def test_a_policy_that_does_not_fit_names_the_flag():
    with pytest.raises(PolicyTooLargeError, match=r"needs 3 columns.*maximum of columns"):
        Placement(2).moved_to([rule(0, 1, 2)])
