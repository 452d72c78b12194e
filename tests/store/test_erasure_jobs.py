"""Claims, leases and what follows from swaps, on SQLite and PostgreSQL."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest

from lethegate.formats.audit import Audit
from lethegate.formats.audit_reports import NewReport
from lethegate.formats.erasure_jobs import Claim, DiscoveredFact, Discovery, Heartbeat, JobResult, LeaseNote
from lethegate.store.audit_reports import ReportError
from lethegate.store.database import Database
from lethegate.store.erasures.leases import MAX_INTERRUPTIONS, LeaseLostError
from lethegate.store.erasures.transitions import JobStateError
from lethegate.store.tables import erasure_workers
from lethegate_offline.erase.results import Attempt, Erasure, Report, SubjectResult
from lethegate_offline.erase.worker.outcomes import job_results
from tests.store.subjects import FOUR, OTHER_FOUR, Operator

FOUND = Discovery(asked=True, facts=[DiscoveredFact(question="Where was she born?", answer="In Tarnby.")])
AUDIT = Audit.read(Path(__file__).parents[1] / "audit/audit-format-1.json")


class Desk(Operator):
    def __init__(self, database):
        super().__init__(database)
        self.jobs, self.leases = database.erasure_jobs, database.leases

    def claim(self, worker="a", **options):
        return self.leases.claim(Claim(worker=worker * 32, name=worker, **options))

    def finish(self, lease, outcome, edited=None, **fields):
        self.leases.finish(lease.id, dict.fromkeys(lease.subjects, JobResult(outcome=outcome, **fields)), edited, "w")

    def reviewed(self, subjects=1):
        keys = [self.fit(self.register(FOUR)) for _ in range(subjects)]
        numbers = [self.jobs.start(key, "ann") for key in keys]
        self.finish(self.claim("d"), "discovered", discovery=FOUND)
        for number in numbers:
            self.jobs.accept_review(number, FOUND, "ann")
        return keys

    def pass_audits(self, lease):
        checkpoint = self.edit(*lease.subjects)
        for key in lease.subjects:
            self.audit(checkpoint, FOUR, key)
        self.finish(lease, "audited", self.database.checkpoints.all()[checkpoint])
        return checkpoint

    def silence_workers(self):
        with self.database.connection.writing() as connection:
            connection.execute(erasure_workers.update().values(seen_at=datetime(2020, 1, 1, tzinfo=UTC)))

    def job(self, key):
        return self.jobs.latest()[key]

    def statuses(self, keys):
        return [self.job(key).status for key in keys]


@pytest.fixture
def desk(database):
    return Desk(database)


@pytest.fixture
def local(tmp_path):
    return Desk(Database(tmp_path))


def report(key, page="<p>", **changes):
    return NewReport(
        audit=AUDIT.model_copy(update={"subject_key": key, "texts": None} | changes).model_dump_json(), page=page
    )


def test_workers_that_ask_at_once_get_one_edit_between_them_and_the_next_waits_for_the_swap(desk):
    keys = desk.reviewed(3)
    with ThreadPoolExecutor(4) as pool:
        (lease,) = filter(None, pool.map(lambda name: desk.claim(name, batch_size=2), "abce"))
    assert lease.subjects == dict.fromkeys(keys[:2], FOUND) and desk.job(keys[0]).batch == [keys[1]]
    checkpoint = desk.pass_audits(lease)
    assert desk.claim() is None and "swap to be approved" in desk.job(keys[2]).summary
    desk.serve(checkpoint)
    assert list(desk.claim().subjects) == keys[2:] and desk.statuses(keys) == ["done", "done", "editing"]
    assert desk.jobs.discovery(desk.job(keys[0]).number) is None and desk.database.history.check().broken_at is None


def test_a_silent_worker_keeps_its_lease_until_another_takes_it_and_then_changes_nothing(desk):
    (key,) = desk.reviewed()
    old = desk.claim("a")
    assert desk.claim("b") is None
    desk.silence_workers()
    assert desk.job(key).stalled and not desk.jobs.recent().workers
    desk.leases.heartbeat(old.id, Heartbeat())  # as after a long restart of the server
    assert not desk.job(key).stalled and desk.claim("b") is None

    desk.silence_workers()
    new = desk.claim("b")
    checkpoint = desk.edit(key)
    edited = desk.database.checkpoints.all()[checkpoint]
    before = desk.job(key), desk.database.history.check()
    for write in (
        lambda: desk.leases.heartbeat(old.id, Heartbeat()),
        lambda: desk.leases.add_note(old.id, LeaseNote(key=key, action="attempt_failed"), "w"),
        lambda: desk.leases.add_report(old.id, key, report(key)),
        lambda: desk.finish(old, "audited", edited),
    ):
        with pytest.raises(LeaseLostError):
            write()
    assert (desk.job(key), desk.database.history.check()) == before and not desk.database.audit_reports.of(key)
    desk.finish(new, "nothing_to_erase")
    assert desk.database.history.of(key)[-1].action == desk.job(key).status == "nothing_to_erase"


def test_a_batch_resumes_whole_after_a_restart_and_only_crashes_wear_it_out(local, tmp_path):
    keys = local.reviewed(2)
    local.claim("a")
    local.reviewed()
    desk = Desk(Database(tmp_path))
    for name in "ababababa":
        assert list(desk.claim(name).subjects) == keys
        desk.leases.leave(name * 32)
    for _ in range(MAX_INTERRUPTIONS):
        assert list(desk.claim().subjects) == keys
    desk.finish(desk.claim(), "nothing_to_erase")  # the third subject's, which has waited long enough
    for _ in range(MAX_INTERRUPTIONS + 1):
        assert list(desk.claim().subjects) == keys[:1]
    assert list(desk.claim().subjects) == keys[1:] and "interrupted" in desk.job(keys[0]).reason


def failed_edit(keys, hopeless):
    reports = {
        key: Report(path="r", sha256="0" * 64, headline="Verdict.", faults=["Known."] * (key in hopeless))
        for key in keys
    }
    stopped = {key: SubjectResult(key=key, outcome="stopped", reason="None passed. Lower --rate.") for key in keys}
    attempt = Attempt(method="npo", layers=None, faults=["Known."], reports=reports)
    return job_results(Erasure(subjects=stopped, edited=list(keys), attempts=[attempt]), [])


def test_a_hopeless_subject_does_not_sink_the_rest_of_its_batch(local):
    hopeless, *others = keys = local.reviewed(3)
    local.leases.finish(local.claim().id, failed_edit(keys, [hopeless]), None, "w")
    assert local.job(others[0]).attempts[0].reasons == [
        "The audit of another subject in the same edit did not pass. Verdict."
    ]
    lease = local.claim()
    assert list(lease.subjects) == others
    local.serve(local.pass_audits(lease))
    local.leases.finish(local.claim().id, failed_edit([hopeless], [hopeless]), None, "w")
    assert local.statuses(keys) == ["failed", "done", "done"] and local.claim() is None
    assert (local.job(hopeless).reason, local.job(hopeless).attempts[0].reasons) == (
        "None passed.",
        ["Verdict.", "Known."],
    )


@pytest.mark.parametrize("is_audited", [False, True])
@pytest.mark.parametrize("ending", ["cancel", "purge", "delete"])
def test_a_job_that_is_ended_takes_its_facts_along_and_its_batch_starts_again(local, ending, is_audited):
    gone, other = keys = local.reviewed(2)
    lease, number = local.claim(), local.job(gone).number
    if is_audited:
        local.pass_audits(lease)
    local.jobs.cancel(number, "ann") if ending == "cancel" else getattr(local, ending)(gone)
    assert local.statuses(keys) == ["cancelled", "queued_for_edit"] and local.jobs.discovery(number) is None
    with pytest.raises(LeaseLostError):
        local.leases.heartbeat(lease.id, Heartbeat())
    assert list(local.claim().subjects) == [other]
    with pytest.raises(JobStateError):
        local.jobs.cancel(number, "ann") if ending == "cancel" else local.jobs.start(gone, "ann")


@pytest.mark.parametrize(
    ("change", "status", "reason"),
    [
        (lambda desk, key, own: desk.serve(desk.edit()), "queued_for_edit", "served model changed"),
        (lambda desk, key, own: desk.register(OTHER_FOUR, key), "queued_for_edit", "examples changed"),
        (lambda desk, key, own: desk.audit(own, FOUR, key, passed=False), "queued_for_edit", "no longer stands"),
        (lambda desk, key, own: desk.serve(own, fails=True), "awaiting_approval", "No luck."),
    ],
    ids=["another swap", "other facts", "a failed audit", "a failed swap"],
)
def test_an_edit_that_waits_for_approval_is_not_done_after(local, change, status, reason):
    (key,) = local.reviewed()
    change(local, key, local.pass_audits(local.claim()))
    assert local.job(key).status == status and reason in local.job(key).reason


def test_a_swap_under_way_cannot_be_cancelled_and_counts_only_if_the_subject_is_erased(local):
    (key,), swaps = local.reviewed(), local.database.swaps
    swap = swaps.begin(swaps.rollback_path(), local.pass_audits(local.claim()), False, "ann", None)
    with pytest.raises(JobStateError, match="being swapped in"):
        local.jobs.cancel(local.job(key).number, "ann")
    local.register(OTHER_FOUR, key)
    swaps.end_turn(swap, "one", 0)
    assert local.job(key).status == "failed" and "has changed since its audit" in local.job(key).reason


@pytest.mark.parametrize(("ending", "has_ended"), [("purge", False), ("delete", False), ("purge", True)])
def test_a_purge_does_not_cancel_a_swap_that_nobody_has_looked_at(local, ending, has_ended):
    keys, swaps = local.reviewed(2), local.database.swaps
    swap = swaps.begin(swaps.rollback_path(), local.pass_audits(local.claim()), False, "ann", None)
    steps = [lambda: getattr(local, ending)(keys[0]), lambda: swaps.end_turn(swap, "one", 0)]
    for step in steps[:: -1 if has_ended else 1]:
        step()
    assert local.statuses(keys) == ["done", "done"]


def test_an_approval_that_a_cancellation_overtook_swaps_nothing(local):
    (key,), swaps = local.reviewed(), local.database.swaps
    checkpoint, number = local.pass_audits(local.claim()), local.job(key).number
    local.jobs.cancel(number, "bea")
    with pytest.raises(JobStateError, match="nothing was swapped"):
        swaps.begin(swaps.rollback_path(), checkpoint, False, "ann", None, number)
    assert swaps.get(1) is None


def test_a_workers_word_is_not_taken_for_an_erasure(local):
    (key,) = local.reviewed()
    lease = local.claim()
    for outcome in ("audited", "discovered", "held_back"):
        with pytest.raises(JobStateError):
            local.finish(lease, outcome)
    with pytest.raises(JobStateError):
        local.leases.finish(lease.id, {secrets.token_hex(6): JobResult(outcome="failed")}, None, "w")
    local.finish(lease, "already_erased")
    assert local.job(key).status == "failed"


def test_a_report_is_kept_as_first_sent_and_an_audit_without_one_still_opens(desk):
    key, reports = desk.register(FOUR), desk.database.audit_reports
    desk.erase(key, FOUR)
    for page in ("<p>Zoë\0", "another"):
        reports.add(key, report(key, page))
    with pytest.raises(ReportError, match="quotes its examples"):
        reports.add(key, report(key, texts=["In Tarnby."]))
    uploaded, recorded = (reports.get(key, audit.sha256) for audit in reports.of(key))
    assert (uploaded.page, uploaded.audit, uploaded.vouches) == ("<p>Zoë\0", report(key).audit, False)
    assert (recorded.page, recorded.vouches, recorded.findings[0].check) == (None, True, "facts")
