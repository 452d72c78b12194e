"""Chromium, kept from contacting anything on its own account."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import program

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    """Playwright holds this thread's event loop meanwhile, so `asyncio.run` works only outside."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
