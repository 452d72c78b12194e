"""The Dockerfile, the Compose file and the Helm chart, as their own tools read them and as the command line does."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from lethegate.cli.main import build_parser
from lethegate.formats.state_dir import SIGNING_KEY_VARIABLE, WORKER_KEY_FILE_VARIABLE, WORKER_KEY_VARIABLE
from lethegate.server import arguments
from lethegate.server.access.flags import CLIENT_SECRET_VARIABLE
from tests.support.servers import ROOT
from tests.test_deploy import locked

CHART = "deploy/helm/lethegate"
FLEET = {"replicas": 2, "postgresql": True, "gpus": 2, "serviceMonitor": {"enabled": True}, "drainSeconds": 90}
PASSWORDS = {"VLLM_API_KEY": "for clients", "GRAFANA_PASSWORD": "for Grafana"}
ISSUER, SPANS = "https://id.example.org", "http://collector:4318/v1/traces"
OPTIONAL_SECRETS = {SIGNING_KEY_VARIABLE, CLIENT_SECRET_VARIABLE, "OTEL_EXPORTER_OTLP_HEADERS"}
WORKLOADS = ("server", "job", "worker")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def instruction(name):
    return re.search(rf"^{name} (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]


def served_by_the_image(command, folder):
    """Runs the real entry point with a `lethegate` that prints its arguments, and parses those."""
    (folder / "lethegate").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    (folder / "lethegate").chmod(0o755)
    entry = json.loads(instruction("ENTRYPOINT"))
    words = subprocess.check_output(entry + command, env={"PATH": f"{folder}:/bin"}, text=True).splitlines()
    return served(words)


def served(words):
    assert words[0] == "serve"
    return arguments.parse(words[1:])


def test_the_image_has_the_pinned_vllm_and_passes_flags_on_as_they_are(tmp_path):
    assert instruction("FROM") == f"vllm/vllm-openai:v{locked('gpu')['vllm']}"
    assert int(instruction("USER")) != 0
    assert served_by_the_image(json.loads(instruction("CMD")), tmp_path).host == "0.0.0.0"
    args = served_by_the_image(["my model", "--refusal", "$HOME; *", "--host", "::1"], tmp_path)
    assert (args.model, args.refusal, args.host) == ("my model", "$HOME; *", "::1")


def test_the_image_has_the_libraries_for_object_stores():
    (extra,) = re.findall(r"pip install .*/lethegate\[(\w+)\]", instruction("RUN"))
    assert {Requirement(text).name for text in PROJECT["optional-dependencies"][extra]} == {"s3fs", "gcsfs"}


def composed(tool, **variables):
    result = tool("docker-compose", "--env-file", "/dev/null", "config", "--format", "json", **PASSWORDS, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def services(tool):
    return composed(tool)["services"]


@pytest.mark.parametrize("admin_port", [None, 8001])
def test_compose_publishes_and_scrapes_the_port_of_the_admin_api(tool, tmp_path, admin_port):
    project = composed(tool, **{"ADMIN_PORT": str(admin_port)} if admin_port else {})
    gateway, port = project["services"]["lethegate"], admin_port or 8000
    assert served_by_the_image(gateway["command"], tmp_path).admin_port == admin_port
    assert [published["target"] for published in gateway["ports"]] == sorted({8000, port})
    assert gateway["environment"]["LETHEGATE_URL"] == f"http://127.0.0.1:{port}"
    assert project["services"]["worker"]["environment"]["LETHEGATE_URL"] == f"http://lethegate:{port}"
    assert yaml.safe_load(project["configs"]["targets"]["content"]) == [{"targets": [f"lethegate:{port}"]}]


def test_compose_passes_on_flags_and_secrets(tool, tmp_path):
    flags = f"--oidc-issuer {ISSUER} --oidc-client-id lg --oidc-role 'Data Privacy=operator' --decision-spans {SPANS}"
    given = dict.fromkeys(OPTIONAL_SECRETS, "first line\nsecond line")
    gateway = composed(tool, MODEL="/my models/a", SERVE_FLAGS=flags, **given)["services"]["lethegate"]
    args = served_by_the_image(gateway["command"], tmp_path)
    assert (args.model, args.oidc_role, args.decision_spans) == ("/my models/a", [("Data Privacy", "operator")], SPANS)
    assert given.items() <= gateway["environment"].items()


def test_compose_starts_a_server_that_has_time_to_drain(services, tmp_path):
    gateway = services["lethegate"]
    args = served_by_the_image(gateway["command"], tmp_path)
    assert gateway["stop_grace_period"] == "1m0s" and args.drain_deadline < 60
    assert {*map(str, args.checkpoint_store), "/var/lib/lethegate"} <= {v["target"] for v in gateway["volumes"]}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_compose_starts_a_worker_with_its_own_key_and_a_lasting_folder(tool):
    services = composed(tool, WORKER_FLAGS="--max-subjects 3", LETHEGATE_ADMIN_KEY="for admins")["services"]
    worker, server = services["worker"], services["lethegate"]
    args = build_parser(["worker"]).parse_args(worker["entrypoint"][1:] + worker["command"])
    own, servers = ({v["target"]: v["source"] for v in one["volumes"]} for one in (worker, server))
    assert args.max_subjects == 3 and own[str(args.work)] not in servers.values()
    assert own["/checkpoints"] == servers["/checkpoints"] and worker["image"] == server["image"]
    (folder,) = {str(Path(one["environment"][WORKER_KEY_FILE_VARIABLE]).parent) for one in (worker, server)}
    assert own[folder] == servers[folder] and folder in (ROOT / "Dockerfile").read_text().split()
    assert "for admins" not in worker["environment"].values()


def test_compose_mounts_files_that_exist_and_name_its_services(services):
    mounts = {v["target"]: Path(v["source"]) for s in services.values() for v in s["volumes"] if v["type"] == "bind"}
    assert all(path.exists() for path in mounts.values()), mounts
    prometheus = yaml.safe_load(mounts["/etc/prometheus/prometheus.yml"].read_text())
    (targets,) = prometheus["scrape_configs"][0]["file_sd_configs"][0]["files"]
    assert [config["target"] for config in services["prometheus"]["configs"]] == [f"/etc/prometheus/{targets}"]
    assert {str(Path("/etc/prometheus", name)) for name in prometheus["rule_files"]} <= mounts.keys()
    provisioning = mounts["/etc/grafana/provisioning"]
    (source,) = yaml.safe_load(next(provisioning.glob("datasources/*")).read_text())["datasources"]
    (provider,) = yaml.safe_load(next(provisioning.glob("dashboards/*")).read_text())["providers"]
    assert source["url"] == "http://prometheus:9090"
    assert f"{provider['options']['path']}/lethegate.json" in mounts


@pytest.mark.parametrize("missing", PASSWORDS)
def test_compose_has_no_default_password(tool, missing):
    given = {name: value for name, value in PASSWORDS.items() if name != missing}
    result = tool("docker-compose", "--env-file", "/dev/null", "config", **given)
    assert result.returncode and missing in result.stderr


@pytest.fixture
def helm(tool, tmp_path):
    def run(*words, **values):
        (tmp_path / "values.json").write_text(json.dumps({"image": "lethegate:test"} | values))
        return tool("helm", *words, "--values", tmp_path / "values.json")

    return run


def objects(result):
    assert result.returncode == 0, result.stderr
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(result.stdout) if item}


def container(workload):
    (only,) = workload["spec"]["template"]["spec"]["containers"]
    assert only["command"] == ["lethegate"]
    return only


def secrets(workload):
    return {entry["name"] for entry in container(workload)["env"] if "valueFrom" in entry}


@pytest.mark.parametrize("values", [{}, FLEET | {"job": {"args": ["--version"]}}])
def test_the_chart_passes_lint(helm, values):
    result = helm("lint", "--strict", CHART, **values)
    assert result.returncode == 0, result.stdout
    assert yaml.safe_load((ROOT / CHART / "Chart.yaml").read_text())["appVersion"] == PROJECT["version"]


def test_a_fleet_is_served_probed_and_scraped(helm):
    made = objects(helm("template", "lg", CHART, **FLEET, args=["--max-model-len", 1000000]))
    servers = made["StatefulSet", "lg"]
    pod, server = servers["spec"]["template"], container(servers)
    args = served(server["args"])
    assert (args.port, args.max_model_len) == (server["ports"][0]["containerPort"], 1000000)
    assert args.tensor_parallel_size == server["resources"]["limits"]["nvidia.com/gpu"] == 2
    assert args.drain_deadline == 90 < pod["spec"]["terminationGracePeriodSeconds"] - 5
    assert pod["spec"]["securityContext"]["runAsUser"] == int(instruction("USER"))
    paths = [server[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
    assert paths == ["/live", "/live", "/health"]
    assert {"VLLM_API_KEY", "LETHEGATE_ADMIN_KEY", "LETHEGATE_DATABASE"} <= secrets(servers)
    assert [m["mountPath"] for m in server["volumeMounts"] if m.get("readOnly")] == list(
        map(str, args.checkpoint_store)
    )

    scraped = made["Service", "lg-replicas"]
    assert made["ServiceMonitor", "lg"]["spec"]["selector"]["matchLabels"] == scraped["metadata"]["labels"]
    assert scraped["spec"]["publishNotReadyAddresses"]
    assert scraped["spec"]["selector"] == made["Service", "lg"]["spec"]["selector"] == pod["metadata"]["labels"]


def test_the_chart_starts_a_worker_with_its_own_key_and_a_lasting_folder(helm):
    made = objects(helm("template", "lg", CHART, worker={"ownKey": True, "gpus": 1, "args": ["--max-subjects", 3]}))
    workers = made["StatefulSet", "lg-worker"]
    worker = container(workers)
    args = build_parser(["worker"]).parse_args(worker["args"])
    assert (args.max_subjects, worker["resources"]["limits"]["nvidia.com/gpu"]) == (3, 1)
    assert {"name": "LETHEGATE_URL", "value": "http://lg:8000"} in worker["env"]
    assert secrets(workers) & secrets(made["StatefulSet", "lg"]) == {WORKER_KEY_VARIABLE, "HF_TOKEN"}
    assert workers["spec"]["template"]["metadata"]["labels"] != made["Service", "lg"]["spec"]["selector"]
    writable = {mount["name"]: mount["mountPath"] for mount in worker["volumeMounts"] if not mount.get("readOnly")}
    (lasting,) = workers["spec"]["volumeClaimTemplates"]
    assert args.work.is_relative_to(writable[lasting["metadata"]["name"]]) and writable["checkpoints"] == "/checkpoints"
    assert ("StatefulSet", "lg-worker") not in objects(helm("template", "lg", CHART, worker={"replicas": 0}))


def test_an_upgrade_needs_no_new_secret_and_no_new_value(helm):
    made = objects(helm("template", "lg", CHART))
    entries = [entry for name in ("lg", "lg-worker") for entry in container(made["StatefulSet", name])["env"]]
    wanted = [entry["valueFrom"]["secretKeyRef"] for entry in entries if "valueFrom" in entry]
    assert {one["key"] for one in wanted if not one["optional"]} == {"VLLM_API_KEY", "LETHEGATE_ADMIN_KEY"}
    assert "LETHEGATE_ADMIN_KEY" in secrets(made["StatefulSet", "lg-worker"])
    assert ("StatefulSet", "lg") in objects(helm("template", "lg", CHART, worker=None))


def test_one_replica_needs_no_database_and_no_operator(helm):
    made = objects(helm("template", "lg", CHART, gpus=0, checkpoints={"existingClaim": "mine"}))
    assert {kind for kind, _ in made} == {"StatefulSet", "Service", "ServiceAccount"}
    assert "LETHEGATE_DATABASE" not in secrets(made["StatefulSet", "lg"])
    assert "limits" not in container(made["StatefulSet", "lg"])["resources"]


def test_the_admin_port_has_its_own_service_which_jobs_and_prometheus_use(helm):
    made = objects(helm("template", "lg", CHART, **FLEET, adminPort=8001, job={"args": ["erase"]}))
    server = container(made["StatefulSet", "lg"])
    assert served(server["args"]).admin_port == 8001
    numbers = {port["name"]: port["containerPort"] for port in server["ports"]}
    services = {name: item["spec"]["ports"] for (kind, name), item in made.items() if kind == "Service"}
    reached = {name: {port["port"]: numbers[port["targetPort"]] for port in ports} for name, ports in services.items()}
    assert reached == {"lg": {8000: 8000}, "lg-admin": {8001: 8001}, "lg-replicas": {8000: 8000, 8001: 8001}}
    (scraped,) = made["ServiceMonitor", "lg"]["spec"]["endpoints"]
    assert [port["port"] for port in services["lg-replicas"] if port["name"] == scraped["port"]] == [8001]
    (job,) = (item for (kind, _), item in made.items() if kind == "Job")
    assert {"name": "LETHEGATE_URL", "value": "http://lg-admin:8001"} in container(job)["env"]


@pytest.mark.parametrize("require_key", [False, True])
def test_the_chart_passes_on_sign_in_spans_and_secrets(helm, require_key):
    oidc = {"issuer": ISSUER, "clientId": "lg", "roles": ["cn=Privacy, EU=operator", "support=viewer"]}
    made = objects(helm("template", "lg", CHART, oidc=oidc, decisionSpans=SPANS, requireKey=require_key))
    server = container(made["StatefulSet", "lg"])
    args = served(server["args"])
    assert (args.oidc_issuer, args.oidc_client_id, args.decision_spans) == (ISSUER, "lg", SPANS)
    assert args.oidc_role == [("cn=Privacy, EU", "operator"), ("support", "viewer")]
    is_optional = {entry["name"]: entry["valueFrom"]["secretKeyRef"]["optional"] for entry in server["env"]}
    assert all(is_optional[name] for name in OPTIONAL_SECRETS)
    assert is_optional["VLLM_API_KEY"] == args.require_key == require_key  # so inference is never left open


def test_pods_run_as_a_service_account_that_a_cloud_can_know(helm):
    def accounts(job=None, **account):
        own = {"job": {"args": ["erase"]} | (job or {}), "worker": job or {}}
        made = objects(helm("template", "lg", CHART, serviceAccount=account, **own))
        templates = [item["spec"]["template"] for item in made.values() if "template" in item.get("spec", {})]
        pods = {one["metadata"]["labels"]["app.kubernetes.io/component"]: one["spec"] for one in templates}
        created = {name: a["metadata"]["annotations"] for (kind, name), a in made.items() if kind == "ServiceAccount"}
        return created, [pods[kind]["serviceAccountName"] for kind in WORKLOADS]

    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/reader"}
    assert accounts(annotations=role) == ({"lg": role}, ["lg"] * 3)
    assert accounts({"serviceAccountName": "writer"}, create=False, name="reader") == (
        {},
        ["reader", "writer", "writer"],
    )
    assert accounts(create=False) == ({}, ["default"] * 3)


@pytest.mark.parametrize(
    "values,named",
    [
        ({"replicas": 2}, "postgresql"),
        ({"image": ""}, "image"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"adminPort": 8000}, "adminPort"),
        ({"oidc": {"issuer": ISSUER}}, "oidc.clientId"),
        ({"decisionSpans": "collector:4318"}, "decisionSpans"),
    ],
)
def test_bad_values_are_refused_by_name(helm, values, named):
    result = helm("template", "lg", CHART, **values)
    assert result.returncode and named in result.stderr


def test_the_documented_jobs_are_commands_that_reach_the_servers(helm):
    jobs = [
        json.loads(found)
        for found in re.findall(r"job\.args=(\[.*?\])'", (ROOT / "docs/how-to/deploy.md").read_text(), re.S)
    ]
    assert [words[0] for words in jobs] == ["erase", "edit"]
    for words in jobs:
        made = objects(helm("template", "lg", CHART, job={"args": words, "inputSecret": "files"}))
        (job,) = (item for (kind, _), item in made.items() if kind == "Job")
        assert build_parser().parse_args(container(job)["args"]).run
        assert {"name": "LETHEGATE_URL", "value": "http://lg:8000"} in container(job)["env"]
        assert secrets(job) == {"LETHEGATE_ADMIN_KEY", "HF_TOKEN"}
        assert job["spec"]["template"]["metadata"]["labels"] != made["Service", "lg"]["spec"]["selector"]
        mounts = {mount["mountPath"]: mount.get("readOnly", False) for mount in container(job)["volumeMounts"]}
        assert (mounts["/checkpoints"], mounts["/input"]) == (False, True)


def test_an_argument_stays_text(helm):
    text = 'a: "b"\n- {{ .Values }} $(LETHEGATE_ADMIN_KEY)'
    made = objects(helm("template", "lg", CHART, "--show-only", "templates/job.yaml", job={"args": ["erase", text]}))
    assert container(*made.values())["args"] == ["erase", text.replace("$", "$$")]  # Kubernetes reads $$ as $
