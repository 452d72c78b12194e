"""A case's protection and reasons, and the order and totals of the queue."""

from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

from lethegate.control.cases.assessment import CaseFacts, assess
from lethegate.control.cases.queue import page_of
from lethegate.control.checkpoints.recheck import UNVERIFIED, is_blocked
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.control.policy.verdict import _gaps
from lethegate.formats.cases import CaseSearch
from lethegate.formats.decisions import OUTCOMES
from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.formats.erasure_jobs import ErasureJob
from lethegate.formats.history import Due, Subject
from lethegate.formats.standing import Standing
from lethegate.formats.traffic import Traffic
from lethegate.server.access.redaction import without_personal_text
from lethegate.store.records import ActiveFit, DetectorRecord, DetectorVersion
from tests.store.subjects import FIT

SNAPSHOT = PolicySnapshot(FIT.fingerprint, 0.001, use_terms=True)
HEADS = replace(FIT, traffic=Traffic().digest(), warnings=[])
NAME_HEADS = replace(HEADS, heads=[replace(FIT.heads[0], kind="name")])


def case(id="T-1", names=("Mira Quell",), mode="block", fit=HEADS, verdict="unedited", **more):
    version, now = DetectorVersion(1, mode, list(names), 0), datetime.now(UTC)
    record = DetectorRecord(f"{hash(id) % 16**12:012x}", id, version, now, fit and ActiveFit(version, fit))
    record = replace(record, error=more.get("error"), policy=DetectorPolicy(teams=more.get("teams")))
    subject = Subject(
        key=record.key,
        id=id,
        state="unblocked",
        blocked=is_blocked(SNAPSHOT, record),
        checkpoint=None if verdict == "unedited" else "0" * 12,
        purged=False,
        standing=Standing.of(verdict, None),
        due=Due(date=date(2031, 1, 2), status=more["due"]) if "due" in more else None,
    )
    job = more.get("job") and ErasureJob.model_validate(
        dict.fromkeys(ErasureJob.model_fields)
        | {"number": 1, "key": record.key, "status": more["job"], "summary": "Waiting.", "stalled": False}
        | {"attempts": [], "batch": [], "requested_by": "ann", "requested_at": now}
    )
    older = [replace(SNAPSHOT, records={id: was(record)} if was else {}) for was in more.get("older", [])]
    requests, warnings = dict.fromkeys(OUTCOMES, 0), more.get("warnings", [])
    return assess(CaseFacts(subject, record, requests, None, warnings, job, older, more.get("undone", False)))


def page(cases, **query):
    return page_of(cases, CaseSearch(**query), 1, may_see_names=True)


def ids(cases, **query):
    return [one.id for one in page(cases, **query).cases]


@pytest.mark.parametrize(
    ("facts", "protection", "says"),
    [
        ({}, "blocked", "Requests about it are refused. Not erased."),
        ({"fit": NAME_HEADS}, "blocked", "Requests that name it are refused, and a description is answered."),
        ({"fit": None}, "name_only", "Only its listed names"),
        ({"fit": None, "error": "No luck."}, "name_only", "Only its listed names"),
        ({"fit": None, "names": []}, "exposed", "until its fit ends"),
        ({"fit": None, "names": [], "error": "No luck."}, "exposed", "since its fit failed"),
        ({"fit": replace(HEADS, warnings=[UNVERIFIED])}, "exposed", "could not be shown to work"),
        ({"teams": ["web"]}, "some_teams", "some teams only"),
        ({"teams": ["web"], "verdict": "not_served"}, "exposed", "some teams only"),
        ({"mode": "shadow"}, "shadow", "still answered"),
        ({"mode": "shadow", "verdict": "not_served"}, "exposed", "is not being served"),
        ({"mode": "shadow", "verdict": "facts_changed"}, "exposed", "changed since its audit"),
        ({"mode": "shadow", "verdict": "erased"}, "erased", "still answered"),
        ({"older": [None]}, "exposed", "a replica that is behind"),
        ({"older": [lambda now: now.in_mode("shadow"), replace]}, "exposed", "a replica that is behind"),
        ({"older": [lambda now: replace(now, active=None)]}, "name_only", "a replica that is behind"),
        ({"older": [replace]}, "blocked", "Requests about it are refused."),
        ({"older": [None], "verdict": "erased"}, "erased", "a replica that is behind"),
        ({"verdict": "erased", "undone": True}, "blocked", "Not erased on every replica"),
        ({"verdict": "erased", "undone": True, "mode": "shadow"}, "exposed", "Not erased on every replica"),
    ],
)
def test_protection_is_never_overstated(facts, protection, says):
    found = case(**facts)
    assert found.protection == protection and says in found.summary
    assert found.exposed == found.label.startswith("Exposed") == (protection in ("exposed", "shadow", "some_teams"))


@pytest.mark.parametrize(
    ("fit", "kinds"),
    [(HEADS, []), (replace(HEADS, warnings=[UNVERIFIED]), ["name_only"]), (NAME_HEADS, ["no_descriptions"])],
)
def test_a_verdict_counts_no_heads_that_the_queue_does_not(fit, kinds):
    version = DetectorVersion(1, "block", ["Mira Quell"], 0)
    record = DetectorRecord("k", "T-1", version, datetime.now(UTC), ActiveFit(version, fit))
    snapshot = replace(SNAPSHOT, records={"T-1": record}, policy=replace(SNAPSHOT.policy, rules={"k": []}))
    assert [gap.kind for gap in _gaps(snapshot)] == kinds


def test_what_needs_attention_comes_first():
    wanted = [
        case("exposed", mode="shadow", verdict="not_served"),
        case("failed fit", fit=None, error="No luck."),
        case("overdue", due="overdue"),
        case("due soon", due="this_week"),
        case("warning", warnings=["Few examples."]),
        case("failed erasure", job="failed"),
        case("approval", job="awaiting_approval"),
        case("review", job="awaiting_review"),
        case("name only", fit=None),
        case("shadow", mode="shadow"),
        case("due later", due="later"),
        case("at rest", due="met", job="editing"),
    ]
    assert ids(wanted[::-1]) == [one.id for one in wanted]
    assert ids(wanted, concern=["name_only"]) == ["failed fit", "name only"]
    assert ids(wanted, sort="due", descending=True)[-1] == "warning"
    assert page(wanted, needs_attention=True).matching == page(wanted, limit=0).totals.need_attention == 10


def test_two_warnings_among_sixty_cases_are_on_the_first_page():
    cases = [case(f"T-{number}", warnings=["Few examples."] * (number > 58)) for number in range(1, 61)]
    assert ids(cases)[:4] == ["T-59", "T-60", "T-1", "T-2"]
    past_the_end = page(cases, offset=100)
    assert (past_the_end.offset, len(past_the_end.cases), past_the_end.matching) == (50, 10, 60)


def test_the_totals_say_who_is_covered_by_name_only():
    waiting = [case(f"T-{number}", fit=None) for number in range(57)]
    assert page([case(), *waiting], search="nobody").totals.summary == "57 cases are covered by name only."
    assert page([case(mode="shadow")]).totals.summary == "1 case is exposed in shadow."
    assert page([case()]).totals.summary == "Every case is blocked or erased."
    assert (
        "For 1 blocked case, a description without the name is answered." in page([case(fit=NAME_HEADS)]).totals.summary
    )


@pytest.mark.parametrize(
    ("words", "found"),
    [("MÜLLER jose", "T-1"), ("jo mul", "T-1"), ("oquell", "T-22"), ("t 22", "T-22"), ("민준", "?!"), ("?!", "?!")],
)
def test_a_search_ignores_accents_and_the_order_of_words(words, found):
    cases = [case("T-1", ["José Muller"]), case("T-22", ["Mira O’Quell"]), case("?!", ["김민준"])]
    assert ids(cases, search=words) == [found]


def test_a_viewer_gets_the_reasons_without_their_details():
    full = page([case("quell", fit=None, error="Quell", warnings=["Quell"], job="failed")])
    shown = without_personal_text(full)
    assert "quell" not in shown.model_dump_json().lower() and shown.totals == full.totals
    assert [reason.text for reason in shown.cases[0].reasons] == [reason.text for reason in full.cases[0].reasons]
    assert shown.cases[0].requests == full.cases[0].requests
