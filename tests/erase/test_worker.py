"""Erasure jobs on a real server, with a real worker, from the console and from the command line."""

import json
import signal
import socket
import subprocess
import zipfile
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from lethegate.cli import erasure_options
from lethegate.client import AdminError
from lethegate.formats.audit import Audit
from lethegate.formats.audit_reports import NewReport
from lethegate.formats.forget_set import Exchange, ForgetSet
from lethegate_offline.edit.settings import AnchoredNpo
from tests.erase import world
from tests.erase.traces import actions, personal_files
from tests.erase.workers import workers
from tests.support.browser import chromium
from tests.support.console import assert_usable, confirm, go, press, refresh, sign_in, visit
from tests.support.proxy import proxy_to
from tests.support.servers import LETHEGATE, ROOT, environment, until

TIMID = AnchoredNpo(**world.EDIT | {"learning_rate": 1e-4, "epochs": 1})
SCRIPTED = """<h1>Uploaded</h1><script>top.document.title = "ran"</script>
<img src="data:," onerror="top.document.title = 'ran'"><a href="javascript:top.document.title = 'ran'">Link</a>"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def start_worker(client, erasure_server, tmp_path):
    with workers(erasure_server, tmp_path) as start:
        yield start


@pytest.fixture
def proxy(erasure_server):
    with proxy_to(erasure_server) as proxy:
        yield proxy


class StoppedServer:
    """A port on which nothing listens. It counts the calls that a proxy passes on."""

    def __init__(self, port):
        self.port, self.calls = port, 0

    @property
    def url(self):
        self.calls += 1
        return f"http://127.0.0.1:{self.port}"


def reach(worker, client, status):
    def is_there():
        job = client.list_erasures("case-17").jobs[0]
        assert job.status == status or not job.ended_at, job
        return job if job.status == status else None

    return worker.until(is_there)


def test_from_the_review_to_the_evidence_with_a_worker_that_is_killed(
    serving_taught, small_size, start_worker, browser, client, erasure_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(erasure_options, "attempts_of", lambda _: (TIMID, AnchoredNpo(**world.EDIT)))
    given = {"forget": world.MIRA[1:], "retain": world.NEIGHBOURS, "mode": "shadow", "descriptions": False}
    key = client.put_detector("case-17", ForgetSet(names=["Mira Quell"], **given)).key
    with visit(browser, erasure_server.url) as page:
        go(sign_in(page, erasure_server.key), f"subjects/{key}")
        panel, dialog = page.get_by_role("region", name="Erasure"), page.get_by_role("dialog")
        press(panel, "Erase", exact=True)
        expect(dialog).to_contain_text("will be blocked now")
        confirm(page, "Ask the model")
        expect(panel).to_contain_text("Waiting for a worker")
        expect(panel).to_contain_text("No worker is running")
        assert client.get_detector(key).mode == "block"

        first = start_worker(*small_size, "--save-every", 0)
        job = reach(first, client, "awaiting_review")
        refresh(page)
        press(panel, "Review what the model knows")
        press(dialog, "Leave out all: Facts to erase")
        press(dialog, "Leave out all: Neighbours to keep")
        dialog.get_by_role("group", name="Facts to erase").get_by_label("Tarnby").first.check()
        assert_usable(page)
        confirm(page, "Start the edit")
        assert client.get_forget_set(key).forget == [*world.MIRA[1:], world.MIRA[0]]
        assert not client.get_discovery(job.number).neighbours

        first.until(lambda: list(tmp_path.rglob("attempt-2/**/state-*.safetensors")))
        first.kill()
        assert not personal_files(tmp_path / "work")
        second = start_worker(*small_size, "--save-every", 0)
        expect(panel.get_by_role("progressbar")).to_be_visible()
        job = reach(second, client, "awaiting_approval")
        assert "Attempt 2" in second.log.read_text() and "step 2:" not in second.log.read_text()
        assert actions(client).count("attempt_failed") == 1 and client.list_checkpoints().active == serving_taught
        assert second.stop() == 0 and not client.list_erasures().workers
        assert "quell" not in (first.log.read_text() + second.log.read_text()).lower()

        refresh(page)
        protection = page.get_by_role("region", name="Protection")
        expect(protection).to_contain_text("Not erased.")
        panel.get_by_text("Why 1 attempt failed").click()
        expect(panel).to_contain_text("the model still knows the facts")
        assert_usable(page)
        panel.get_by_role("link", name="Open the audit of attempt 1").click()
        report = page.frame_locator("iframe")
        expect(report.locator(".verdict")).to_contain_text("Failed:")
        expect(page.get_by_role("region", name="Result")).to_contain_text("discarded")

        page.get_by_role("link", name="Back to the subject").click()
        press(panel, "Approve the swap")
        expect(dialog.get_by_role("list", name="Findings")).to_contain_text("Passed")
        expect(dialog).to_contain_text("judged exact words only")
        with pytest.raises(AdminError, match="another edit"):
            client.approve_swap(job.number, serving_taught)
        expect(dialog).to_contain_text("This undoes no erasure.")
        weights = Path(client.list_checkpoints().checkpoints[-1].source, "model.safetensors")
        audited = weights.read_bytes()
        weights.write_bytes(audited + b"damaged")
        confirm(page, "Swap it in")
        expect(panel).to_contain_text("The swap failed.")
        weights.write_bytes(audited)
        press(panel, "Approve the swap")
        dialog.get_by_label("Reason to override").fill("ticket 7")
        confirm(page, "Swap it in")
        expect(protection).to_contain_text("Erased, by the measure of its audit")
        expect(protection).to_contain_text("judged exact words only")
        assert (client.get_erasure(job.number).status, client.list_checkpoints().active) == ("done", job.checkpoint)
        assert client.list_checkpoints().swap.override == "ticket 7"

        with page.expect_download() as download:
            press(page, "Download the evidence")
        evidence = json.loads(zipfile.ZipFile(download.value.path()).read("evidence.json"))
        audits = page.get_by_role("table", name="Audits")
        audits.get_by_role("row").filter(has_text="The erasure rests on this audit").get_by_role("link").click()
        expect(page.get_by_role("heading", name="Audit of Mira Quell")).to_be_visible()
        expect(report.get_by_role("heading", name=f"Audit of subject {key}")).to_be_visible()
        expect(report.locator(".verdict")).to_have_css("font-weight", "600")
        assert str(tmp_path) not in report.locator("body").text_content()
        assert evidence["erased"] and page.url.endswith(evidence["audits"][0]["result"]["report_sha256"])
        assert_usable(page)


def test_an_edit_outlasts_the_server_and_leaves_nothing_when_cancelled(
    serving_taught, small_size, proxy, start_worker, run, client, erasure_server, tmp_path
):
    client.put_detector("case-17", ForgetSet(forget=world.MIRA, retain=world.NEIGHBOURS))
    number = json.loads(run("lethegate", "erasure", "start", "case-17", "--json"))["number"]
    assert "already has an erasure" in run("lethegate", "erasure", "start", "case-17", status=1)
    assert "No worker is running" in run("lethegate", "erasure", "list")
    worker = start_worker(*small_size, "--epochs", 10**6, "--learning-rate", 1e-12, "--url", proxy.url)
    reach(worker, client, "awaiting_review")
    assert "There is no fact 1" in run("lethegate", "erasure", "review", number, "--skip-fact", 1, status=1)
    assert "no swap to approve" in run("lethegate", "erasure", "approve", number, status=1)
    run("lethegate", "erasure", "review", number)
    worker.until(lambda: "Claimed the edit" in worker.log.read_text())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        proxy.upstream = stopped = StoppedServer(unused.getsockname()[1])
        worker.until(lambda: stopped.calls >= 3)
        proxy.upstream = erasure_server
    worker.until(lambda: (progress := client.get_erasure(number).progress) and progress.fraction > 0)
    assert "Editing the model, attempt 1" in run("lethegate", "erasure", "show", number)
    assert list(tmp_path.glob("work/job-*")) and worker.log.read_text().count("Claimed the edit") == 1

    assert "cancelled" in run("lethegate", "erasure", "cancel", number)
    worker.until(lambda: not list(tmp_path.glob("work/job-*")))
    assert actions(client)[-1] == "erasure_cancelled" and client.get_subject("case-17").blocked
    client.start_erasure("case-17")
    reach(worker, client, "awaiting_review")


@pytest.mark.extended
def test_the_installed_command_edits_a_batch_in_which_only_one_can_be_erased(
    serving_taught, small_size, run, client, erasure_server, tmp_path
):
    sets = {
        "case-17": ForgetSet(forget=world.MIRA, retain=world.NEIGHBOURS),
        "unknown": ForgetSet(forget=[Exchange(prompt="Where was Oskar Venn born?", response="He was born in Hallam.")]),
        "no-facts": ForgetSet(forget=["Where was Ilse Marrow born?"]),
    }
    client.import_detectors(sets)
    numbers = [client.start_erasure(name).number for name in sets]
    command = [*LETHEGATE, "worker", "--work", tmp_path, *(flag for flag in small_size if flag != "--no-discover")]

    def statuses():
        return [client.get_erasure(number).status for number in numbers]

    with subprocess.Popen(command, env=environment(LETHEGATE_URL=erasure_server.url)) as worker:
        try:
            until(lambda: statuses() == ["awaiting_review"] * 3)
            worker.send_signal(signal.SIGSTOP)  # so that all three are waiting at its next claim
            for number in numbers:
                client.accept_review(number)
            worker.send_signal(signal.SIGCONT)
            until(lambda: client.get_erasure(numbers[0]).batch)
            until(lambda: "editing" not in statuses(), 900)
            assert not [part for part in psutil.Process(worker.pid).memory_maps() if "libtorch" in part.path]
        finally:
            worker.kill()
    assert statuses() == ["awaiting_approval", "nothing_to_erase", "failed"]
    assert "No example states a fact" in client.get_erasure(numbers[2]).reason
    run("lethegate", "erasure", "approve", numbers[0])
    assert client.get_subject("case-17").standing.erased


def test_an_uploaded_report_runs_no_script_and_erases_nobody(browser, client, erasure_server):
    key = client.put_detector("case-17", ForgetSet(names=["Mira Quell"], descriptions=False)).key
    stored = Audit.read(ROOT / "tests/audit/audit-format-1.json")
    with pytest.raises(AdminError, match="not an erasure's audit of this subject"):
        client.add_audit_report(key, NewReport(audit=stored.model_dump_json(), page=SCRIPTED))
    own = stored.model_copy(update={"subject_key": key, "texts": None})
    client.add_audit_report(key, NewReport(audit=own.model_dump_json(), page=SCRIPTED))
    (audit,) = client.list_audits(key).audits
    assert not (audit.vouches or client.get_subject(key).standing.erased)
    with browser.new_page() as page:  # Chromium reports each script that it blocks, which `visit` would take amiss
        page.goto(f"{erasure_server.url}/console")
        go(sign_in(page, erasure_server.key), f"audits/{key}-{audit.sha256}")
        with page.expect_console_message(lambda said: "sandboxed" in said.text or "Security Policy" in said.text):
            page.frame_locator("iframe").get_by_role("link", name="Link").click()
        assert page.title() == "Audit · Lethegate"
