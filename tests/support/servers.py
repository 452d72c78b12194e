"""Starts real servers on loopback ports of their own, and talks to them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
API_KEY = "inference-key"
NAME = "served"
SHARED_SERVERS = {"deployment", "gateway_process", "stock_process"}  # their fixtures
LETHEGATE = [sys.executable, "-c", "from lethegate.cli.main import main; raise SystemExit(main())"]
STOCK = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"]


def group_of(item):
    """The tests of a group run in one process: those of a shared server, or else those of a folder."""
    if {"gateway_process", "stock_process"} & set(item.fixturenames):
        return "gateway"
    return "tiny" if "deployment" in item.fixturenames else item.path.parent.name


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET" and not k.startswith("LETHEGATE_")}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return inherited | {"PYTHONPATH": path, "VLLM_NO_USAGE_STATS": "1"} | extra


def until(condition, seconds=300):
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "timed out"
        time.sleep(min(0.05 + waited / 10, 0.5))  # asking takes time from the server that is being waited for
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, command, log, name=NAME, forks=None, **variables):
        self.port = free_port()
        self.url, self.log = f"http://127.0.0.1:{self.port}", log
        flags = ["--port", self.port, "--served-model-name", name, "--api-key", API_KEY]
        command = list(map(str, command + flags))
        with log.open("w") as output:
            if forks:
                self.process = forks.start(log, "lethegate.cli.main:main", command[len(LETHEGATE) :], **variables)
            else:
                self.process = subprocess.Popen(
                    command, env=environment(**variables), stdout=output, stderr=output, start_new_session=True
                )
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=300)
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=API_KEY, max_retries=0)

    def health(self):
        assert self.process.poll() is None, self.log.read_text()[-6000:]
        with suppress(httpx.TransportError):
            return self.http.get("/health", timeout=2).status_code

    def wait(self):
        until(lambda: self.health() == 200, 600)
        return self

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def post(self, path, **body):
        return self.http.post(path, json={"model": NAME, "temperature": 0} | body)

    def chat(self, content, **options):
        messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
        return self.post("/v1/chat/completions", **{"messages": messages, "max_tokens": 4} | options)

    def choice(self, content, **options):
        return self.chat(content, **options).raise_for_status().json()["choices"][0]

    def refuses(self, content, **options):
        return self.choice(content, **options)["finish_reason"] == "content_filter"

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class Gateway(Server):
    def __init__(self, model, state, flags, **variables):
        self.state, self._key = state, variables.get("LETHEGATE_ADMIN_KEY")
        log = state.with_name(f"{state.name}-{time.monotonic_ns()}.log")
        patient = "--probing-refusals", 0  # tests rephrase all the time
        super().__init__([*LETHEGATE, "serve", model, "--state-dir", state, *patient, *flags], log, **variables)

    @property
    def key(self):
        return self._key or (self.state / "admin.key").read_text().strip()

    def admin(self, method, path, key=None, **options):
        key = key or self.key
        return self.http.request(method, f"/admin/v1/{path}", headers={"Authorization": f"Bearer {key}"}, **options)

    def detector(self, method, detector_id, body=None):
        return self.admin(method, f"detectors/{quote(detector_id, safe='')}", json=body)

    def settled(self, detector_id):
        until(lambda: self.detector("GET", detector_id).json()["status"] != "fitting", 600)
        return self.detector("GET", detector_id).json()

    def register(self, detector_id, **forget_set):
        assert self.detector("PUT", detector_id, forget_set).status_code == 202
        detector = self.settled(detector_id)
        assert detector["status"] == "active", detector
        return detector

    def decisions(self, **wanted):
        return self.admin("GET", "decisions", params=wanted).raise_for_status().json()["decisions"]

    def command(self, *arguments):
        variables = environment(LETHEGATE_URL=self.url, LETHEGATE_STATE_DIR=str(self.state), OPENAI_API_KEY=API_KEY)
        variables |= {"LETHEGATE_ADMIN_KEY": self._key} if self._key else {}
        return subprocess.run([*LETHEGATE, *map(str, arguments)], env=variables, capture_output=True, text=True)

    def score(self, **body):
        return self.admin("POST", "score", json=body).raise_for_status().json()
