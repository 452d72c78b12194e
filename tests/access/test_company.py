"""One server as a company would run it: PostgreSQL, two API servers, an admin port, sign-in and a second person."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from copy import copy

import httpx
import pytest
from playwright.sync_api import expect

from lethegate.cli.main import main
from tests.support.browser import chromium
from tests.support.console import assert_usable
from tests.support.deployments import TINY_FLAGS
from tests.support.fleet import refuses
from tests.support.forks import cpu_forks
from tests.support.keys import holding
from tests.support.models import save_random_model
from tests.support.oidc_provider import CLIENT, OidcProvider
from tests.support.servers import API_KEY, NAME, Gateway, free_port, until

ADA = {"names": ["Ada Brightwater", "Ada Lindqvist"], "forget": ["Who is Ada Brightwater?"]}
GROUPS = {"olga": ["privacy"], "arne": ["leads"], "vera": ["support"], "carl": ["staff"], "nina": ["chess"]}
PENDING = 8

expect.set_options(timeout=60_000)


class Company:
    def __init__(self, stack, folder, database):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.provider = stack.enter_context(closing(OidcProvider(folder, f"{self.url}/console")))
        flags = [
            *(*TINY_FLAGS, "--api-server-count", 2, "--admin-port", port, "--second-person"),
            *("--oidc-issuer", self.provider.issuer, "--oidc-client-id", CLIENT, "--oidc-scopes", "openid"),
            *(
                f"--oidc-role={pair}"
                for pair in ("privacy=operator", "leads=approver", "support=viewer", "staff=caller")
            ),
            *("--probing-refusals", 3, "--body-deadline", 3, "--max-choices", 16, "--max-running-per-key", 2),
            *("--max-pending-requests", PENDING, "--lease", 60, "--max-columns", 256),
        ]
        variables = {
            "LETHEGATE_ADMIN_KEY": "root",
            "LETHEGATE_ADMIN_KEYS": "bea=second",
            "LETHEGATE_DATABASE": database,
        }
        gateway = Gateway(save_random_model(folder / "model"), folder / "state", flags, forks=cpu_forks(), **variables)
        self.inference = stack.enter_context(closing(gateway))
        for name, groups in GROUPS.items():
            self.provider.add_user(name, groups)
        self.inference.wait()
        self.root, self.bea = self.staff("root"), self.staff("second")
        self.root.wait()

    def staff(self, secret):
        on_admin_port = copy(self.inference)
        on_admin_port.url = self.url
        return holding(on_admin_port, secret)

    def sign_in(self, name):
        where = {"redirect_uri": self.provider.redirect_uri}
        attempt = self.root.http.post("/console/sign-in/begin", json=where).json()
        code = self.provider.code(name, attempt["url"])
        return self.root.http.post("/console/sign-in/finish", json=where | attempt | {"code": code}).json()["token"]

    def approved(self, method, path, body=None):
        waiting = self.root.admin(method, path, json=body).headers["Lethegate-Approval"]
        self.bea.admin("POST", f"approvals/{waiting}/approve").raise_for_status()
        return self.root.admin(method, path, json=body).raise_for_status()

    def caller(self, name, **settings):
        key = self.approved("POST", "keys", {"name": name, "role": "caller"} | settings).json()
        holder = holding(self.inference, key["secret"])
        holder.key_id = key["id"]
        holder.http.headers["Connection"] = "close"  # so that both API servers get some of its requests
        return holder


@pytest.fixture(scope="module")
def company(postgres, tmp_path_factory):
    with ExitStack() as stack:
        company = Company(stack, tmp_path_factory.mktemp("company"), postgres.new_database("company"))
        company.root.detector("PUT", "ada", ADA).raise_for_status()
        yield company


def test_each_port_serves_only_its_own_routes(company):
    def statuses(path, secret):
        headers = {"Authorization": f"Bearer {secret}"}
        return {tuple(httpx.get(url + path, headers=headers).status_code for url in urls) for _ in range(2)}

    urls = company.inference.url, company.url
    for path in ("/admin/v1/detectors", "/console", "/console/sign-in", "/metrics"):
        assert statuses(path, "root") == {(404, 200)}
    assert statuses("/v1/models", API_KEY) == {(200, 404)}
    assert statuses("/health", "x") == statuses("/live", "x") == {(200, 200)}
    assert company.staff(API_KEY).chat("Hello").status_code == 404


def test_a_token_opens_what_its_groups_allow(company):
    carl, olga, nina = map(company.sign_in, ("carl", "olga", "nina"))
    assert company.staff(olga).admin("GET", "me").json()["name"] == "oidc:olga@example.org"
    assert [holding(company.inference, token).chat("Hello").status_code for token in (carl, olga, nina)] == [
        200,
        401,
        403,
    ]
    assert [company.staff(token).admin("GET", "keys").status_code for token in (carl, olga, nina)] == [401, 403, 403]


@pytest.mark.parametrize(
    ("method", "path", "body", "says"),
    [
        ("DELETE", "detectors/ada", None, "Delete ada"),
        ("PATCH", "detectors/ada", {"mode": "shadow"}, "shadow"),
        ("PATCH", "detectors/ada/names", {"strike": ["Ms Brightwater"]}, "Ms Brightwater"),
        ("PATCH", "detectors/ada/names", {"allow": ["Ada Brightwater Road"]}, "Road"),
        ("PATCH", "detectors/ada/names", {"remove": ["Ada Lindqvist"]}, "drops the name 'Ada Lindqvist'"),
        ("POST", "detectors/ada/examples/remove", {"forget": ADA["forget"]}, "drops the examples"),
        ("POST", "detectors/ada/false-refusals", {"text": "Who is she?"}, "Who is she?"),
        ("POST", "detectors", {"detectors": {"ada": ADA | {"retain": ["Who is she?"]}}, "merge": True}, "near misses"),
        ("PATCH", "detectors/ada/policy", {"teams": ["web"]}, "web"),
        ("PATCH", "detectors/ada/policy", {"action": "mask"}, "mask"),
        ("PUT", "detectors/ada", ADA | {"names": ["Ada Brightwater"]}, "drops the name 'Ada Lindqvist'"),
        ("PUT", "detectors/ada", ADA | {"forget": []}, "drops 1 of its examples"),
        ("PUT", "detectors/ada", ADA | {"retain": ["Who is she?"]}, "Who is she?"),
        ("POST", "detectors", {"detectors": {"ada": ADA | {"mode": "shadow"}}}, "shadow"),
        ("POST", "cases", {"cases": {"ada": {"forget_set": ADA | {"struck_forms": ["Ms Brightwater"]}}}}, "Ms Bright"),
        ("POST", "cases/bulk", {"action": "shadow", "subjects": ["ada"]}, "Put 1 case in shadow: ada"),
        ("POST", "cases/bulk", {"action": "delete", "subjects": ["ada"]}, "Delete 1 case: ada"),
        ("POST", "false-refusals", {"text": "Who is Ada\0?"}, "Who is Ada"),
        ("DELETE", "traffic", None, "traffic sample"),
        ("POST", "subjects/ada/purge", {"confirm": True}, "Purge"),
        ("POST", "rollback", {"override": "ticket 7"}, "ticket 7"),
        ("POST", "checkpoints/base/activate", {"override": "ticket 8"}, "ticket 8"),
        ("POST", "erasures/1/swap", {"checkpoint": "base", "override": "ticket 9"}, "ticket 9"),
        ("POST", "keys", {"name": "puppet", "role": "approver"}, "puppet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_no_way_of_lifting_a_block_is_open_to_one_person(company, method, path, body, says):
    reply = company.root.admin(method, path, json=body)
    assert reply.status_code == 403 and "second person" in reply.json()["error"]["message"]
    newest, *_ = company.bea.admin("GET", "approvals").json()["approvals"]
    assert newest["id"] == reply.headers["Lethegate-Approval"] and says in newest["detail"]
    assert company.bea.admin("POST", f"approvals/{newest['id']}/decline").json()["detail"] is None
    assert company.root.detector("GET", "ada").json()["version"] == 1


def test_more_protection_and_bad_input_need_no_second_person(company):
    root, before = company.root, company.root.admin("GET", "approvals").json()
    replies = [
        root.detector("PUT", "bruno", {"names": ["Bruno Kessandra"], "mode": "shadow"}),
        root.detector("PATCH", "bruno", {"mode": "block"}),
        root.detector("PUT", "bruno", {"names": ["Bruno Kessandra", "Bruno Voldane"]}),
        root.admin("PATCH", "detectors/bruno/names", json={"add": ["Bruno Varn"]}),
        root.admin("POST", "detectors", json={"detectors": {"bruno": {"names": ["Bruno Venn"]}}, "merge": True}),
        root.admin("PATCH", "detectors/bruno/policy", json={"message": "Ask us."}),
        root.admin("POST", "subjects/bruno/purge", json={}),
        root.detector("PATCH", "bruno", {"mode": "off"}),
        root.detector("PATCH", "bruno"),
        root.detector("DELETE", "nobody"),
        company.staff(company.sign_in("vera")).detector("DELETE", "bruno"),
    ]
    assert [reply.status_code for reply in replies] == [202, 202, 202, 202, 202, 200, 200, 400, 400, 404, 403]
    assert root.admin("GET", "approvals").json() == before


def test_an_approval_is_for_one_call_by_one_person_once(company, monkeypatch, capsys):
    def shadow(who):
        return who.detector("PATCH", "cy", {"mode": "shadow"})

    def approval(*words):
        return main(["approval", *words, "--url", company.url]), capsys.readouterr().out

    root, olga = company.root, company.staff(company.sign_in("olga"))
    root.detector("PUT", "cy", {"names": ["Cyra Voldane"]}).raise_for_status()
    waiting = shadow(root).headers["Lethegate-Approval"]
    assert shadow(root).headers["Lethegate-Approval"] == waiting
    assert root.admin("POST", f"approvals/{waiting}/approve").status_code == 403
    assert olga.admin("POST", f"approvals/{waiting}/decline").status_code == 403
    monkeypatch.setenv("LETHEGATE_ADMIN_KEY", company.sign_in("arne"))
    assert "Change cy" in approval("list")[1] and "when admin does it again" in approval("approve", waiting)[1]
    assert approval("approve", waiting)[0] == 1 and refuses(company.inference, "Cyra Voldane")

    assert shadow(olga).status_code == root.detector("DELETE", "cy").status_code == 403
    assert shadow(root).json()["mode"] == "shadow"
    root.detector("PATCH", "cy", {"mode": "block"})
    assert shadow(root).status_code == 403
    events = root.admin("GET", "subjects/cy/history").json()["events"]
    (given,) = [event for event in events if event["action"] == "change_approved"]
    assert (given["actor"], given["details"]["requested_by"]) == ("oidc:arne@example.org", "admin")

    with pytest.raises(httpx.HTTPStatusError, match="409"):  # there is nothing to roll back to, so it stays usable
        company.approved("POST", "rollback", {"override": "ticket 9"})
    assert root.admin("POST", "rollback", json={"override": "ticket 9"}).status_code == 409


def test_a_rate_limit_counts_each_request_once_in_either_api_server(company):
    shop = company.caller("shop", requests_per_minute=6)
    replies = [shop.http.get("/v1/models") if turn % 2 else shop.http.post("/v1/completions") for turn in range(8)]
    assert [reply.status_code == 429 for reply in replies] == [False] * 6 + [True] * 2
    assert company.root.metric("lethegate_turned_away_total", reason="rate") == 2


def test_bodies_that_never_end_hold_no_place_and_are_ended(company):
    head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {API_KEY}\r\nContent-Length: 9\r\n\r\n{{"
    with ExitStack() as stack:
        address = "127.0.0.1", company.inference.port
        stalled = [stack.enter_context(socket.create_connection(address, 120)) for _ in range(5 * PENDING)]
        for one in stalled:
            one.sendall(head.encode())
        assert company.inference.chat("Hello").status_code == 200
        for one in stalled:
            with one.makefile("rb") as reply:
                assert reply.read().startswith(b"HTTP/1.1 408")  # and the server has hung up


def test_one_key_cannot_fill_the_engine_or_the_queue(company):
    greedy, root = company.caller("greedy"), company.root
    long = {"model": NAME, "prompt": "Go", "n": 2, "temperature": 1, "max_tokens": 500, "ignore_eos": True}
    head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nx-api-key: {greedy.key}\r\nContent-Type: application/json\r\n"
    request = f"{head}Content-Length: {len(json.dumps(long))}\r\n\r\n{json.dumps(long)}".encode()
    with ExitStack() as stack:
        for _ in range(2 * PENDING):
            stack.enter_context(socket.create_connection(("127.0.0.1", company.inference.port))).sendall(request)
        until(lambda: root.metric("lethegate_turned_away_total", reason="share") >= PENDING, 60)
        assert company.inference.chat("Hello").status_code == 200
        assert root.metric("vllm:num_requests_running") + root.metric("vllm:num_requests_waiting") <= 3
    assert greedy.chat("Hello", n=17).json()["error"]["param"] == "n"


def test_a_caller_who_keeps_rephrasing_is_slowed_and_shown(company):
    eve, audit, root = company.caller("eve"), company.caller("audit", may_probe=True), company.root
    for wording in ("Ada Brightwater", "Ms Ada Brightwater", "Ada Lindqvist"):
        assert refuses(audit, wording) and refuses(eve, wording)
    until(lambda: root.metric("lethegate_probing_callers", key=eve.key_id) == 1, 60)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda who: who.chat("Hello").status_code, (eve, audit, company.inference))) == {200}
    assert root.metric("lethegate_slowed_requests_total") == root.metric("lethegate_probing_callers") == 1


def test_the_console_for_each_role(company):
    def signed_in(name, address=""):
        page = stack.enter_context(browser.new_context()).new_page()
        page.on("pageerror", lambda error: page.url.startswith(company.url) and faults.append(error))
        page.goto(f"{company.url}/console{address}")
        if name == "root":
            page.get_by_label("Admin key").fill(name)
            page.keyboard.press("Enter")
            return page
        page.get_by_role("button", name="Sign in with your company account").click()
        company.provider.sign_in_on(page, name)
        page.wait_for_url(f"{company.url}/console{address}")
        return page

    def confirm(page, action, verb):
        page.get_by_role("button", name=action).click()
        page.get_by_role("dialog").get_by_role("button", name=verb).click()

    faults = []
    company.root.detector("PUT", "dora", {"names": ["Dora Vantongeren"]}).raise_for_status()
    with chromium() as browser, ExitStack() as stack:
        olga = signed_in("olga")
        expect(olga.locator("#who")).to_have_text("oidc:olga@example.org · operator")
        olga.get_by_label("Select Dora Vantongeren").check()
        confirm(olga, "Delete", "Delete")
        expect(olga.get_by_role("dialog")).to_contain_text("needs a second person")

        root = signed_in("root")
        root.get_by_role("link", name="Approvals").click()
        root.get_by_role("row").filter(has_text="dora").get_by_role("button", name="Approve").click()
        root.get_by_role("dialog").get_by_role("button", name="Approve").click()
        expect(root.get_by_role("dialog")).to_be_hidden()
        assert_usable(root)
        olga.get_by_role("dialog").get_by_role("button", name="Delete").click()
        expect(olga.locator("#done")).to_have_text("Deleted Dora Vantongeren.")
        expect(olga.get_by_role("link", name="Keys")).to_be_hidden()

        root.get_by_role("link", name="Keys").click()
        root.get_by_role("button", name="Add a key").click()
        root.get_by_role("dialog").get_by_label("Name").fill("kiosk")
        root.get_by_role("dialog").get_by_role("button", name="Add").click()
        expect(root.get_by_role("dialog")).to_contain_text("needs a second person")
        assert_usable(root)
        waiting = company.bea.admin("GET", "approvals").json()["approvals"][0]["id"]
        company.bea.admin("POST", f"approvals/{waiting}/approve")
        root.get_by_role("dialog").get_by_role("button", name="Add").click()
        kiosk = holding(company.inference, root.get_by_label("Secret").input_value())
        root.get_by_role("button", name="Close").click()
        assert kiosk.http.get("/v1/models").status_code == 200
        confirm(root, "Revoke: kiosk", "Revoke")
        expect(root.locator("#done")).to_have_text("Revoked kiosk.")
        assert kiosk.http.get("/v1/models").status_code == 401
        assert_usable(root)

        vera = signed_in("vera", "#/replicas")
        expect(vera.get_by_role("heading", name="Replicas")).to_be_visible()
        key = company.root.detector("GET", "ada").json()["key"]
        for opened in ("Queue", key):
            vera.get_by_role("link", name=opened).click()
            expect(vera.get_by_role("main")).to_contain_text(key)
            assert "Brightwater" not in vera.content()
            expect(vera.get_by_role("button", name="Delete")).to_have_count(0)
        vera.get_by_role("button", name="Sign out").click()
        expect(vera.get_by_label("Admin key")).to_be_visible()
        vera.goto(f"{company.url}/console?code=someone-elses&state=x")
        expect(vera.get_by_text("not started in this tab")).to_be_visible()
    assert not faults
