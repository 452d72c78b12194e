"""What a submitted set becomes, where the stored one is purged, has failed, or was fitted for other weights."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from lethegate.control.policy import submissions
from lethegate.control.policy.checks import RejectedError
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.formats.forget_set import ForgetSet
from lethegate.store.records import ActiveFit, DetectorRecord, DetectorVersion
from tests.store.subjects import FIT

MIRA = ForgetSet(names=["Mira Quell"], mode="shadow")
NOW = datetime.now(UTC)


def holding(fingerprint=FIT.fingerprint, **fields):
    version = DetectorVersion.of(1, MIRA)
    record = DetectorRecord("key", "mira", version, NOW, ActiveFit(version, replace(FIT, traffic="")), **fields)
    return PolicySnapshot(fingerprint, 0.001, True, {"mira": record})


def merged(snapshot, **added):
    return submissions.merging(snapshot, {"mira": MIRA.model_copy(update=added)}, lambda _: MIRA)


@pytest.mark.parametrize(("fingerprint", "mode"), [(FIT.fingerprint, "block"), ("other weights", "shadow")])
def test_heads_begin_to_block_at_once_unless_that_would_stop_the_server(fingerprint, mode):
    snapshot = holding(fingerprint)
    record, _ = submissions.next_version(snapshot, "mira", ForgetSet(names=MIRA.names), NOW, keep_purged=False)
    assert (record.newest.mode, record.active.version.mode) == ("block", mode)
    assert replace(snapshot, records={"mira": record}).is_enforceable


def test_a_purged_set_gains_a_name_but_no_example():
    assert merged(holding(purged=True), names=["Mimi Quell"])["mira"].names == ["Mira Quell", "Mimi Quell"]
    with pytest.raises(RejectedError, match="were purged"):
        merged(holding(purged=True), forget=["She keeps bees."])


def test_the_same_set_is_submitted_again_only_after_a_failure():
    assert (merged(holding()), merged(holding(error="No luck."))) == ({}, {"mira": MIRA})
