"""What counsel is told, from the history of a real database."""

import re
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import get_args

import pytest

from lethegate.control.policy.due_dates import with_status
from lethegate.evidence import audits
from lethegate.evidence.export import Export
from lethegate.evidence.page import TERMS, render
from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.formats.history import DueDate
from lethegate.formats.manifest import Estimate, Finding
from lethegate.formats.standing import Standing, Verdict
from lethegate.store.connection import OvertakenError
from lethegate_offline.audit.attacks import ATTACKS
from tests.store.subjects import FOUR, OTHER_FOUR

JARGON = (
    *("detector", "swap", "replica", "gate", "policy", "fit", "refit", "head", "shadow", "latent", "threshold"),
    *("recall", "utility", "retain", "quantisation", "UDS", "bounds", "caller", "traffic", "npo", "relearning"),
    *("checkpoint", "weights", "forget set", "audit", "override", "purge", "rollback", "served", "fingerprint"),
)


def told(operator, key, **options):
    return [entry.text for entry in operator.evidence(key, **options).timeline]


def periods(evidence):
    """Each with the actions that began and ended it."""
    actions = {own.at: own.action for own in evidence.events}
    assert len(evidence.exposures) == sum(bool(re.match("(Possibly e|E)xposed from", own)) for own in evidence.cautions)
    return [
        (own.cause, actions.get(own.start), "now" if own.ongoing else actions.get(own.end))
        for own in evidence.exposures
    ]


def test_lifting_a_block_says_so_and_each_exposed_period_gets_a_caution(operator):
    key = operator.fit(operator.register(FOUR))
    assert periods(operator.evidence(key, blocked=True)) == []
    for mode in ("shadow", "block"):
        operator.amend(key, mode=mode)
        operator.fit(key)
    operator.delete(key)
    assert told(operator, key) == [
        "Subject registered. Listed names blocked at once.",
        "Block in full force.",
        "Lifting of the block requested.",
        "Block lifted. Requests are only counted.",
        "Block requested. Listed names blocked at once.",
        "Block in full force.",
        "Block lifted, and the forget set deleted.",
    ]
    assert periods(operator.evidence(key)) == [("shadow", "fitted", "registered"), ("deleted", "deleted", "now")]


def test_without_listed_terms_a_subject_is_exposed_until_the_fit(operator):
    key = operator.fit(operator.register(FOUR))
    assert periods(operator.evidence(key, blocked=True, listed_terms=False)) == [("preparing", "registered", "fitted")]


def test_an_exposure_that_left_no_event_is_still_reported(operator):
    key = operator.fit(operator.register(FOUR))
    assert periods(operator.evidence(key, blocked=False)) == [("unconfirmed", None, "now")]


def test_a_block_for_some_teams_exposes_the_subject_to_the_others(operator):
    key = operator.fit(operator.register(FOUR))
    for teams in (["support"], None):
        policy = DetectorPolicy(teams=teams, action="mask", message="We do not discuss Ms Quell.")
        operator.database.policies.set_detector(operator.database.load()[0], key, policy, "ann")
    evidence = operator.evidence(key, blocked=True)
    assert periods(evidence) == [("some_callers", "policy_changed", "policy_changed")]
    assert evidence.timeline[-2].text == "Block set to apply to some teams only, and to mask mentions."
    assert "Quell" not in evidence.model_dump_json()


def test_a_rollback_undoes_an_erasure_and_its_reason_is_in_no_export(operator):
    other, key = (operator.fit(operator.register(facts)) for facts in (OTHER_FOUR, FOUR))
    checkpoint = operator.erase(key, FOUR)
    operator.delete(key)
    assert periods(operator.evidence(key)) == []
    operator.serve("base", rollback=True, override="Mira Quell withdrew her request", exposed=[key])
    assert f"Erasure took effect: checkpoint {checkpoint} is served." in told(operator, key)
    assert told(operator, key)[-1] == "Erasure undone by a rollback: checkpoint base is served."
    assert periods(operator.evidence(key)) == [("deleted", "override_used", "now")]
    assert [[own.waived for own in operator.evidence(one).overrides] for one in (key, other)] == [[["exposure"]], [[]]]
    for one, stranger in ((key, other), (other, key)):
        files = b"".join(Export.of(operator.evidence(one), None).files.values()).decode()
        assert "Quell" not in files and stranger not in files
    assert "Quell" not in str(operator.database.history.newest())


def test_a_failed_swap_is_marked_wherever_it_appears(operator):
    key = operator.register(FOUR)
    operator.erase(key, FOUR)
    operator.delete(key)
    operator.serve("base", rollback=True, override="Ticket 7", exposed=[key], fails=True)
    evidence = operator.evidence(key)
    assert [entry.failed for entry in evidence.timeline[-4:]] == [False, True, True, True]
    assert all("failed" in entry.text for entry in evidence.timeline[-3:])
    assert evidence.erased and [override.outcome for override in evidence.overrides] == ["failed"]
    assert periods(evidence) == [("deleted", "override_used", "swap_failed")]
    assert any("a change of model failed, but may have answered" in caution for caution in evidence.cautions)
    assert '<b class="failed">The change failed.</b>' in render(evidence)


def test_a_swap_that_a_reset_cancelled_is_failed_too(operator):
    key, swaps = operator.register(FOUR), operator.database.swaps
    operator.erase(key, FOUR)
    swaps.begin(swaps.rollback_path(), operator.edit(), False, "ann", "Ticket 7")
    assert told(operator, key)[-1].endswith("It is under way.")
    swaps.reset()
    assert [override.outcome for override in operator.evidence(key).overrides] == ["failed", "done"]


def test_a_failed_audit_of_the_served_weights_exposes_a_deleted_subject(operator):
    key = operator.register(FOUR)
    checkpoint = operator.erase(key, FOUR)
    operator.delete(key)
    for passed in (False, True):
        operator.audit(checkpoint, FOUR, key, passed=passed)
    assert told(operator, key)[-2] == "The served model's audits were updated. The erasure no longer stands."
    assert periods(operator.evidence(key)) == [("deleted", "checkpoint_added", "checkpoint_added")]


def test_a_manifest_s_own_words_are_in_no_export(operator):
    key, name = operator.register(FOUR), "Mira Quell"
    checkpoint = operator.erase(key, FOUR)
    stored = operator.database.checkpoints.all()[checkpoint]
    words = {
        "forget_set_ids": [key, name],
        "forget_set_versions": {name: 1},
        "scores": {name: 1},
        "estimates": {name: Estimate(value=1, n=1)},
        "findings": [Finding(check=own, passed=True, text=name) for own in (name, "facts")],
        "notes": [name],
    }
    manifest = stored.manifest.model_copy(update={"audits": [stored.manifest.audits[0].model_copy(update=words)]})
    operator.database.checkpoints.add(replace(stored, manifest=manifest), "ann")
    evidence = operator.evidence(key)
    assert len(evidence.audits) == 2 and b"Quell" not in b"".join(Export.of(evidence, None).files.values())


def test_the_page_explains_every_term_of_the_trade_that_it_uses(operator):
    key = operator.fit(operator.register(FOUR, mode="shadow"))
    checkpoint = operator.erase(key, FOUR, checks=["facts", "depth", "relearning", "limit on uds"])
    operator.database.history.record(key, "attempt_failed", "ann")
    operator.purge(key)
    operator.serve("base", rollback=True, override="Ticket 7", exposed=[key])
    operator.serve(checkpoint, fails=True)
    page = render(operator.evidence(key, requests={"refused": 1_234, "exempt": 1, "shadow": 2}), "signer")
    text = re.sub(r"(?s)<style.*</style>|<[^>]*>", " ", page)
    assert re.search(r"Refused\s+1,234", text) and "user was exempt: 1." in text
    text += " ".join(Standing.of(verdict, None).summary for verdict in get_args(Verdict))
    used = {word for word in JARGON if re.search(rf"(?i)\b{word}(s|d|ed|ted)?\b", text)}
    assert used and not {word for word in used if word not in " ".join(TERMS).lower()}
    assert not re.search(r"\w_\w", text)


def test_every_attack_has_plain_words():
    assert audits.ATTACKS.keys() == ATTACKS.keys()


@pytest.mark.parametrize("days,status", [(-1, "overdue"), (0, "this_week"), (6, "this_week"), (7, "later")])
def test_a_due_date_lasts_to_the_end_of_its_day(operator, days, status):
    subject, noon = operator.subject(operator.register(FOUR), blocked=True), datetime(2027, 1, 10, 12, tzinfo=UTC)
    day = noon.date() + timedelta(days)
    assert with_status(DueDate(date=day), subject, noon).status == status
    assert with_status(DueDate(date=day, goal="blocked"), subject, noon).status == "met"


def test_a_missed_due_date_stays_in_the_evidence_after_the_case_is_closed(operator):
    key, due_dates = operator.register(FOUR), operator.database.due_dates
    for _ in range(2):
        due_dates.put(key, DueDate(date=date(2020, 1, 31)), "ann")
    assert told(operator, key)[1:] == ["Due date set: to be erased by 2020-01-31."]
    assert "The due date, 2020-01-31, has passed, and the subject is not erased." in operator.evidence(key).cautions
    operator.erase(key, FOUR)
    operator.delete(key)
    evidence = operator.evidence(key)
    assert evidence.due.met and any("2020-01-31, was missed" in caution for caution in evidence.cautions)
    assert due_dates.all() == {}
    with pytest.raises(OvertakenError):
        due_dates.put(key, None, "ann")
