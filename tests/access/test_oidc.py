"""Tokens, against a real provider."""

import asyncio
import time
from contextlib import closing
from dataclasses import replace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from lethegate.server import arguments
from lethegate.server.access import oidc
from lethegate.server.access.oidc import OidcSettings, Provider
from lethegate.server.call import NotAdmittedError
from tests.support.oidc_provider import CLIENT, CLIENT_SECRET, SECRET_CLIENT, OidcProvider

ROLES = {"privacy": ("operator",), "leads": ("approver",), "staff": ("caller",)}


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with closing(OidcProvider(tmp_path_factory.mktemp("provider"), "https://gate.example/console")) as provider:
        provider.add_user("ann", ["privacy", "leads", "staff", "chess"], team="legal")
        yield provider


@pytest.fixture
def settings(provider):
    return OidcSettings(provider.issuer, CLIENT, ROLES, audience="api", team_claim="team", scopes="openid")


async def sign_in(provider, ours, **changed):
    attempt = await ours.begin(provider.redirect_uri)
    proof = {"verifier": attempt.verifier, "nonce": attempt.nonce} | changed
    return await ours.finish(provider.code("ann", attempt.url), provider.redirect_uri, **proof)


def signed(provider, key=None, algorithm="RS256", **changed):
    claims = {"iss": provider.issuer, "aud": "api", "sub": "bot", "exp": time.time() + 600, "groups": "staff"} | changed
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, None if algorithm == "none" else key or provider.key, algorithm, {"kid": provider.key_id})


def status(awaitable):
    try:
        asyncio.run(awaitable)
    except NotAdmittedError as error:
        return error.failure.status
    return 200


@pytest.mark.parametrize("client", [{}, {"client_id": SECRET_CLIENT, "client_secret": CLIENT_SECRET}], ids=len)
def test_signing_in_gives_a_name_roles_and_a_team(provider, settings, client):
    ours = Provider(replace(settings, **client))
    ann = asyncio.run(ours.caller(asyncio.run(sign_in(provider, ours))))
    assert (ann.name, ann.roles, ann.team) == ("oidc:ann@example.org", ("operator", "approver", "caller"), "legal")
    assert "ann" not in ann.key_id and not ann.exempt


def test_a_code_is_of_no_use_to_another_attempt(provider, settings):
    for proof in ("verifier", "nonce"):
        assert status(sign_in(provider, Provider(settings), **{proof: "x" * 43})) == 401


def test_only_the_providers_own_current_tokens_for_this_server_count(provider, settings):
    ours = Provider(settings)
    wrong = [
        signed(provider, exp=time.time() - 120),
        signed(provider, exp=None),
        signed(provider, nbf=time.time() + 600),
        signed(provider, aud="another application"),
        signed(provider, aud=None),
        signed(provider, iss=provider.url),
        signed(provider, sub=None),
        signed(provider, rsa.generate_private_key(65537, 2048)),
        signed(provider, "a shared secret of sufficient length", "HS256"),
        signed(provider, algorithm="none"),
        "eyJ.é.x",
    ]
    assert asyncio.run(ours.caller(signed(provider))).name == "oidc:bot"
    assert [status(ours.caller(token)) for token in wrong] == [401] * len(wrong)
    for claims in ({"groups": ["chess"]}, {"groups": None}, {"groups": [{"staff": 1}]}, {"team": ["a", "b"]}):
        assert status(ours.caller(signed(provider, **claims))) == 403
    assert status(ours.caller(signed(provider, groups="privacy", team="Legal Affairs"))) == 200
    nested = Provider(replace(settings, roles_claim="realm_access.roles"))
    assert asyncio.run(nested.caller(signed(provider, realm_access={"roles": ["leads"]}))).role == "approver"


def test_a_misnamed_issuer_is_explained_in_the_log(provider, settings, monkeypatch):
    logged = []
    monkeypatch.setattr(oidc.logger, "error", lambda text, *values: logged.append(text % values))
    assert status(Provider(replace(settings, issuer=f"{provider.issuer}/")).caller(signed(provider))) == 503
    assert "give exactly that as --oidc-issuer" in logged[0]


def test_a_new_key_is_picked_up_and_an_outage_is_outlasted(provider, settings, monkeypatch):
    monkeypatch.setattr(oidc, "_RETRY_SECONDS", 0)
    ours, old = Provider(settings), signed(provider)
    assert status(ours.caller(old)) == 200
    provider.rotate_key()
    new = asyncio.run(sign_in(provider, ours))
    assert (status(ours.caller(new)), status(ours.caller(old))) == (200, 401)
    provider.close()
    assert (status(ours.caller(old)), status(ours.caller(new))) == (401, 200)
    monkeypatch.setattr(oidc, "_STALE_SECONDS", 0)
    assert status(ours.caller(new)) == status(Provider(settings).caller(new)) == 503


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--oidc-issuer https://id.example", "needs --oidc-issuer, --oidc-client-id"),
        ("--oidc-issuer http://id.example --oidc-client-id a --oidc-role a=admin", "must start with https://"),
        ("--oidc-role a=root", "GROUP=ROLE"),
        ("--admin-port 8000", "must differ"),
    ],
)
def test_flags_that_cannot_work_stop_start_up(flags, cause, capsys):
    with pytest.raises(SystemExit):
        arguments.parse(["MODEL", *flags.split()])
    assert cause in capsys.readouterr().err
