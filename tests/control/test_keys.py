import pytest

from lethegate.server.access.keyring import Keyring
from lethegate.server.admin.keys import admin_keys


@pytest.fixture
def keys(monkeypatch, tmp_path):
    def read(named="", single="", is_shared=False):
        monkeypatch.setenv("LETHEGATE_ADMIN_KEYS", named)
        monkeypatch.setenv("LETHEGATE_ADMIN_KEY", single)
        return admin_keys(tmp_path, is_shared)

    return read


def test_keys_have_names(keys, tmp_path):
    assert keys(" ann@x.org = a== ,\r\nci=b\n", "c") == {"ann@x.org": "a==", "ci": "b", "admin": "c"}
    assert keys() == {"admin": (tmp_path / "admin.key").read_text().strip()}


@pytest.mark.parametrize(
    "named", ["secret", "ann=", "a b=secret", "ann=secret,ann=b", "a=secret,b=secret", "server=secret"]
)
def test_unclear_keys_are_refused_without_being_shown(keys, named):
    with pytest.raises(ValueError, match=r"NAME=KEY|must differ") as refused:
        keys(named)
    assert "secret" not in str(refused.value)


def test_a_fleet_generates_no_key(keys):
    with pytest.raises(ValueError, match="must share"):
        keys(is_shared=True)


def test_the_worker_key_has_only_that_role_and_is_no_admins(keys, monkeypatch):
    monkeypatch.setenv("LETHEGATE_WORKER_KEY", "for workers\n")
    assert Keyring(None, keys("ann=a"), []).configured("for workers").roles == ("worker",)
    with pytest.raises(ValueError, match="must differ from every admin key"):
        keys(single="for workers")
