"""Who is let in under each set of flags. The store is real; the engine is not needed."""

import asyncio
from unittest.mock import MagicMock

import pytest

from lethegate.control.policy.rules import Policy
from lethegate.formats.access import STAFF_ROLES, NewKey
from lethegate.server import arguments
from lethegate.server.access.control import AccessControl
from lethegate.server.access.keyring import hashed
from lethegate.server.call import NotAdmittedError
from lethegate.store.database import Database


@pytest.fixture
def access(tmp_path, monkeypatch):
    def start(*flags, lease_left=None):
        plane = MagicMock()
        plane.registry.database, plane.fleet.lease_left, plane.fleet.lag = Database(tmp_path), lease_left, 0
        args = arguments.parse(["MODEL", "--max-running-per-key", "1", *flags])
        control = AccessControl(args, {"ann": "admin-key"}, plane)
        control.keyring.store.add(NewKey(name="shop", role="caller"), hashed("lg_shop"), "ann")
        asyncio.run(control.keyring.follow(Policy(version=1)))
        return control

    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    return start


def outcome(control, *secrets, roles=("caller",)):
    try:
        return asyncio.run(control.enter(secrets, roles)).name
    except NotAdmittedError as error:
        return error.failure.status


def test_an_open_server_knows_its_keys_and_lets_anyone_else_in(access):
    control = access()
    assert outcome(control) == outcome(control, "EMPTY") == outcome(control, "admin-key") == "anonymous"
    assert outcome(control, "EMPTY", "lg_shop") == "shop"
    assert outcome(control, "lg_revoked") == outcome(control, roles=STAFF_ROLES) == 401


def test_a_key_can_be_required_and_limited_by_default(access):
    control = access("--require-key", "--requests-per-minute", "1")
    assert [outcome(control, secret) for secret in ("EMPTY", "lg_shop", "lg_shop")] == [401, "shop", 429]
    assert [outcome(control, "admin-key", roles=STAFF_ROLES) for _ in range(2)] == ["ann", "ann"]


def test_a_replica_that_is_cut_off_trusts_no_stored_key(access):
    control = access("--api-key", "z", "a", lease_left=-1)
    assert [outcome(control, secret) for secret in ("lg_shop", "z", "a")] == [503, "api-key-1", "api-key-2"]
