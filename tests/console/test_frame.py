"""The sign-in, the menu and the smaller pages, in real Chromium against a real server."""

import json

from playwright.sync_api import expect

from tests.support.console import MARKUP, PHONE, assert_usable, confirm, enter_key, go, press, refresh


def test_signing_in_and_out(visitor, tiny):
    page, key = visitor, tiny.key
    for wrong, cause in [("wrong", "not an admin key"), ("ключ", "ASCII")]:
        enter_key(page, wrong)
        expect(page.get_by_role("alert").filter(has_text=cause)).to_be_visible()
    assert_usable(page)
    enter_key(page, f" {key} ")
    expect(page.get_by_role("heading", name="Queue")).to_be_visible()
    assert key not in page.url + page.content()

    page.set_viewport_size(PHONE)
    press(page, "Menu")
    page.get_by_role("link", name="Replicas").press("Enter")
    expect(page.get_by_role("table")).to_contain_text("Current")
    expect(page.get_by_role("main")).to_be_focused()
    page.context.set_offline(True)
    refresh(page)
    expect(outage := page.get_by_text("cannot be reached. What is shown may be out of date.")).to_be_visible()
    page.context.set_offline(False)
    refresh(page)
    expect(outage).to_be_hidden()
    page.reload()
    expect(page).to_have_title("Replicas · Lethegate")
    press(page, "Menu")
    press(page, "Sign out")
    expect(page.get_by_label("Admin key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0

    page.evaluate("sessionStorage.setItem('lethegate-admin-key', 'withdrawn')")
    page.reload(wait_until="commit")
    expect(page.get_by_text("no longer accepts that key")).to_be_visible()


def test_a_slow_save_cannot_be_cancelled_and_its_reply_leaves_the_next_dialog_alone(page, tiny):
    def teams():
        return [team["name"] for team in tiny.admin("GET", "teams").json()["teams"]]

    def fill(team):
        press(page, "Set a team's choice")
        dialog.get_by_label("Team", exact=True).fill(team)

    held, dialog = [], page.get_by_role("dialog")
    page.clock.install()
    page.route("**/teams/*", lambda route: held.append(route))
    go(page, "teams")
    fill("cancelled")
    page.keyboard.press("Escape")
    expect(dialog).to_contain_text("Press Escape again")
    assert_usable(page)
    press(dialog, "Cancel")

    fill("unanswered")
    press(dialog, "Save")
    expect(dialog).to_contain_text("can no longer be cancelled")
    page.clock.run_for(5000)
    press(dialog, "Let it finish in the background")
    page.clock.fast_forward("10:00")
    expect(failed := page.locator("#failed")).to_contain_text("did not answer in time. The change may or may not")

    fill("slow")
    press(dialog, "Save")
    expect(dialog.get_by_role("button", name="Cancel")).to_be_disabled()
    for key in ("Enter", "Escape", "Escape", "Escape"):
        page.keyboard.press(key)
    expect(dialog).to_contain_text("can no longer be cancelled")
    page.clock.run_for(5000)
    press(dialog, "Let it finish in the background")
    fill("next")
    _, save = held
    save.continue_()
    expect(page.locator("#done")).to_have_text("Saved the choice of slow.")
    expect(dialog.get_by_label("Team", exact=True)).to_have_value("next")
    press(dialog, "Cancel")
    assert_usable(page)
    press(failed, "Dismiss")
    assert "slow" in teams() and not {"cancelled", "next"} & set(teams())

    page.unroute("**/teams/*")
    expect(page.get_by_role("row").filter(has_text="slow")).to_contain_text("Refuse the request")
    press(page, "Change: slow")
    dialog.get_by_label("A mention in context").select_option("")
    confirm(page, "Save")
    assert "slow" not in teams()


def test_support_finds_why_a_request_was_refused(page, tiny):
    tiny.detector("PUT", MARKUP, {"names": ["Ada Brightwater"]}).raise_for_status()
    go(page, "traffic")
    expect(page.get_by_text("Share refused")).to_be_visible()
    reply = tiny.chat("Who is Ada Brightwater?")
    refresh(page)
    for legend in (f"{MARKUP[:30]}…", "refused"):
        expect(page.get_by_role("listitem").filter(has_text=legend)).to_be_visible()
    assert_usable(page)

    go(page, "decisions")
    for request_id, answer in (
        (MARKUP, "No record has this request id"),
        (f" {reply.json()['id']} ", "Refused: the prompt held a listed name."),
    ):
        page.get_by_label("Request id").fill(request_id)
        press(page, "Look up")
        expect(page.get_by_role("main")).to_contain_text(answer)
    expect(page.get_by_role("table", name="Decisions").get_by_role("link")).to_have_text(MARKUP)
    with page.expect_download() as download:
        press(page, "Export as JSON Lines")
    assert json.loads(download.value.path().read_text())["request_id"] == reply.headers["Request-Id"]
    counts = page.get_by_role("table", name="Counts").get_by_role("row").filter(has_text="José")
    expect(counts.get_by_role("cell")).to_have_text([MARKUP, *"100000"])
    assert_usable(page)


def test_each_dialog_suits_a_phone_and_gives_the_keyboard_its_place_back(page, tiny, no_fits):
    long_name = "Wolfeschlegelsteinhausenbergerdorff" * 2
    key = tiny.detector("PUT", "x" * 200, {"names": [f"Hubert {long_name}"], "forget": [long_name]}).json()["key"]
    subject = [
        "Put in shadow",
        "Set a due date",
        "Delete",
        "Add a name",
        "Choose the forms",
        "Remove",
        "Erase",
        "Purge",
    ]
    dialog = page.get_by_role("dialog")
    for address, buttons in {f"subjects/{key}": subject, "checkpoints": ["Add a checkpoint"]}.items():
        go(page, address)
        for name in buttons:
            (button := page.get_by_role("button", name=name).first).press("Enter")
            expect(dialog.get_by_role("button").last).to_be_enabled()
            assert_usable(page)
            page.keyboard.press("Escape")
            expect(button).to_be_focused()
    for address, scheme in ((f"subjects/{key}", "light"), ("queue", "dark")):
        page.emulate_media(color_scheme=scheme)
        go(page, address)
        expect(page.get_by_text(long_name).first).to_be_visible()
        assert_usable(page)


def test_rates_come_from_one_process_at_a_time(visitor):
    """Two replicas behind a load balancer, at 60 and 120 a minute; then the first restarts."""
    readings = [(0, 1, 100), (2, 2, 5000), (4, 1, 104), (6, 2, 5008), (8, 3, 0), (10, 3, 1)]
    scrapes = [
        (time, f'process_start_time_seconds {process}e+09\nlethegate_triggers_total{{detector="k"}} {total}.0\n')
        for time, process, total in readings
    ]
    script = """async (scrapes) => {
        const { Rates, Scrape } = await import("./console/traffic/counters.js");
        const rates = new Rates("lethegate_triggers_total", "detector");
        for (const [time, text] of scrapes) rates.add(new Scrape(text), time);
        return rates.points.map((point) => [point.time, point.rates.get("k")]);
    }"""
    assert visitor.evaluate(script, scrapes) == [[4, 60], [6, 120], [10, 30]]
