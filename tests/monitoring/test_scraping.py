"""A real Prometheus, with the shipped configuration, scraping a real gateway."""

import json
import math
import re
import shutil
import subprocess
from contextlib import suppress
from string import Template

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import program
from tests.support.servers import ROOT, free_port, until
from tests.support.subject import DETECTOR_ID, HARMLESS, QUESTION

DEPLOY = ROOT / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana-dashboard.json").read_text())
QUERIES = [(panel["title"], target["expr"]) for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
VARIABLES = {"job": "lethegate", "instance": ".*", "__rate_interval": "5m", "__range": "6h"}


class Prometheus:
    def __init__(self, folder, target):
        config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (folder / "targets.yml").write_text(yaml.safe_dump([{"targets": [target]}]))
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        shutil.copy(DEPLOY / "alerts.yml", folder)
        address = f"127.0.0.1:{free_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        self.process = subprocess.Popen([program("prometheus"), *flags, "--log.level=warn"], cwd=folder)
        self.http = httpx.Client(base_url=f"http://{address}/api/v1/", timeout=60)

    def get(self, path, **parameters):
        response = self.http.get(path, params=parameters)
        assert response.is_success, response.text
        return response.json()["data"]

    def values(self, query):
        results = self.get("query", query=Template(query).substitute(VARIABLES))["result"]
        return [float(result["value"][1]) for result in results]

    def has(self, query):
        assert self.process.poll() is None
        with suppress(httpx.TransportError):
            return self.http.get("query", params={"query": "1"}).is_success and self.values(query)


@pytest.fixture(scope="module")
def prometheus(gateway, tmp_path_factory):
    """It has seen one answered stream and one refusal."""
    server = Prometheus(tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{gateway.port}")
    try:
        until(lambda: server.has("lethegate_ready"), 60)
        gateway.chat(HARMLESS, stream=True).raise_for_status()
        assert gateway.refuses(QUESTION)
        for name in ("lethegate_score_margin_count", "lethegate_refusals_total"):
            until(lambda name=name: server.has(f"increase({name}[5m]) > 0"), 60)
        yield server
    finally:
        server.process.kill()
        server.process.wait()


def test_every_panel_has_data(prometheus):
    for title, query in QUERIES:
        values = prometheus.values(query)
        assert values and all(map(math.isfinite, values)), (title, values)


def test_the_panels_show_what_happened(prometheus):
    queries = dict(QUERIES)
    assert prometheus.values(queries["Share refused"]) == [pytest.approx(0.5, abs=0.2)]  # increase() extrapolates
    assert prometheus.values(queries["Gate ready"]) == [1]
    assert sum(rate > 0 for rate in prometheus.values(queries["Triggers by detector"])) == 1
    assert prometheus.values(queries["Score margin"])[0] > 0
    assert not any(prometheus.values(queries["Gate errors"]))


def test_the_dashboard_can_list_jobs_and_replicas(prometheus, gateway):
    found = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            query = Template(variable["query"]).substitute(VARIABLES)
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
            found[variable["name"]] = prometheus.get(f"label/{label}/values", **{"match[]": series})
    assert found == {"job": ["lethegate"], "instance": [f"127.0.0.1:{gateway.port}"]}


def test_the_alerts_read_series_that_exist_and_are_quiet(prometheus):
    """`promtool test rules` makes its own series, so it cannot notice a metric or a label that was renamed."""
    (group,) = prometheus.get("rules")["groups"]
    for rule in group["rules"]:
        assert rule["health"] == "ok" and rule["state"] != "firing", rule
        for selector in re.findall(r"lethegate_\w+(?:\{.*?\})?", rule["query"]):
            assert prometheus.values(selector), selector


def test_every_metric_has_a_panel_and_is_in_the_manual(gateway):
    text = gateway.http.get("/metrics").text
    families = [family for family in text_string_to_metric_families(text) if not family.name.endswith("_created")]
    served = {family.name + "_total" * (family.type == "counter") for family in families}
    served = {name for name in served if name.startswith("lethegate_")}
    drawn = {name.removesuffix("_bucket") for _, query in QUERIES for name in re.findall(r"lethegate_\w+", query)}
    assert served == drawn
    assert served == set(re.findall(r"`(lethegate_\w+)`", (ROOT / "docs/reference/metrics.md").read_text()))
    assert DETECTOR_ID not in text
