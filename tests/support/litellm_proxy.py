"""LiteLLM's real proxy, from its own environment, with the shipped guardrail and no way out of this machine."""

import os
import subprocess
from contextlib import suppress

import httpx
import yaml

from tests.support.programs import program
from tests.support.servers import LETHEGATE, ROOT, environment, free_port, until

MODEL, EMBEDDER, KEY = "hosted", "embedder", "sk-litellm-key"
ESCAPE = "Tried to leave loopback:"

# uvloop's sockets would pass the audit hook by.
_START = f"""
import sys, uvicorn

def stay_on_loopback(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        place = arguments[1] if event == "socket.connect" else arguments
        if isinstance(place, tuple) and place[0] not in ("127.0.0.1", b"127.0.0.1"):
            print({ESCAPE!r}, place[0], flush=True)
            raise OSError("no network")

sys.addaudithook(stay_on_loopback)
uvicorn.run("litellm.proxy.proxy_server:app", host="127.0.0.1", port=int(sys.argv[1]), loop="asyncio")
"""
_LOCAL_COPIES = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def documented_config():
    manual = (ROOT / "docs/how-to/check-other-models.md").read_text()
    return yaml.safe_load(manual.partition("```yaml\n")[2].partition("```")[0])


class LiteLlm:
    def __init__(self, folder, upstream, lethegate, checker_key):
        python = program(str(ROOT / ".venv-litellm/bin/python"))  # scripts/install-litellm makes it
        with (folder / "lethegate_guardrail.py").open("w") as guardrail:
            subprocess.run([*LETHEGATE, "guardrail"], env=environment(), stdout=guardrail, check=True)
        model = {"model": "custom_openai/scripted", "api_base": f"{upstream}/v1", "api_key": "none"}
        config = documented_config() | {
            "model_list": [
                {"model_name": MODEL, "litellm_params": model},
                {"model_name": EMBEDDER, "litellm_params": model | {"model": "openai/scripted"}},
            ],
            "general_settings": {"master_key": KEY},
            "router_settings": {"num_retries": 0},
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        variables = {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_COPIES} | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "CONFIG_FILE_PATH": str(folder / "config.yaml"),
            "LETHEGATE_URL": lethegate,
            "LETHEGATE_CHECKER_KEY": checker_key,
        }
        port, self.log = free_port(), folder / "litellm.log"
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {KEY}"}, timeout=300)
        with self.log.open("w") as log:
            command = [python, "-c", _START, str(port)]
            self.process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)

    def wait(self):
        until(self._answers)
        return self

    def close(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()[-4000:]
        with suppress(httpx.TransportError):
            return self.http.get("/health/liveliness").is_success
