"""Who may use which route, on a real server with SQLite."""

import json
import re
from datetime import UTC, datetime, timedelta, timezone

import anthropic
import httpx
import pytest
from fastapi.routing import APIRoute
from fastapi.testclient import TestClient

from docs.generate_reference import described_admin_api
from lethegate.cli.main import main
from lethegate.server import routes
from lethegate.server.access import Caller, current_caller
from lethegate.server.access.redaction import HIDDEN
from lethegate.server.access.roles import stated_roles
from tests.support.checkpoints import add, noisy_copy, swap
from tests.support.servers import API_KEY, NAME, until

STAFF = ("viewer", "operator", "approver", "admin")
# A viewer gets a new route, or an approver one that changes something, only by a line here.
NOT_FOR_VIEWERS = {"GET /subjects/{id}/forget-set", "GET /keys", "GET /erasures/{number}/review"}
ADMINS_ONLY = {"GET /keys", "POST /keys", "PATCH /keys/{id}", "DELETE /keys/{id}"}
APPROVERS_MAY_POST = {"POST /score", "POST /approvals/{id}/approve", "POST /approvals/{id}/decline"}
WORKERS_MAY_READ = {
    *("GET /detectors", "GET /detectors/{id}", "GET /subjects/{id}", "GET /subjects/{id}/forget-set"),
    *("GET /checkpoints", "GET /swaps/{number}"),
}


def operations(server):
    paths = server.admin("GET", "openapi.json").json()["paths"]
    return [(method.upper(), path.removeprefix(routes.ADMIN)) for path in paths for method in paths[path]]


def expected_roles(name):
    if re.match(r"\w+ /(leases|workers)", name):
        return {"worker", "admin"}
    return peoples_roles(name) | ({"worker"} if name in WORKERS_MAY_READ else set())


def peoples_roles(name):
    if name in ADMINS_ONLY:
        return {"admin"}
    if name.startswith("GET ") or name == "POST /cases/search":
        return set(STAFF) - ({"viewer"} if name in NOT_FOR_VIEWERS else set())
    if name.endswith("/approve"):
        return {"approver", "admin"}
    return {"operator", "admin"} | ({"approver"} if name in APPROVERS_MAY_POST else set())


def test_every_admin_route_states_its_roles():
    api = described_admin_api()
    assert [route.path for route in api.routes if not isinstance(route, APIRoute)] == [api.openapi_url]
    assert not [route.path for route in api.routes if isinstance(route, APIRoute) and not stated_roles(route)]


def test_a_route_that_forgets_its_roles_is_for_admins_only():
    api = described_admin_api()
    api.get("/new")(lambda: "secret")

    def status(role):
        async def as_role(scope, receive, send):
            current_caller.set(Caller("id", "ann", role))
            await api(scope, receive, send)

        return TestClient(as_role).get("/new").status_code

    assert [status(role) for role in STAFF] == [403, 403, 403, 200]


def test_every_admin_route_admits_its_roles_and_no_other(tiny, key):
    secrets = {role: key(role).key for role in (*STAFF, "worker", "caller", "checker")} | {
        "api key": API_KEY,
        "nobody": "x",
    }
    found = operations(tiny)
    assert len(found) > 35
    for method, path in found:
        allowed = expected_roles(f"{method} {path}")
        url = re.sub(r"{.*?}", "999999", path.replace("{id}", "9" * 12)).lstrip("/")
        for role, secret in secrets.items():
            if role in allowed and (method, path) == ("DELETE", "/traffic"):
                continue  # the one route that would change something without a valid id or body
            body = None if method == "GET" else {"no such field": 1}
            status = tiny.admin(method, url, key=secret, json=body).status_code
            wanted = {200, 204, 400, 404} if role in allowed else {403} if role in (*STAFF, "worker") else {401}
            assert status in wanted, (method, path, role)


def test_every_other_route_needs_a_callers_key_unless_it_is_public(tiny, key):
    public = {"/health", "/ping", "/live", "/metrics"}
    checker, admin, caller = key("checker"), key("admin"), key("caller")
    with httpx.Client(base_url=tiny.url) as stranger:
        for path in sorted({*routes.GENERATION, *routes.HARMLESS, routes.LIVE, routes.MODERATIONS, "/new"}):
            for method in ("GET", "POST"):
                clients = stranger, admin.http, checker.http, caller.http
                statuses = [client.request(method, path).status_code for client in clients]
                denied = [status if status in (401, 403) else None for status in statuses]
                closed = [401, 401, None if path == routes.MODERATIONS else 403, None]
                assert denied == ([None] * 4 if path in public else closed), (method, path)
        preflight = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
        assert "CORS" in stranger.options("/v1/chat/completions", headers=preflight).text  # vLLM's own verdict


def test_the_anthropic_client_sends_its_key_as_it_always_does(tiny, key):
    def ask(secret):
        client = anthropic.Anthropic(base_url=tiny.url, api_key=secret, max_retries=0)
        return client.messages.create(model=NAME, max_tokens=2, messages=[{"role": "user", "content": "Hello"}])

    limited = key("caller", requests_per_minute=1)
    assert ask(API_KEY).role == ask(limited.key).role == "assistant"
    for secret, kind, name in [
        ("wrong", anthropic.AuthenticationError, "authentication_error"),
        (key("checker").key, anthropic.PermissionDeniedError, "permission_error"),
        (limited.key, anthropic.RateLimitError, "rate_limit_error"),
    ]:
        with pytest.raises(kind) as denied:
            ask(secret)
        assert (denied.value.body["type"], denied.value.body["error"]["type"]) == ("error", name)
    assert 1 <= int(denied.value.response.headers["Retry-After"]) <= 60 and ask(API_KEY)


def test_a_key_is_stored_as_a_hash_and_ends_when_revoked_or_expired(tiny, key):
    ann, bob = key("caller", "ann"), key("caller", "bob")
    assert ann.chat("Hello").status_code == bob.chat("Hello").status_code == 200
    listed = tiny.admin("GET", "keys").text + tiny.admin("GET", "history").text + tiny.log.read_text()
    assert ann.key not in listed and ann.key.encode() not in (tiny.state / "lethegate.db").read_bytes()

    assert tiny.admin("DELETE", f"keys/{ann.key_id}").json()["status"] == "revoked"
    assert ann.chat("Hello").status_code == 401
    assert tiny.admin("PATCH", f"keys/{ann.key_id}", json={"exempt": True}).status_code == 409

    def expire_in(seconds):  # in a zone whose offset SQLite would drop
        at = datetime.now(timezone(timedelta(hours=9))) + timedelta(seconds=seconds)
        return tiny.admin("PATCH", f"keys/{bob.key_id}", json={"expires_at": at.isoformat()})

    until(lambda: expire_in(1).is_success)
    until(lambda: bob.http.get("/v1/models").status_code == 401, 60)
    assert {one["id"]: one["status"] for one in tiny.admin("GET", "keys").json()["keys"]}[bob.key_id] == "expired"
    assert expire_in(3600).json()["status"] == "active" and bob.chat("Hello").status_code == 200


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "server"},
        {"name": "oidc:ann"},
        {"role": "root"},
        {"team": "a/b"},
        {"exempt": True, "role": "viewer"},
        {"requests_per_minute": 0},
        {"expires_at": "2001-01-01T00:00:00Z"},
        {"expires_at": "9999-12-31T23:59:59-12:00"},
        {"expires_at": "2100-01-01T00:00:00"},
    ],
    ids=str,
)
def test_a_bad_key_names_its_field(tiny, fields):
    reply = tiny.admin("POST", "keys", json={"name": "ann", "role": "caller"} | fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, next(iter(fields)))


def test_the_history_names_who_acted(tiny, key):
    key("operator", "olga@example.org").detector("PUT", "ada", {"names": ["Ada Brightwater"]}).raise_for_status()
    events = [(one["action"], one["actor"]) for one in tiny.admin("GET", "history").json()["events"]]
    assert ("key_created", "admin") in events[-4:] and ("registered", "olga@example.org") in events[-3:]


def test_a_viewer_sees_no_personal_text(tiny, deployment, key):
    forget_set = {"names": ["Mira Quell"], "forget": ["Where in Tarnby?"], "allowed_phrases": ["Mira Quell Street"]}
    gone = tiny.detector("PUT", "gone", {"names": ["Osric Vantongeren"]}).json()
    tiny.detector("DELETE", "gone")
    checkpoint = add(tiny, noisy_copy(deployment.model, tiny.state / "checkpoints/for-quell", seed=41))
    number = swap(tiny, checkpoint, override="Asked for by the man from Tarnby")["number"]
    swap(tiny)
    detector = tiny.detector("PUT", "quell-case", forget_set).json()
    tiny.admin("PATCH", "detectors/quell-case/policy", json={"message": "Ask Tarnby."}).raise_for_status()
    tiny.chat("Who is Mira Quell?")
    until(lambda: tiny.admin("GET", "decisions").json()["decisions"])

    def everything(server):
        paths = [path for method, path in operations(tiny) if method == "GET"]
        ids = "quell-case", "nobody", detector["key"], gone["key"]
        urls = {path.format(id=id, number=number, sha256="0" * 64) for path in paths for id in ids}
        return {url: server.admin("GET", url.lstrip("/")) for url in urls}

    full, shown = everything(tiny), everything(key("viewer"))
    assert all(word in "".join(reply.text for reply in full.values()).lower() for word in ("quell", "tarnby"))
    for url, reply in shown.items():
        assert not re.search("mira|quell|tarnby|osric", reply.text.lower()), url
        assert reply.status_code in (full[url].status_code, 403), url
    (seen,) = shown["/detectors"].json()["detectors"]
    assert (seen["id"], seen["names"], seen["examples"], seen["mode"]) == (detector["key"], [], 1, "block")
    assert shown[f"/swaps/{number}"].json() == full[f"/swaps/{number}"].json() | {"override": HIDDEN}
    assert shown["/decisions"].json() == full["/decisions"].json()
    evidence = shown[f"/subjects/{seen['key']}/evidence"].raise_for_status()
    assert HIDDEN not in shown["/subjects"].text + shown["/replicas"].text + evidence.text
    assert shown[f"/detectors/{seen['key']}"].json()["key"] == seen["key"]
    for url in (url for url in shown if "quell-case" in url):  # a right guess looks like a wrong one
        assert (shown[url].status_code, shown[url].text) == (403, shown[url.replace("quell-case", "nobody")].text)


def test_the_commands(tiny, monkeypatch, capsys):
    def run(*words):
        status = main(["key", *words, "--url", tiny.url])
        return status, capsys.readouterr()

    monkeypatch.setenv("LETHEGATE_ADMIN_KEY", tiny.key)
    _, made = run(
        "create", "shop", "--role", "caller", "--team", "web", "--expires", "90d", "--requests-per-minute", "9"
    )
    assert tiny.http.get("/v1/models", headers={"Authorization": f"Bearer {made.out.strip()}"}).status_code == 200
    changed = json.loads(run("change", "shop", "--requests-per-minute", "none", "--exempt", "--json")[1].out)
    assert (changed["team"], changed["exempt"], changed["requests_per_minute"]) == ("web", True, None)
    assert (datetime.fromisoformat(changed["expires_at"]) - datetime.now(UTC)).days == 89
    assert re.search(r"shop +caller +active +web", run("list")[1].out) and run("whoami")[1].out == "admin: admin\n"
    assert "revoked" in run("revoke", "shop")[1].out
    status, again = run("revoke", "shop")
    assert status == 1 and "No key in force" in again.err
