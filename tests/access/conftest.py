import pytest

from tests.support.keys import temporary_keys


@pytest.fixture
def key(tiny):
    with temporary_keys(tiny) as make:
        yield make
