import pytest

from lethegate.store.database import Database
from tests.store.subjects import Operator


@pytest.fixture
def operator(tmp_path):
    return Operator(Database(tmp_path))
