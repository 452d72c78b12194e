from concurrent.futures import ThreadPoolExecutor

import pytest

from lethegate.formats.state_dir import worker_key
from lethegate.server.access.keyring import Keyring
from lethegate.server.admin.keys import admin_keys


@pytest.fixture
def keys(monkeypatch, tmp_path):
    def read(named="", single="", is_shared=False, inference_keys=()):
        monkeypatch.setenv("LETHEGATE_ADMIN_KEYS", named)
        monkeypatch.setenv("LETHEGATE_ADMIN_KEY", single)
        return admin_keys(tmp_path, is_shared, inference_keys)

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


def test_the_worker_key_has_only_that_role_and_is_nobody_elses(keys, monkeypatch):
    monkeypatch.setenv("LETHEGATE_WORKER_KEY", "for workers\n")
    assert Keyring(None, keys("ann=a"), []).configured("for workers").roles == ("worker",)
    with pytest.raises(ValueError, match="must differ from every admin key"):
        keys(single="for workers")
    with pytest.raises(ValueError, match="WORKER_KEY must differ"):
        keys(inference_keys={"for workers"})
    with pytest.raises(ValueError, match="admin key must differ"):
        keys(single="a", inference_keys={"a"})


def test_a_server_and_a_worker_that_share_a_file_agree_on_a_new_key(monkeypatch, tmp_path):
    monkeypatch.setenv("LETHEGATE_WORKER_KEY", "")
    monkeypatch.setenv("LETHEGATE_WORKER_KEY_FILE", str(file := tmp_path / "worker.key"))
    with ThreadPoolExecutor(4) as pool:
        (key,) = set(pool.map(lambda _: worker_key(), range(4)))
    assert Keyring(None, {}, []).configured(key).roles == ("worker",) and file.stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("LETHEGATE_WORKER_KEY", "given")
    assert worker_key() == "given"
