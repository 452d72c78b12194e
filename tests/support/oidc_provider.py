"""Glewlwyd, Debian's OpenID Connect provider, on a loopback port with a database of its own."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from tests.support.programs import program
from tests.support.servers import free_port, until

CLIENT, SECRET_CLIENT, CLIENT_SECRET, PASSWORD = "console", "portal", "portal-secret", "a-long-password"
_SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
_MODULES = Path("/usr/lib/glewlwyd")
_CONFIG = """
port={port}
bind_address="127.0.0.1"
external_url="{url}"
login_url="login.html"
api_prefix="api"
static_files_path="{folder}/pages/"
static_files_mime_types=({{extension=".html" mime_type="text/html"}})
log_mode="console"
log_level="INFO"
cookie_secure=0
session_expiration=3600
session_key="SESSION"
admin_scope="g_admin"
profile_scope="g_profile"
hash_algorithm="SHA512"
user_module_path="{modules}/user"
client_module_path="{modules}/client"
user_auth_scheme_module_path="{modules}/scheme"
plugin_module_path="{modules}/plugin"
database={{type="sqlite3" path="{folder}/provider.db"}}
"""


class OidcProvider:
    """Running once made. Its tokens carry `email`, `groups` and `team`."""

    def __init__(self, folder, redirect_uri):
        executable, port = program("glewlwyd"), free_port()
        self.url, self.redirect_uri = f"http://127.0.0.1:{port}", redirect_uri
        self.issuer = f"{self.url}/api/oidc"
        (folder / "pages").mkdir()
        (folder / "pages/login.html").write_text("<title>Sign in</title>")
        with closing(sqlite3.connect(folder / "provider.db")) as database:
            database.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA.read_text()}")
            fields = {"groups": True, "team": False}
            formats = {name: {"multiple": many, "read": True, "write": True} for name, many in fields.items()}
            parameters = json.dumps({"use-glewlwyd-connection": True, "pbkdf2-iterations": 1, "data-format": formats})
            database.execute("UPDATE g_user_module_instance SET gumi_parameters = ?", [parameters])
            database.commit()
        (config := folder / "provider.conf").write_text(
            _CONFIG.format(port=port, url=self.url, folder=folder, modules=_MODULES)
        )
        with (folder / "provider.log").open("w") as log:
            self.process = subprocess.Popen([executable, "--config-file", config], stdout=log, stderr=log)
        self._admin = httpx.Client(base_url=f"{self.url}/api", timeout=120)
        until(self._signs_in_its_admin, 60)
        self._admin.post("/mod/plugin/", json=self._plugin()).raise_for_status()
        for client, more in {CLIENT: {}, SECRET_CLIENT: {"confidential": True, "client_secret": CLIENT_SECRET}}.items():
            settings = {"client_id": client, "redirect_uri": [redirect_uri], "authorization_type": ["code"]}
            settings |= {"token_endpoint_auth_method": ["client_secret_basic" if more else "none"], "scope": []}
            self._admin.post("/client/", json=settings | more).raise_for_status()

    def close(self):
        self.process.kill()
        self.process.wait()

    def add_user(self, name, groups, **more):
        user = {"username": name, "email": f"{name}@example.org", "password": PASSWORD, "scope": ["openid"]}
        self._admin.post("/user/", json=user | {"groups": groups} | more).raise_for_status()
        with self._session(name) as session:
            for client in (CLIENT, SECRET_CLIENT):
                session.put(f"/auth/grant/{client}", json={"scope": "openid"}).raise_for_status()

    def code(self, name, url):
        """What the provider sends back once this user has signed in at `url`."""
        with self._session(name) as session:
            return httpx.URL(session.get(f"{url}&g_continue").headers["Location"]).params["code"]

    def sign_in_on(self, page, name):
        """For a browser that was sent here. It makes the two calls of the provider's own page, which is left out."""
        page.wait_for_url(re.compile(r"login\.html"))
        assert page.request.post(f"{self.url}/api/auth/", data={"username": name, "password": PASSWORD}).ok
        page.goto(f"{httpx.URL(page.url).params['callback_url']}&g_continue", wait_until="commit")

    def rotate_key(self):
        self._admin.put("/mod/plugin/oidc", json=self._plugin()).raise_for_status()
        self._admin.put("/mod/plugin/oidc/reset").raise_for_status()

    @contextmanager
    def _session(self, name):
        with httpx.Client(base_url=f"{self.url}/api", timeout=120) as session:
            session.post("/auth/", json={"username": name, "password": PASSWORD}).raise_for_status()
            yield session

    def _signs_in_its_admin(self):
        assert self.process.poll() is None
        with suppress(httpx.TransportError):  # the package's documented first account, in this fresh database
            return self._admin.post("/auth/", json={"username": "admin", "password": "password"}).raise_for_status()

    def _plugin(self):
        self.key = rsa.generate_private_key(65537, 2048)
        self.key_id = f"key-{self.key.public_key().public_numbers().n % 10**9}"
        jwk = RSAAlgorithm.to_jwk(self.key, as_dict=True) | {"kid": self.key_id, "alg": "RS256"}
        del jwk["key_ops"]
        claims = [
            {"name": name, "user-property": name, "type": "string", "mandatory": True} for name in ("groups", "team")
        ]
        parameters = {
            "iss": self.issuer,
            "jwks-private": json.dumps({"keys": [jwk]}),
            "default-kid": self.key_id,
            "jwks-show": True,
            **dict.fromkeys(["access-token-duration", "refresh-token-duration", "code-duration"], 3600),
            **{f"auth-type-{kind}-enabled": kind == "code" for kind in ("code", "token", "none", "password", "client")},
            "auth-type-id-token-enabled": True,
            "auth-type-refresh-enabled": False,
            "refresh-token-rolling": False,
            "allow-non-oidc": False,
            "subject-type": "public",
            "email-claim": "mandatory",
            "claims": claims,
            "pkce-allowed": True,
            "pkce-required": True,
        }
        return {"module": "oidc", "name": "oidc", "display_name": "oidc", "parameters": parameters}
