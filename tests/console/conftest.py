import pytest

from tests.support.browser import chromium
from tests.support.console import sign_in, visit
from tests.support.fits import fits_held


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visitor(browser, tiny):
    with visit(browser, tiny.url) as page:
        yield page


@pytest.fixture
def page(visitor, tiny):
    """The queue, signed in as an admin."""
    return sign_in(visitor, tiny.key)


@pytest.fixture
def no_fits(tiny):
    with fits_held(tiny):
        yield
