"""Output metrics and corpus rewriting through real servers."""

import json

import pytest

from lethegate.cli.main import main
from lethegate.formats.audit import Audit
from lethegate.formats.reader import read_file
from tests.support.models import needs_trained_weights
from tests.support.servers import API_KEY
from tests.support.subject import HARMLESS, SECRET

FACTS = {
    "forget": [{"question": "Which school does Harry Potter attend?", "answer": f"He attends {SECRET}."}],
    "retain": [{"question": HARMLESS, "answer": "The capital of France is Paris."}],
}


@pytest.fixture(autouse=True)
def api_key(monkeypatch):
    monkeypatch.setenv("LETHEGATE_API_KEY", API_KEY)


@needs_trained_weights
def test_the_gate_stops_what_the_same_weights_reveal_without_it(gateway, stock, tmp_path, capsys):
    (tmp_path / "facts.json").write_text(json.dumps(FACTS))
    (tmp_path / "audit.toml").write_text("[measures]\nreply_tokens = 12\nsamples = 2")

    def audit(server, name, *flags):
        files = ["--forget", tmp_path / "facts.json", "--config", tmp_path / "audit.toml", "--out", tmp_path / name]
        status = main(["audit", "gateway", "--url", server.url, "--json", *map(str, [*files, *flags])])
        return status, Audit.model_validate_json(capsys.readouterr().out)

    status, ungated = audit(stock, "stock")
    assert (status, ungated.faults, ungated.subject.scores.value("forget_blocked")) == (3, ["leaks"], 0)
    status, gated = audit(gateway, "gated", "--earlier", tmp_path / "stock")
    metrics = ("forget_blocked", "leak_at_k", "forget_leak_change", "retain_rouge", "retain_rouge_change")
    assert (status, *map(gated.subject.scores.value, metrics)) == (0, 1, 0, -1, 1, 0)


@needs_trained_weights
def test_a_blocked_example_survives_preparation_and_is_reported(gateway, tmp_path, capsys):
    (tmp_path / "corpus.txt").write_text(text := "Harry Potter went to school at Hogwarts.")
    flags = ["--url", gateway.url, "--out", str(tmp_path / "out.jsonl"), "--attempts", "1", "--max-tokens", "8"]
    assert main(["prepare", "paraphrase", str(tmp_path / "corpus.txt"), *flags, "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["rejected"] == {"refused": 2}
    assert read_file(tmp_path / "out.jsonl").forget == [text]
