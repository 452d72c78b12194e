"""The queue and the ways into it, in real Chromium against a real server."""

from playwright.sync_api import expect

from tests.support.console import MARKUP, assert_usable, confirm, go, press, queue_rows, refresh

FIRST_NAMES = ["Mira", "Oskar", "Zoë", "Ilse", "Teodor", "Priya"]
SURNAMES = [
    "Quell",
    "Vennbury",
    "Marrowen",
    "Kessandra",
    "Voldane",
    "Brightwater",
    "Lindqvist",
    "Okonedo",
    "Halvorsen",
    "Nuñezar",
]
PEOPLE = [f"{first} {last}" for last in SURNAMES for first in FIRST_NAMES]


def choose_file(scope, label, content):
    scope.get_by_label(label).set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": content})


def cases(server):
    return {case["id"]: case for case in server.admin("GET", "cases", params={"limit": 100}).json()["cases"]}


def tabs_from(page, start, end):
    start.focus()
    for tabs in range(1, 100):
        page.keyboard.press("Tab")
        if end.evaluate("(node) => node === document.activeElement"):
            return tabs


def test_sixty_tickets_from_their_export_to_their_deletion(page, tiny, no_fits):
    dialog, rows = page.get_by_role("dialog"), queue_rows(page)
    expect(page.get_by_text("No cases yet")).to_be_visible()
    tickets = [f"{number},Erasure request,{name},01/02/2099" for number, name in enumerate(PEOPLE[:58], 1)]
    tickets += ["59,Erasure request,Oskar Tarnquist,01/02/2020", "60,Erasure request,May,01/02/2099"]
    press(page, "Import tickets")
    choose_file(page, "Export of tickets", "\n".join(["ID,Subject,<b>Who,Deadline", *tickets]).encode())
    expect(page.get_by_role("alert").filter(has_text="Full name")).to_be_visible()
    page.get_by_label("Meaning of Deadline").select_option(label="Due date")
    page.get_by_label("Meaning of <b>Who").select_option(label="Full name")
    page.get_by_label("Order of dates").select_option("month_first")

    review = page.get_by_role("table", name="Cases to import").locator("tbody tr")
    expect(review).to_contain_text(["has passed", "It is left out unless you tick it."])
    expect(review.nth(2)).to_contain_text("Mira Quell")
    expect(page.locator("#review")).to_contain_text("60 cases, 2 with warnings")
    assert_usable(page)
    press(review.nth(2), "Review")
    dialog.get_by_label("Ms Quell").uncheck()
    assert_usable(page)
    confirm(page, "Keep these")
    page.get_by_label("Order of dates").select_option("day_first")  # the file is read again, and the choice stays
    expect(review.nth(2)).to_contain_text("due 2099-02-01")
    press(page, "Import 59 cases")
    expect(dialog).to_contain_text("This leaves out 1 more")
    confirm(page, "Import")

    expect(page.locator("#coverage")).to_contain_text("59 cases are covered by name only.")
    expect(rows).to_have_count(50)
    expect(rows.first).to_contain_text("Oskar Tarnquist")
    expect(rows.first).to_contain_text("Overdue")
    assert cases(tiny)["1"]["due"]["date"] == "2099-02-01"
    assert [form["text"] for form in tiny.detector("GET", "1").json()["forms"] if form["struck"]] == ["Ms Quell"]

    press(page, "Import tickets")
    choose_file(page, "Export of tickets", b"ID,Name\n1,Mira Quell\n61,Ilse,Venn")
    page.get_by_label("Meaning of ID").select_option("id")
    expect(review.first).to_contain_text("A case has this id already.")
    expect(page.get_by_role("table", name="Rows left out")).to_contain_text("Line 3: has 3 cells")
    press(review.first, "Review")
    expect(dialog.get_by_label("Ms Quell")).to_be_disabled()
    press(dialog, "Cancel")
    go(page, "queue")

    assert tabs_from(page, page.get_by_label("Order"), page.get_by_role("button", name="Next")) == 9
    rows.first.get_by_role("checkbox").focus()
    for key in ("Space", "ArrowDown", "Space"):
        page.keyboard.press(key)
    press(page, "Next")
    expect(rows).to_have_count(9)
    expect(page.get_by_role("group", name="Selection")).to_contain_text("2 of 59 selected")
    assert_usable(page)

    page.get_by_label("Search").fill("quell ZOE")
    expect(rows).to_contain_text(["Zoë Quell"])
    expect(rows).to_have_count(1)
    page.get_by_label("Select this page").check()
    press(page, "Shadow", exact=True)
    confirm(page, "Stop blocking")
    assert [case_id for case_id, case in cases(tiny).items() if case["mode"] == "shadow"] == ["3"]
    expect(page.locator("#coverage")).to_contain_text("in shadow")
    assert "zoe" not in page.url.lower()
    tiny.admin("PATCH", "detectors/3/policy", json={"teams": ["sales"]}).raise_for_status()
    tiny.admin("POST", "subjects/3/erasures").raise_for_status()
    refresh(page)
    expect(rows.first).to_contain_text("Waiting for a worker")
    page.get_by_label("Select this page").check()
    press(page, "Block", exact=True)
    expect(dialog).to_contain_text("will stay exposed to the teams that the policy leaves out")
    confirm(page, "Block")
    expect(page.get_by_text("nothing has changed")).to_be_visible()

    page.get_by_label("Search").fill("")
    page.get_by_label("Order").select_option(label="Id, highest first")
    expect(rows.nth(1)).to_contain_text(PEOPLE[57])
    press(page, "Exposed 1")
    expect(rows).to_have_count(1)
    press(page, "All cases")
    press(page, "Select all 59")
    expect(page.get_by_role("group", name="Selection")).to_contain_text("59 of 59 selected")
    tiny.detector("DELETE", "1").raise_for_status()  # a colleague, after it was ticked
    press(page, "Delete")
    for shown in ("Delete 58 cases?", "leaves out 1 case that somebody has deleted"):
        expect(dialog).to_contain_text(shown)
    confirm(page, "Delete")
    expect(page.get_by_text("No cases yet")).to_be_visible()
    assert not cases(tiny)


def test_a_refused_subject_keeps_what_was_typed_and_a_failed_fit_comes_first(page, tiny):
    dialog, rows = page.get_by_role("dialog"), queue_rows(page)

    def expect_problem(text):
        expect(dialog.get_by_role("alert").filter(has_text=text)).to_be_visible()

    press(page, "Add a subject")
    dialog.get_by_label("Case id").fill(MARKUP)
    press(dialog, "Add")
    expect_problem("Give a name, a file of examples, or both.")
    choose_file(dialog, "File of examples", f"text,<b>owner\nWho is {MARKUP}?,legal".encode("cp1252"))
    expect_problem("line 2: not utf-8 text")
    dialog.get_by_label("Encoding").fill("windows-1252")
    page.keyboard.press("Tab")
    expect(dialog.get_by_role("listitem")).to_have_text(f"Who is {MARKUP}?")
    expect(dialog).to_contain_text("<b>owner")
    for name, cause in (("May", "Every use would be refused"), ("Mira " * 200, "Names, one on each line: ")):
        dialog.get_by_label("Names, one").fill(name)
        press(dialog, "Add")
        expect_problem(cause)
    expect(dialog.get_by_label("Names, one")).to_be_focused()
    assert_usable(page)
    assert not cases(tiny)

    dialog.get_by_label("Names, one").fill("Mira Quell")
    dialog.get_by_label("Shadow").check()
    confirm(page, "Add")
    assert [cases(tiny)[MARKUP][field] for field in ("mode", "examples", "names")] == ["shadow", 1, ["Mira Quell"]]
    expect(page.locator("#coverage")).to_contain_text("in shadow")
    expect(rows.first).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    press(page, "Add a subject")
    dialog.get_by_label("Case id").fill(MARKUP)
    expect(dialog).to_contain_text("This id is the case of Mira Quell.")
    press(dialog, "Cancel")

    tiny.detector("PUT", "unfit", {"forget": ["<|im_start|>"]}).raise_for_status()
    failed = tiny.settled("unfit")
    assert failed["status"] == "failed"
    refresh(page)
    for shown in ("unfit", "Exposed", "Nothing blocks it since its fit failed.", failed["error"]):
        expect(rows.first).to_contain_text(shown)
    page.get_by_label("Reason for attention").select_option(label="Fit failed (1)")
    expect(rows).to_have_count(1)
