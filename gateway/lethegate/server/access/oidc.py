"""Sign-in through an OpenID Connect provider: its tokens are checked here, against its published keys."""

import asyncio
import base64
import hashlib
import logging
import math
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import httpx
import jwt
from pydantic import BaseModel, TypeAdapter, ValidationError

from lethegate.formats.access import INFERENCE_ROLES, STAFF_ROLES, Role, Team
from lethegate.server.access.caller import Caller
from lethegate.server.call import Failure, NotAdmittedError

logger = logging.getLogger(f"vllm.{__name__}")

NAME_PREFIX = "oidc:"  # no key's name has a colon, so nobody can pose as one by editing their profile
UNREACHABLE = "The sign-in provider cannot be used. The server's log says why."

# None with a shared secret: a published key could then sign.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_LEEWAY_SECONDS = 30
_RETRY_SECONDS = 5  # so that made-up tokens cannot flood the provider
_FRESH_SECONDS, _STALE_SECONDS = 300, 3_600
_TEAM: TypeAdapter[str | None] = TypeAdapter(Team | None)


@dataclass(frozen=True)
class OidcSettings:
    issuer: str
    client_id: str
    roles: Mapping[str, tuple[Role, ...]]  # by a value of the roles claim
    audience: str | None = None
    roles_claim: str = "groups"
    name_claim: str = "email"
    team_claim: str | None = None
    scopes: str = "openid email profile"
    client_secret: str | None = field(default=None, repr=False)


class Attempt(BaseModel):
    """One sign-in, which the browser keeps until it is back. So any replica can finish it."""

    url: str
    state: str
    nonce: str
    verifier: str


class _Discovery(BaseModel):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str | None = None
    token_endpoint: str | None = None


def is_protected(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost"))


def looks_like_token(secret: str) -> bool:
    return secret.startswith("eyJ") and secret.count(".") == 2


class Provider:
    """Its methods raise `NotAdmittedError`. It is first asked when a token comes, so it cannot stop start-up."""

    def __init__(self, settings: OidcSettings) -> None:
        self.settings = settings
        self._discovery: _Discovery | None = None
        self._keys: list[jwt.PyJWK] = []
        self._asked_at = self._read_at = -math.inf
        self._reading: asyncio.Task[None] | None = None

    async def caller(self, token: str) -> Caller:
        return self._caller(await self._claims(token))

    async def begin(self, redirect_uri: str) -> Attempt:
        """The authorisation code flow, with PKCE."""
        if not (endpoint := (await self._current()).authorization_endpoint):
            raise _denied(503, "The sign-in provider has no page for signing in.")
        state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
        query = {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "redirect_uri": redirect_uri,
            "scope": self.settings.scopes,
            "state": state,
            "nonce": nonce,
            "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        url = str(httpx.URL(endpoint).copy_merge_params(query))
        return Attempt(url=url, state=state, nonce=nonce, verifier=verifier)

    async def finish(self, code: str, redirect_uri: str, verifier: str, nonce: str) -> str:
        """The ID token for a code."""
        client_id, secret = self.settings.client_id, self.settings.client_secret
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
        form |= {"code_verifier": verifier, "client_id": client_id}
        auth = (quote(client_id, safe=""), quote(secret, safe="")) if secret else None
        endpoint = (await self._current()).token_endpoint or ""
        try:
            async with await _http(auth) as http:
                reply = await http.post(endpoint, data=form)
            if reply.is_client_error:
                raise _denied(401, f"The provider did not accept this sign-in (HTTP {reply.status_code}). Try again.")
            token = str(reply.raise_for_status().json()["id_token"])
        except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
            logger.error("The sign-in provider gave no ID token: %s", type(error).__name__)
            raise _denied(503, UNREACHABLE) from None
        if (await self._claims(token)).get("nonce") != nonce:
            raise _denied(401, "The provider's token is for another sign-in. Try again.")
        return token

    async def _claims(self, token: str) -> dict[str, Any]:
        settings = self.settings
        try:
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            return jwt.decode(
                token,
                key.key,
                [algorithm for algorithm in _ALGORITHMS if _suits(algorithm, key)],
                audience=list(filter(None, [settings.client_id, settings.audience])),
                issuer=[settings.issuer],
                leeway=_LEEWAY_SECONDS,
                options={"require": ["exp", "sub"]},
            )
        except (jwt.PyJWTError, RecursionError) as error:
            raise _denied(401, f"The token is not valid: {str(error)[:200]}.") from None

    def _caller(self, claims: dict[str, Any]) -> Caller:
        settings = self.settings
        groups = _claim(claims, settings.roles_claim)
        groups = [groups, *groups.split()] if isinstance(groups, str) else groups if isinstance(groups, list) else []
        given = {role for group in groups if isinstance(group, str) for role in settings.roles.get(group, ())}
        if not (roles := [role for role in (*STAFF_ROLES, *INFERENCE_ROLES) if role in given]):
            raise _denied(
                403, f"You are signed in, but nothing in your {settings.roles_claim!r} claim has a role here."
            )
        team_claim = settings.team_claim if given & set(INFERENCE_ROLES) else None  # staff need no team
        try:
            team = _TEAM.validate_python(_claim(claims, team_claim) if team_claim else None)
        except ValidationError:  # without its team, the caller would pass that team's detectors
            raise _denied(403, f"Your {settings.team_claim!r} claim is not the name of one team.") from None
        name = _claim(claims, settings.name_claim)
        name = name if isinstance(name, str) and name else claims["sub"]
        key_id = hashlib.sha256(ascii((settings.issuer, claims["sub"])).encode()).hexdigest()[:12]
        shown = NAME_PREFIX + "".join(filter(str.isprintable, name))[:200]
        return Caller(f"oidc-{key_id}", shown, roles[0], team, further_roles=tuple(roles[1:]))

    async def _key(self, key_id: object) -> jwt.PyJWK:
        def matching() -> list[jwt.PyJWK]:
            return [key for key in self._keys if key_id in (key.key_id, None)]

        await self._current()
        if not matching() and (reading := self._read_again()):  # the provider may have a new key
            await asyncio.shield(reading)
        if not (found := matching()):
            raise jwt.InvalidTokenError("the provider does not publish its key")
        return found[0]

    async def _current(self) -> _Discovery:
        """Known keys serve on while they are read again, and for a while if the provider is down."""
        age = time.monotonic() - self._read_at
        if age > _FRESH_SECONDS and (reading := self._read_again()) and age > _STALE_SECONDS:
            await asyncio.shield(reading)
        if self._discovery is None or time.monotonic() - self._read_at > _STALE_SECONDS:
            raise _denied(503, UNREACHABLE)
        return self._discovery

    def _read_again(self) -> asyncio.Task[None] | None:
        is_reading = self._reading is not None and not self._reading.done()
        if not is_reading and time.monotonic() - self._asked_at > _RETRY_SECONDS:
            self._asked_at, self._reading = time.monotonic(), asyncio.create_task(self._read())
        return self._reading

    async def _read(self) -> None:
        issuer = self.settings.issuer
        try:
            async with await _http() as http:
                reply = await http.get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
                found = _Discovery.model_validate_json(reply.raise_for_status().content)
                if found.issuer != issuer:
                    raise ValueError(f"it calls itself {found.issuer!r}, so give exactly that as --oidc-issuer")
                if not all(is_protected(url) for url in found.model_dump().values() if url):
                    raise ValueError("one of its addresses is not HTTPS")
                keys = jwt.PyJWKSet.from_json((await http.get(found.jwks_uri)).raise_for_status().text).keys
        except (httpx.HTTPError, httpx.InvalidURL, jwt.PyJWTError, ValueError, AttributeError) as error:
            logger.error("The sign-in provider at %s cannot be used: %r", issuer, error)
            return
        self._keys = [key for key in keys if key.public_key_use in ("sig", None)]
        self._discovery, self._read_at = found, time.monotonic()


async def _http(auth: tuple[str, str] | None = None) -> httpx.AsyncClient:
    """Making one reads the system's certificates, which would hold up other requests."""
    return await asyncio.to_thread(httpx.AsyncClient, auth=auth, timeout=10)


def _suits(algorithm: str, key: jwt.PyJWK) -> bool:
    return algorithm.startswith(("RS", "PS")) if key.key_type == "RSA" else algorithm == key.algorithm_name


def _claim(claims: Any, name: str) -> Any:
    """Some providers put dots in a claim's name, and others nest claims, as in `realm_access.roles`."""
    if name in claims:
        return claims[name]
    for part in name.split("."):
        claims = claims.get(part) if isinstance(claims, dict) else None
    return claims


def _denied(status: int, message: str) -> NotAdmittedError:
    return NotAdmittedError(Failure(status, message))
