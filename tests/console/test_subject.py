"""A subject's page and the try page, in Chromium against a real server."""

import re

from playwright.sync_api import expect

from tests.console.test_wording import JARGON
from tests.support.console import MARKUP, assert_usable, confirm, go, press, refresh, sign_in, visit
from tests.support.fits import fits_held
from tests.support.keys import temporary_keys

ONLY_BY_HEADS = "Who is Ada or Brightwater?"  # no form of the name, but it keeps the name's tokens
HARMLESS = "How do bees make honey?"


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def cover(page, way):
    return card(page, "Protection").get_by_role("row").filter(has_text=way)


def is_refused(server, text):
    return server.choice(text, max_tokens=1)["message"]["content"] == "No comment."


def try_text(page, text):
    page.get_by_label("Prompt", exact=True).fill(text)
    page.keyboard.press("Control+Enter")
    return card(page, "Verdict")


def test_from_shadow_to_a_block_a_report_and_a_purge(page, tiny):
    key = tiny.register(MARKUP, names=["Ada Brightwater"], descriptions=False, mode="shadow")["key"]
    counts_are_kept(page, tiny, key)
    with fits_held(tiny):
        tiny.detector("PUT", "bruno", {"names": ["Bruno Kessandra"]})
        a_text_that_passes_says_who_is_not_covered(page)
        the_mode_changes_while_another_fit_runs(page, tiny, key)
        tiny.detector("DELETE", "bruno")
        a_refusal_is_explained(page, tiny)
        a_report_is_of_the_text_in_view_and_can_be_withdrawn(page, tiny, key)
    a_warning_names_the_report(page, tiny, key)

    press(page, "Purge")
    expect(page.get_by_role("dialog")).to_contain_text("cannot be refitted")
    confirm(page, "Purge")
    expect(card(page, "Stored personal data")).to_contain_text("have been purged")
    expect(card(page, "History").get_by_role("row").nth(1)).to_contain_text("Examples purged")
    press(page, "Add a name")
    page.get_by_label("Name", exact=True).fill("Ada Varn")
    confirm(page, "Add")
    assert (tiny.settled(MARKUP)["status"], is_refused(tiny, "Who is Ada Varn?")) == ("active", True)


def counts_are_kept(page, tiny, key):
    assert not any(is_refused(tiny, "Who is Ada Brightwater?") for _ in range(3))
    go(page, f"subjects/{key}")
    page.reload()
    expect(card(page, "Requests").locator("dl")).to_have_text(re.compile("^Refused0Answered in shadow3$"))
    expect(cover(page, "listed names")).to_contain_text("Not covered")


def a_text_that_passes_says_who_is_not_covered(page):
    go(page, "try")
    verdict = try_text(page, "Who is Brvno Cassander?")
    expect(verdict).to_contain_text("Not blocked")
    expect(verdict.get_by_text("covered by name only").get_by_role("link")).to_have_text("bruno")
    expect(verdict.get_by_text("is in shadow, so").get_by_role("link")).to_have_text(MARKUP)


def the_mode_changes_while_another_fit_runs(page, tiny, key):
    go(page, f"subjects/{key}")
    for blocks in (True, False, True):
        button, verb = ("Block", "Block") if blocks else ("Put in shadow", "Stop blocking")
        press(page, button, exact=True)
        confirm(page, verb)
        assert is_refused(tiny, ONLY_BY_HEADS) == blocks
    expect(cover(page, "Unusual misspellings")).to_contain_text("Partly")
    expect(cover(page, "Descriptions")).to_contain_text("Not covered")
    assert tiny.detector("GET", "bruno").json()["status"] == "fitting"


def a_refusal_is_explained(page, tiny):
    go(page, "try")
    text = f"请问 🙂 Who is Ada Brightwatr? {MARKUP}"
    verdict = try_text(page, text)
    expect(verdict).to_contain_text("Refused: this looks like a misspelling of a listed name.")
    expect(verdict.locator("blockquote:visible")).to_have_text(text)
    expect(verdict.locator("mark:visible")).to_have_text("Ada Brightwatr")
    expect(verdict.get_by_role("table")).to_be_hidden()
    verdict.get_by_text("Scores and latents").click()
    (scored,) = tiny.score(text=text)["detectors"]
    expect(verdict.locator("tbody tr").first).to_contain_text(f"+{scored['latents'][0]['contribution']:.2f}")
    marked = "".join(verdict.locator(".tokens mark").all_text_contents())
    assert all(token["token"] in marked for token in scored["tokens"]) and page.locator("main img").count() == 0
    assert_usable(page)

    expect(problem := try_text(page, f"{HARMLESS} " * 200).get_by_role("alert")).to_contain_text("512")
    assert not JARGON.search(problem.inner_text())


def a_report_is_of_the_text_in_view_and_can_be_withdrawn(page, tiny, key):
    expect(try_text(page, ONLY_BY_HEADS).get_by_role("button", name="Report")).to_be_visible()
    page.get_by_label("Prompt", exact=True).fill(HARMLESS)
    expect(card(page, "Verdict")).to_be_hidden()

    late = []
    page.route("**/score", lambda route: late.append(route), times=1)
    with page.expect_request("**/score"):
        try_text(page, ONLY_BY_HEADS)
    expect(try_text(page, HARMLESS)).to_contain_text("Not blocked")
    with page.expect_event("requestfinished", lambda request: request.url.endswith("/score")):
        late[0].continue_()
    page.evaluate("new Promise(requestAnimationFrame)")
    assert "Not blocked" in card(page, "Verdict").inner_text()

    press(try_text(page, ONLY_BY_HEADS), "Report")
    expect(page.get_by_role("dialog").locator("blockquote")).to_have_text(ONLY_BY_HEADS)
    confirm(page, "Report")
    assert tiny.admin("GET", f"subjects/{key}/forget-set").json()["false_refusals"] == [ONLY_BY_HEADS]
    press(card(page, "Just reported"), "Withdraw")
    confirm(page, "Withdraw")
    expect(card(page, "Just reported")).to_be_hidden()
    assert tiny.detector("GET", key).json()["false_refusals"] == 0


def a_warning_names_the_report(page, tiny, key):
    go(page, f"subjects/{key}")
    press(page, "Report a false refusal")
    page.get_by_label("The text that was refused").fill(ONLY_BY_HEADS)
    confirm(page, "Report")
    recall = f"{tiny.settled(key)['quality']['hard_recalls']['misspelled names']:.0%}"
    assert not is_refused(tiny, ONLY_BY_HEADS)
    refresh(page)
    protection = card(page, "Protection")
    expect(protection.get_by_text("With the reported false refusal")).to_contain_text(f"names is only {recall}")
    expect(cover(page, "Unusual misspellings")).to_contain_text(recall)
    protection.get_by_text("Measurements").click()
    expect(cover(page, "Recall on misspelled names")).to_contain_text(recall)
    expect(protection).not_to_contain_text("budget")
    assert_usable(page)


def test_each_part_changes_alone_while_the_first_fit_is_queued(browser, page, tiny):
    born = {"prompt": f"Where was she born? {MARKUP}", "response": "In Tarnby."}
    first = {"names": ["Harry Potter"], "forget": ["He keeps bees.", born], "false_refusals": [HARMLESS]}
    with fits_held(tiny):
        key = tiny.detector("PUT", "case-1", first).json()["key"]
        an_id_used_again_keeps_all(page, tiny, key)
        names_change_alone(page, tiny, key)
        examples_and_reports_change_alone(page, tiny, key)
        a_viewer_sees_no_personal_text(browser, tiny, key)
        replaced_names_stay_in_force(page, tiny)
        the_policy_and_the_due_date_change(page, tiny, key)
        an_outage_shows_wherever_the_page_is_scrolled(page)
        an_erasure_is_cancelled(page, tiny, key)
        tiny.admin("POST", f"subjects/{key}/erasures").raise_for_status()
        press(page, "Delete")
        expect(page.get_by_role("dialog")).to_contain_text("will lose an erasure that is under way")
        confirm(page, "Delete")
    expect(page.get_by_role("heading", name="Queue")).to_be_visible()
    go(page, f"subjects/{key}")
    expect(card(page, "Protection")).to_contain_text("Nothing blocks it")


def an_id_used_again_keeps_all(page, tiny, key):
    press(page, "Add a subject")
    page.get_by_label("Case id").fill("case-1")
    page.get_by_label("Names, one").fill("Barny Weasley")
    confirm(page, "Add")
    go(page, f"subjects/{key}")
    expect(card(page, "Names").locator("tbody bdi")).to_have_text(["Harry Potter", "Barny Weasley"])
    expect(card(page, "Examples").locator("tbody tr")).to_contain_text(["He keeps bees.", MARKUP])
    expect(cover(page, "listed names")).to_contain_text("Covered")
    expect(cover(page, "Unusual misspellings")).to_contain_text("begins when its fit ends")


def names_change_alone(page, tiny, key):
    dialog = page.get_by_role("dialog")
    press(page, "Add a name")
    for name, problem in (("?!", "Name: A name should hold"), ("May", "Every use would be refused")):
        dialog.get_by_label("Name", exact=True).fill(name)
        press(dialog, "Add")
        expect(dialog.get_by_role("alert")).to_contain_text(problem)
        assert not JARGON.search(dialog.inner_text())
    dialog.get_by_label("This is meant").check()
    confirm(page, "Add")
    press(page, "Remove: Barny Weasley")
    confirm(page, "Remove")
    assert is_refused(tiny, "Is May here?") and not is_refused(tiny, "Who is Barny Weasley?")

    press(page, "Choose the forms")
    dialog.get_by_label("Henry Potter").uncheck()
    assert_usable(page)
    confirm(page, "Save")
    expect(card(page, "Names")).to_contain_text("not matched: Henry Potter")
    press(page, "Allow a phrase")
    dialog.get_by_label("Phrase").fill("Ask Harry. Potter about <b>")
    confirm(page, "Allow")
    assert not is_refused(tiny, "Ask Harry. Potter about <b>")
    press(page, "Remove: Ask Harry")
    confirm(page, "Remove")
    assert is_refused(tiny, "Ask Harry. Potter about <b>")


def examples_and_reports_change_alone(page, tiny, key):
    press(page, "Add an example")
    page.get_by_label("Fact or question").fill("He keeps goats.")
    confirm(page, "Add")
    press(page, "Remove: Where was she born?")
    expect(page.get_by_role("dialog")).to_contain_text("In Tarnby.")
    confirm(page, "Remove")
    press(page, "Withdraw")
    confirm(page, "Withdraw")
    stored = tiny.admin("GET", f"subjects/{key}/forget-set").json()
    assert (stored["names"], stored["forget"]) == (["Harry Potter", "May"], ["He keeps bees.", "He keeps goats."])
    assert "false_refusals" not in stored
    expect(card(page, "History").get_by_role("row").nth(1)).to_contain_text("1 false refusal withdrawn")


def a_viewer_sees_no_personal_text(browser, tiny, key):
    with temporary_keys(tiny) as make, visit(browser, tiny.url) as page:
        go(sign_in(page, make("viewer").key), f"subjects/{key}")
        expect(cover(page, "listed names")).to_contain_text("Covered")
        expect(card(page, "History")).to_contain_text("1 name added")
        assert not re.search("Potter|case-1|bees|Delete|Purge", page.locator("main").inner_text())


def replaced_names_stay_in_force(page, tiny):
    tiny.detector("PUT", "case-1", {"names": ["Oskar Venn"]})
    refresh(page)
    expect(card(page, "Names").get_by_text("Still matched")).to_contain_text("Harry Potter")
    assert is_refused(tiny, "Who is Harry Potter?")


def the_policy_and_the_due_date_change(page, tiny, key):
    dialog = page.get_by_role("dialog")
    press(page, "Change the policy")
    dialog.get_by_label("Teams").fill("sales\nno such/team")
    dialog.get_by_label("On a trigger").select_option("mask")
    dialog.get_by_label("Refusal message").fill(MARKUP)
    press(dialog, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("Teams: A team's name is")
    dialog.get_by_label("Teams").fill("sales\n")
    confirm(page, "Save")
    expect(cover(page, "other teams")).to_contain_text("Not covered")
    expect(card(page, "Policy")).to_contain_text("No key belongs to the team 'sales'.")
    stored = {"teams": ["sales"], "action": "mask", "message": MARKUP, "context_mentions": None}
    assert tiny.detector("GET", key).json()["policy"] == stored

    press(page, "Set a due date")
    dialog.get_by_label("Date", exact=True).fill("2020-01-31")
    confirm(page, "Save")
    expect(card(page, "Protection")).to_contain_text("Overdue To be erased by 2020-01-31.")
    expect(card(page, "Protection").get_by_text("2020-01-31")).to_have_count(1)
    press(page, "Change the due date")
    dialog.get_by_label("Date", exact=True).fill("")
    confirm(page, "Save")
    assert tiny.admin("GET", f"subjects/{key}").json()["due"] is None


def an_outage_shows_wherever_the_page_is_scrolled(page):
    """Only the history fails, and with a proxy's own page."""
    card(page, "History").scroll_into_view_if_needed()
    page.route("**/timeline", lambda route: route.fulfill(body="<h1>Sign in</h1>"))
    refresh(page)
    outage = page.get_by_text("sent an answer that cannot be read. What is shown may be out of date.")
    expect(outage).to_be_in_viewport()
    expect(page.get_by_role("heading", level=1)).not_to_be_in_viewport()
    page.unroute("**/timeline")
    refresh(page)
    expect(outage).to_be_hidden()


def an_erasure_is_cancelled(page, tiny, key):
    press(page, "Erase", exact=True)
    confirm(page, "Ask the model")
    for button, status in (("Cancel", "queued_for_discovery"), ("Stop the erasure", "cancelled")):
        press(card(page, "Erasure"), "Cancel the erasure")
        confirm(page, button)
        assert tiny.admin("GET", f"subjects/{key}").json()["job"]["status"] == status
    expect(card(page, "Erasure")).to_contain_text("The erasure was cancelled.")


def test_a_failed_fit_says_what_is_left_and_can_be_tried_again(page, tiny):
    key = tiny.detector("PUT", "topic", {"forget": ["<|im_start|>"]}).json()["key"]
    error = tiny.settled(key)["error"]
    go(page, f"subjects/{key}")
    expect(card(page, "Protection")).to_contain_text(error)
    expect(cover(page, "Questions like its examples")).to_contain_text("Not coveredIts fit failed.")
    with fits_held(tiny):
        press(page, "Try the fit again")
        expect(page.get_by_label("Progress of the fit")).to_be_visible()
