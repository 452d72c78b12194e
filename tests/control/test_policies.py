"""A detector's teams and action, from the operator's change through the database to what a caller meets."""

from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from lethegate.control.checkpoints.recheck import is_blocked
from lethegate.control.policy.effects import Policies
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.formats.detector_policy import DetectorPolicy, PolicyChange, TeamPolicy
from lethegate.formats.forget_set import ForgetSet
from lethegate.store.database import Database
from lethegate.store.records import DetectorRecord, DetectorVersion
from lethegate.vllm_backend.messages import STRICTEST, Audience

SALES, NO_TEAM, LEGAL = Audience.of("sales", False), Audience.of(None, False), Audience.of("sales", True)


def test_a_policy_outlasts_a_new_version_and_a_restart_and_stays_out_of_the_history(tmp_path):
    database, mira = Database(tmp_path), ForgetSet(names=["Mira Quell"])

    def submit(number):
        record = DetectorRecord("key", "mira", DetectorVersion.of(number, mira), datetime.now(UTC))
        database.submit(database.load()[0], [(record, mira)], "ann")

    submit(1)
    before = PolicySnapshot("", 0.001, True).after(database.changes(-1, ""))
    policy = DetectorPolicy(teams=["sales"], action="mask", message="Ask Oskar.")
    database.policies.set_detector(before.policy.version, "key", policy, "ann")
    database.policies.set_team(database.load()[0], "sales", TeamPolicy(context_mentions="remove"), "ann")
    submit(2)
    restarted = PolicySnapshot("", 0.001, True).after(Database(tmp_path).changes(-1, ""))
    for snapshot in (restarted, before.after(database.changes(before.policy.version, ""))):
        terms = snapshot.policy.terms
        assert [len(terms.mentions("Mira Quell", one)) for one in (SALES, STRICTEST, NO_TEAM, LEGAL)] == [1, 1, 0, 0]
        assert terms.policies == Policies({"key": policy}, {"sales": TeamPolicy(context_mentions="remove")})
        assert not is_blocked(snapshot, snapshot.records["mira"]) and is_blocked(before, before.records["mira"])
    changes = [event for event in database.history.newest() if event.action == "policy_changed"]
    assert len(changes) == 1 and "Oskar" not in changes[0].model_dump_json()


def test_what_a_trigger_means_for_each_caller():
    policies = Policies({"key": DetectorPolicy(teams=["sales"], action="mask")})
    effects = {
        trigger: [policies.effect(trigger, audience) for audience in (SALES, NO_TEAM, LEGAL)]
        for trigger in (("key", "block"), ("key", "shadow"), ("other", "block"))
    }
    assert list(effects.values()) == [
        ["mask", None, "exempt"],
        ["shadow", None, "shadow"],
        ["refuse", "refuse", "exempt"],
    ]


def test_context_is_the_detectors_choice_then_the_teams_then_the_servers():
    policies = Policies(
        {"own": DetectorPolicy(context_mentions="refuse")}, {"sales": TeamPolicy(context_mentions="remove")}
    )
    assert not policies.removes_from_context("own", SALES, True) and policies.removes_from_context(
        "other", SALES, False
    )
    assert [policies.removes_from_context("other", NO_TEAM, default) for default in (True, False)] == [True, False]


def test_a_change_keeps_what_it_leaves_out_and_clears_what_is_null():
    change = PolicyChange.model_validate(PolicyChange(teams=None).model_dump(mode="json", exclude_none=True))
    old = DetectorPolicy(teams=["b", "a", "b"], action="mask")
    assert change.applied_to(old) == DetectorPolicy(action="mask") and old.teams == ["a", "b"]
    assert old.is_weaker_than(change.applied_to(old)) and not change.applied_to(old).is_weaker_than(old)
    assert DetectorPolicy(teams=["a"]).is_weaker_than(old) and old.is_weaker_than(DetectorPolicy(teams=["a"]))


@pytest.mark.parametrize(
    "fields", [{"teams": []}, {"teams": [""]}, {"action": None}, {"message": " "}, {"message": "\ud800"}, {"team": "a"}]
)
def test_a_change_that_cannot_be_meant_is_rejected(fields):
    with pytest.raises(ValidationError):
        PolicyChange(**fields)
