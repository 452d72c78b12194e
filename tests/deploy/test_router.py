"""Two models behind vllm-router, set up as the deployment page says."""

import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import openai
import pytest

from tests.support.deployments import TINY_FLAGS
from tests.support.models import save_random_model
from tests.support.servers import API_KEY, Gateway, free_port, until

pytestmark = pytest.mark.extended


@pytest.fixture
def gateways(tmp_path):
    with ExitStack() as stack:

        def start(name, layers):
            model = save_random_model(tmp_path / f"model-{name}", layers=layers)
            flags = [*TINY_FLAGS, "--refusal", f"Not from {name}."]
            gateway = Gateway(model, tmp_path / name, flags, name=name, LETHEGATE_ADMIN_KEY="shared-key")
            return stack.enter_context(closing(gateway))

        started = {"a": start("a", 3), "b": start("b", 4)}
        yield {name: gateway.wait() for name, gateway in started.items()}


@pytest.fixture
def router(gateways):
    port = free_port()
    flags = ["--enable-igw", "--host", "127.0.0.1", "--port", port]
    flags += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    with subprocess.Popen([Path(sys.executable).with_name("vllm-router"), *map(str, flags)]) as process:

        def add(name):
            assert process.poll() is None
            with suppress(httpx.ConnectError):
                worker = {"url": gateways[name].url, "model_id": name}
                return httpx.post(f"http://127.0.0.1:{port}/workers", json=worker, timeout=60).raise_for_status()

        try:
            for name in gateways:
                until(lambda name=name: add(name), 60)
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=API_KEY, max_retries=0)
        finally:
            process.kill()


def test_one_command_blocks_a_subject_on_every_model_behind_the_router(gateways, router):
    def reply(model, question):
        messages = [{"role": "user", "content": question}]
        chunks = router.chat.completions.create(
            model=model, messages=messages, max_tokens=4, temperature=0, stream=True
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)

    assert not any(reply(name, "Who is Oskar Venn?").startswith("Not from") for name in gateways)
    urls = [flag for gateway in gateways.values() for flag in ("--url", gateway.url)]
    added = gateways["a"].command("detector", "add", "case-1", "--name", "Oskar Venn", *urls)
    assert added.returncode == 0, added.stderr
    for name, gateway in gateways.items():
        assert reply(name, "Who is Oskar Venn?") == f"Not from {name}."
        assert reply(name, "Hello") == gateway.choice("Hello", model=name)["message"]["content"]
