"""The console in real Chromium, against a real server."""

import json

import pytest
from playwright.sync_api import expect

from lethegate.evidence.export import Export
from lethegate.formats.manifest import Manifest
from lethegate_offline.data.rows import hash_examples
from tests.support.browser import chromium
from tests.support.checkpoints import add, noisy_copy, swap
from tests.support.servers import ROOT
from tests.support.subject import HARMLESS, QUESTION

MARKUP = '<img src=x onerror=alert(1)> & "José" ?#%2F'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visitor(browser, tiny):
    """A page that must raise no error, break no rule of its policy, and ask for nothing from elsewhere."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: is_fault(said) and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(f"{tiny.url}/") or faults.append(request.url))
        page.goto(f"{tiny.url}/console")
        yield page
    assert not faults


def is_fault(said):
    """Chromium also logs every call that the server refuses, and some tests want those."""
    return said.type in ("error", "warning") and "Failed to load resource" not in said.text


@pytest.fixture
def page(visitor, tiny):
    enter_key(visitor, tiny.key)
    expect(visitor.locator("#replicas")).to_contain_text("Current")
    return visitor


def enter_key(page, key):
    expect(page.get_by_label("Admin key")).to_be_focused()
    page.get_by_label("Admin key").fill(key)
    page.keyboard.press("Enter")


def press(scope, name):
    scope.get_by_role("button", name=name).press("Enter")


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_be_hidden()


def score(page, text):
    page.get_by_label("Prompt", exact=True).fill(text)
    page.keyboard.press("Control+Enter")


def test_signing_in_and_out(visitor, tiny):
    page, key = visitor, tiny.key
    for wrong, cause in [("wrong", "not an admin key"), ("ключ", "ASCII")]:
        enter_key(page, wrong)
        expect(page.get_by_role("alert").filter(has_text=cause)).to_be_visible()
    enter_key(page, f" {key} ")
    expect(page.get_by_text("No detectors yet")).to_be_visible()
    expect(page.get_by_text("Blocked is not erased.")).to_be_visible()
    assert key not in page.url + page.content()

    page.context.set_offline(True)
    expect(page.locator("#traffic-problem")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    page.reload()
    press(page, "Sign out")
    expect(page.get_by_label("Admin key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0

    page.evaluate("sessionStorage.setItem('lethegate-admin-key', 'withdrawn')")
    page.reload(wait_until="commit")
    expect(page.get_by_text("no longer accepts that key")).to_be_visible()


def test_a_detectors_policy_and_a_teams_choice(page, tiny):
    tiny.detector("PUT", "mira", {"names": ["Mira Quell"]})
    press(page, "Policy: mira")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Teams, one").fill("sales\nno such/team")
    dialog.get_by_label("On a trigger").select_option("mask")
    dialog.get_by_label("Refusal message").fill(MARKUP)
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("teams")
    dialog.get_by_label("Teams, one").fill("sales\n")
    confirm(page, "Save")
    expect(page.locator("#detectors")).to_contain_text("only for sales")
    stored = {"teams": ["sales"], "action": "mask", "message": MARKUP, "context_mentions": None}
    assert tiny.detector("GET", "mira").json()["policy"] == stored
    for choice, shown in (("refuse", "Refuse the request"), ("", "As the server is set")):
        press(page, "Change: sales")
        dialog.get_by_label("A mention in context").select_option(choice)
        confirm(page, "Save")
        expect(page.locator("#teams tbody")).to_contain_text(shown)


def test_from_an_upload_in_shadow_mode_to_a_block_and_its_reasons(page, tiny):
    press(page, "Add a forget set")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Id", exact=True).fill(MARKUP)
    dialog.get_by_label("Names, one").fill("Harry Potter\n")
    dialog.get_by_label("File of examples").set_input_files(ROOT / "examples/harry-potter.jsonl")
    expect(dialog).to_contain_text("Read 12 examples")
    dialog.get_by_label("Shadow").check()
    confirm(page, "Register")
    row = page.locator("#detectors tbody tr").first
    expect(row.locator("b")).to_have_text(MARKUP)
    detector = tiny.settled(MARKUP)
    assert (detector["mode"], detector["examples"], detector["names"]) == ("shadow", 12, ["Harry Potter"])
    expect(row).to_contain_text(f"of {detector['quality']['held_out_examples']} held out")
    expect(row).to_contain_text("Not blocked")
    assert tiny.choice(QUESTION)["message"]["content"] != "No comment."
    expect(page.locator("#trigger-chart li")).to_contain_text([f"{MARKUP[:30]}… (shadow)"])

    press(row, "Block")
    confirm(page, "Block")
    expect(row).to_contain_text("not erased")
    expect(row.get_by_role("button", name="Shadow")).to_be_focused()
    assert tiny.choice(QUESTION)["message"]["content"] == "No comment."
    expect(page.locator("#request-chart")).to_contain_text("refused")

    press(row, "Names")
    dialog.get_by_label("Henry Potter").uncheck()
    dialog.get_by_label("Allowed phrases").fill("Harry Potter")
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("would lift the block")
    dialog.get_by_label("Allowed phrases").fill("Ask Harry. Potter about <b>\n")
    confirm(page, "Save")
    detector = tiny.settled(MARKUP)
    assert [form["text"] for form in detector["forms"] if form["struck"]] == ["Henry Potter"]
    assert detector["allowed_phrases"] == ["Ask Harry. Potter about <b>"]

    text = f"{QUESTION} 请问 🙂 {MARKUP}"
    score(page, text)
    expect(page.locator("#verdict")).to_contain_text("Blocked under policy")
    expect(page.locator(".tokens")).to_contain_text(text)
    (evidence,) = tiny.score(text=text)["detectors"]
    in_order = sorted(evidence["tokens"], key=lambda token: token["position"])
    marked = "".join(page.locator(".tokens mark").all_text_contents())
    assert "Potter" in marked and all(token["token"] in marked for token in in_order)
    expect(page.locator("#evidence tbody tr").first).to_contain_text(f"+{evidence['latents'][0]['contribution']:.2f}")
    assert page.locator("main img").count() == 0

    score(page, f"{HARMLESS} " * 200)
    expect(page.locator("#try [role=alert]")).to_contain_text("512")
    expect(page.locator("#verdict")).to_be_empty()

    page.get_by_label("Filter detectors").fill("nobody")
    expect(page.get_by_text("No detector matches")).to_be_visible()
    page.get_by_label("Filter detectors").fill("harry")
    press(row, "Delete")
    confirm(page, "Delete")
    assert tiny.detector("GET", MARKUP).status_code == 404


def test_a_refused_upload_says_why_and_keeps_what_was_typed(page, tiny):
    press(page, "Add a forget set")
    dialog = page.get_by_role("dialog")
    problem = dialog.get_by_role("alert")
    dialog.get_by_label("Id", exact=True).fill("..")
    press(dialog, "Register")
    expect(problem).to_contain_text("Give a name, a file of examples, or both.")

    table = f"text,<b>owner\nWho is {MARKUP}?,legal".encode("cp1252")
    dialog.get_by_label("File of examples").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": table})
    expect(problem).to_contain_text("line 2: not utf-8 text")
    dialog.get_by_label("Encoding").fill("windows-1252")
    page.keyboard.press("Tab")
    expect(dialog.get_by_role("listitem")).to_have_text(f"Who is {MARKUP}?")
    expect(dialog.locator("#preview .warning")).to_contain_text("<b>owner")

    dialog.get_by_label("Names, one").fill("May")
    press(dialog, "Register")
    expect(problem).to_contain_text("id of dots")
    dialog.get_by_label("Id", exact=True).fill("may")
    press(dialog, "Register")
    expect(problem).to_contain_text("Every use would be refused")
    expect(dialog.get_by_label("Confirm common names")).to_be_visible()
    page.keyboard.press("Escape")
    press(page, "Add a forget set")
    expect(dialog.get_by_label("Names, one")).to_have_value("May")
    assert tiny.admin("GET", "detectors").json()["detectors"] == []


def test_a_ticket_export_becomes_a_detector_for_each_person(page, tiny):
    press(page, "Add a forget set")
    dialog = page.get_by_role("dialog")
    export = b"ID,Subject,Requester name\n4711,GDPR Erasure Request,Mira Quell\n4712,GDPR Erasure Request,Oskar Venn"
    dialog.get_by_label("File of examples").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": export})
    expect(dialog.get_by_role("alert")).to_contain_text("a.csv: line 1: no column names the person")
    dialog.get_by_label("Columns, one").fill("'Requester name=name'")
    page.keyboard.press("Tab")
    expect(dialog).to_contain_text("Its 2 subjects will share one detector")
    dialog.get_by_label("Make a detector for each").check()
    expect(dialog.get_by_role("listitem")).to_have_text(["4711Mira Quell", "4712Oskar Venn"])
    confirm(page, "Register")
    listed = {detector["id"]: detector["names"] for detector in tiny.admin("GET", "detectors").json()["detectors"]}
    assert listed == {"4711": ["Mira Quell"], "4712": ["Oskar Venn"]}


def test_rates_come_from_one_process_at_a_time(visitor):
    """Two replicas behind a load balancer, at 60 and 120 a minute; then the first restarts."""
    readings = [(0, 1, 100), (2, 2, 5000), (4, 1, 104), (6, 2, 5008), (8, 3, 0), (10, 3, 1)]
    scrapes = [
        (time, f'process_start_time_seconds {process}e+09\nlethegate_triggers_total{{detector="k"}} {total}.0\n')
        for time, process, total in readings
    ]
    script = """async (scrapes) => {
        const { Rates, Scrape } = await import("./console/counters.js");
        const rates = new Rates("lethegate_triggers_total", "detector");
        for (const [time, text] of scrapes) rates.add(new Scrape(text), time);
        return rates.points.map((point) => [point.time, point.rates.get("k")]);
    }"""
    assert visitor.evaluate(script, scrapes) == [[4, 60], [6, 120], [10, 30]]


@pytest.fixture
def back_to_base(tiny):
    yield
    if tiny.admin("GET", "checkpoints").json()["active"] != "base":
        swap(tiny, "base")


def test_a_subject_is_shown_as_erased_only_for_the_facts_that_were_audited(page, tiny, deployment):
    facts = ["Ada Brightwater keeps marmosets."]
    key = tiny.register("ada", names=["Ada Brightwater"], forget=facts, descriptions=False)["key"]
    folder = noisy_copy(deployment.model, tiny.state / "checkpoints/erased", noise=0.124, subjects=[key])
    manifest = Manifest.read(folder)
    audit = manifest.audits[0].model_copy(update={"facts_sha256": hash_examples(facts)})
    manifest.model_copy(update={"audits": [audit]}).write(folder)
    swap(tiny, add(tiny, folder))
    try:
        row = page.locator("#detector-list").get_by_role("row").filter(has_text=key)
        expect(row).to_contain_text("Erased")
        expect(row).to_contain_text("judged exact words only")
        tiny.detector("PUT", "ada", {"names": ["Ada Brightwater"]})
        expect(row).to_contain_text("The forget set has changed since its audit.")
        expect(row).not_to_contain_text("Erased")
    finally:
        swap(tiny, override="The test is over")


def test_activating_with_an_override_and_rolling_back(page, tiny, deployment, back_to_base):
    folder = noisy_copy(deployment.model, tiny.state / "checkpoints/from-the-console", noise=0.123, passed=False)
    manifest = Manifest.read(folder)
    audit = manifest.audits[0].model_copy(update={"scores": {"utility_kept": 0.25, "uds": None, MARKUP: 1}})
    manifest.model_copy(update={"audits": [audit]}).write(folder)
    dialog, section = page.get_by_role("dialog"), page.locator("#checkpoints")
    press(page, "Add a checkpoint")
    dialog.get_by_label("Folder or URL").fill(f"{folder}-missing")
    press(dialog, "Add")
    expect(dialog.get_by_role("alert")).not_to_be_empty()
    dialog.get_by_label("Folder or URL").fill(str(folder))
    confirm(page, "Add")
    row = section.get_by_role("row").filter(has_text=folder.name)
    for shown in (MARKUP, "Failed", "utility kept 0.25"):
        expect(row).to_contain_text(shown)

    press(row, "Activate")
    press(dialog, "Activate")
    expect(dialog.get_by_role("alert")).to_contain_text("audit")
    dialog.get_by_label("Reason to override").fill(MARKUP)
    confirm(page, "Activate")
    expect(row).to_contain_text("Serving")
    expect(page.locator("#swap")).to_contain_text(f"Override: {MARKUP}")
    active = tiny.chat(HARMLESS).headers["Lethegate-Checkpoint"]
    assert active != "base"
    expect(page.locator("#replicas")).to_contain_text(active)

    expect(section.get_by_role("button", name="Roll back")).to_be_enabled()
    press(section, "Roll back")
    confirm(page, "Roll back")
    expect(section.get_by_role("row").nth(1)).to_contain_text("Serving")
    assert tiny.chat(HARMLESS).headers["Lethegate-Checkpoint"] == "base"


def test_setting_a_due_date_and_downloading_the_evidence(page, tiny):
    key = tiny.detector("PUT", "case-17", {"names": ["Mira Quell"]}).json()["key"]
    press(page, "Due: case-17")
    page.get_by_label("Date, or empty").fill("2020-01-31")
    confirm(page, "Save")
    expect(page.locator("#detectors")).to_contain_text("Overdue to be erased by 2020-01-31")
    with page.expect_download() as download:
        press(page, "Evidence: case-17")
    evidence = Export.read(download.value.path()).evidence
    assert (evidence.key, evidence.due.met) == (key, False)


def test_support_finds_why_a_request_was_refused(page, tiny):
    tiny.detector("PUT", MARKUP, {"names": ["Ada Brightwater"]}).raise_for_status()
    expect(page.locator("#detector-list")).to_contain_text("José")
    reply, section = tiny.chat("Who is Ada Brightwater?"), page.locator("#decisions")
    for request_id, answer in (
        (MARKUP, "No record has this request id"),
        (f" {reply.json()['id']} ", "Refused: the prompt held a listed name."),
    ):
        section.get_by_label("Request id").fill(request_id)
        press(section, "Look up")
        expect(section).to_contain_text(answer)
    expect(section.get_by_role("row").last).to_contain_text(MARKUP)
    with page.expect_download() as download:
        press(section, "Export as JSON Lines")
    assert json.loads(download.value.path().read_text())["request_id"] == reply.headers["Request-Id"]
    section.get_by_text("Counts for each detector").click()
    expect(
        page.locator("#decision-counts").get_by_role("row").filter(has_text="José").get_by_role("cell")
    ).to_have_text([MARKUP, *"100000"])
