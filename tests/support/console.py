"""Uses the console in Chromium as a person would, and checks each page that is shown."""

from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.programs import tool_file

MARKUP = '<img src=x onerror=alert(1)> & "José" ?#%2F'
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 844}

_AXE = """async () => {
    const shown = document.querySelector("dialog[open]") ?? document;
    const { violations } = await axe.run(shown, { resultTypes: ["violations"] });
    return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""
_CUT_OFF = """() => [...(document.querySelector("dialog[open]") ?? document.body).querySelectorAll("*")]
    .filter((node) => node.checkVisibility() && !node.closest("svg, select"))
    .filter((node) => node.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
    .map((node) => node.outerHTML.slice(0, 200))"""

expect.set_options(timeout=60_000)


@contextmanager
def visit(browser, url):
    """A page that must raise no error, break no rule of its policy, and ask for nothing outside `url`."""
    faults = []
    with browser.new_context(viewport=DESKTOP) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: _is_fault(said) and faults.append(said.text))
        page.on("request", lambda sent: sent.url.removeprefix("blob:").startswith(url) or faults.append(sent.url))
        page.goto(f"{url}/console")
        yield page
    assert not faults, faults


def _is_fault(said):
    """Chromium also logs every call that the server refuses, and some tests want those."""
    return said.type in ("error", "warning") and "Failed to load resource" not in said.text


def enter_key(page, key):
    expect(page.get_by_label("Admin key")).to_be_focused()
    page.get_by_label("Admin key").fill(key)
    page.keyboard.press("Enter")


def sign_in(page, key):
    enter_key(page, key)
    expect(page.get_by_role("heading", name="Queue")).to_be_visible()
    return page


def go(page, address):
    """Draws a page afresh, such as `try` or `subjects/KEY`, which is quicker than waiting for its next poll."""
    script = """async (address) => {
        for (const hash of [address === "teams" ? "#/replicas" : "#/teams", `#/${address}`]) {
            if (location.hash === hash) continue;
            const changed = new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
            location.hash = hash;
            await changed;
            await new Promise((resolve) => setTimeout(resolve));
        }
    }"""
    page.evaluate(script, address)


def refresh(page):
    """Does at once what the next poll would do."""
    page.evaluate("import('./console/shared/data.js').then((data) => data.refresh())")


def queue_rows(page):
    return page.get_by_role("table", name="Cases", exact=True).locator("tbody tr")


def press(scope, name, exact=False):
    scope.get_by_role("button", name=name, exact=exact).and_(scope.locator(":enabled")).press("Enter")


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_be_hidden()


def assert_usable(page):
    """What is now shown is clean under axe, and fits a phone's screen."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(tool_file("npm/node_modules/axe-core/axe.min.js").read_text() + ";0")
    assert not (faults := page.evaluate(_AXE)), "\n".join(faults)
    size = page.viewport_size
    page.set_viewport_size(PHONE)
    assert not (faults := page.evaluate(_CUT_OFF)), "\n".join(faults)
    page.set_viewport_size(size)
