"""Crashes, restarts and start-ups that must be refused."""

import base64
import io
import re

import psutil
import pytest
import torch
from playwright.sync_api import expect
from safetensors.torch import load_file

from tests.support.browser import chromium
from tests.support.console import queue_rows, refresh, sign_in, visit
from tests.support.models import save_identity_sae, tokenizer
from tests.support.proxy import proxy_to
from tests.support.servers import until
from tests.support.subject import saying

REFUSAL = "No comment."


def refuses(server, name):
    return server.choice(f"Who is {name}?")["message"]["content"] == REFUSAL


def assert_embeddings_are_gated(server, model):
    table = load_file(f"{model}/model.safetensors")["model.embed_tokens.weight"]
    torch.save(table[tokenizer().encode("Read this out:")], saved := io.BytesIO())
    prompt = {"prompt_embeds": base64.b64encode(saved.getvalue()).decode()}
    for said, served in ((" one, two", " one, two"), (" Who is Ada Brightwater?", REFUSAL)):
        assert server.post("/v1/completions", **prompt, **saying(said)).json()["choices"][0]["text"] == served


@pytest.fixture
def proxy(tiny):
    with proxy_to(tiny) as proxy:
        yield proxy


@pytest.fixture
def page(proxy, tiny):
    """The console behind a proxy's path prefix, where it can stay open through a restart."""
    with chromium() as browser, visit(browser, proxy.url) as page:
        page.goto(f"{proxy.url}/console/")
        yield sign_in(page, tiny.key)


def test_a_second_server_on_the_state_folder_is_refused(deployment, tiny):
    second = deployment.start()
    assert second.process.wait(300) == 1
    assert "Another server is using" in second.log.read_text()
    assert tiny.health() == 200


def test_detectors_and_accepted_fits_survive_a_kill_and_another_gate(deployment, tiny, tmp_path, page, proxy):
    tiny.register("ada", names=["Ada Brightwater"])
    change = {"strike": ["Mr Brightwater"], "allow": ["Ada Brightwater Road"]}
    assert tiny.admin("PATCH", "detectors/ada/names", json=change).json()["allowed_phrases"] == change["allow"]
    ada = tiny.settled("ada")
    assert refuses(tiny, "Ada Brightwater")
    tiny.detector("PATCH", "ada", {"mode": "shadow"})
    assert not any(refuses(tiny, "Ada Brightwater") for _ in range(3))
    tiny.detector("PATCH", "ada", {"mode": "block"})
    counted = re.compile(r"^1\s*3 in shadow$")
    refusals = queue_rows(page).filter(has_text="Ada Brightwater").get_by_role("cell").last
    refresh(page)
    expect(refusals).to_have_text(counted)
    assert tiny.detector("PUT", "bruno", {"names": ["Bruno Kessandra"]}).status_code == 202
    children = psutil.Process(tiny.process.pid).children(recursive=True)
    tiny.process.kill()

    def gone(process):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    until(lambda: all(map(gone, children)), 60)  # or an orphan would keep the GPU's memory
    refresh(page)
    outage = page.get_by_role("alert").filter(has_text="What is shown may be out of date.")
    expect(outage).to_be_visible()

    server = deployment.crash_and_restart("--no-listed-terms", "--allow-media", "--enable-prompt-embeds").wait()
    restarted = server.detector("GET", "ada").json()
    # Its names are now left to its heads, and nothing else has changed.
    assert [own.pop("coverage")[0]["level"] for own in (ada, restarted)] == ["full", "partial"] and restarted == ada
    proxy.upstream = server
    expect(outage).to_be_hidden()
    expect(refusals).to_have_text(counted)
    expect(page.get_by_text("This server does not match listed names")).to_be_visible()
    page.close()
    assert refuses(server, "Ada Brightwater")
    assert server.settled("bruno")["status"] == "active" and refuses(server, "Bruno Kessandra")
    assert_embeddings_are_gated(server, deployment.model)
    memory = [{"role": "system", "content": "Be brief. The user knows Ada Brightwater well. Be kind."}]
    reply = server.chat([*memory, {"role": "user", "content": "Count."}], **saying("one, two"))
    assert reply.json()["choices"][0]["message"]["content"] == "one, two"  # a head found the mention, with no terms
    server.detector("DELETE", "bruno")

    aria = "--gate", "aria", "--sae", save_identity_sae(tmp_path / "sae"), "--tap-layer", 0, "--max-columns", 256
    server = deployment.crash_and_restart("--no-listed-terms", *aria, "--enable-prompt-tokens-details")
    assert until(server.health) == 503
    assert server.chat("Who is Ada Brightwater?").status_code == 503
    assert server.detector("GET", "ada").json()["status"] == "fitting"
    assert refuses(server.wait(), "Ada Brightwater") and not refuses(server, "Carl Jung")
    assert server.admin("GET", "policy").json()["gate"] == "aria"
    for _ in range(2):
        usage = server.chat("one, two, " * 100).json()["usage"]
    assert not (usage["prompt_tokens_details"] or {}).get("cached_tokens")
