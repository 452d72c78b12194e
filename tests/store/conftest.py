import secrets

import pytest

import lethegate.store.counters  # noqa: F401  (declares a table that `Database` does not use)
from lethegate.store.database import Database


@pytest.fixture
def url(postgres):
    return postgres.new_database(f"test{secrets.token_hex(4)}")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    return Database(tmp_path, request.getfixturevalue("url") if request.param == "postgresql" else None)
