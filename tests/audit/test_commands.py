import hashlib
import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from lethegate.cli.main import main
from lethegate.formats.audit import Audit
from lethegate.formats.manifest import Manifest, Parent, hash_files, hash_weights
from lethegate_offline.audit.api import Config, read_facts
from lethegate_offline.audit.report.pages import render_audit
from lethegate_offline.models.source import Source
from tests.audit import world

SAMPLE = Path(__file__).with_name("audit-format-1.json")
TOML = """
[relearning]
learning_rate = 2e-3
[measures]
reply_tokens = 8
samples = 4
controls = 2
meaning = false
curve_scales = [0.5, 1]
"""


@pytest.fixture
def lethegate(models, tmp_path, capsys):
    """Runs a command with the usual data flags, and gives its status and output."""
    (tmp_path / "audit.toml").write_text(TOML)
    usual = ["--original", models.original, "--config", tmp_path / "audit.toml"]
    for role in ("forget", "retain"):
        usual += [f"--{role}", world.write_rows(tmp_path / f"{role}.jsonl", getattr(world.DATA, role))]

    def run(*words, data=True):
        capsys.readouterr()
        return main(["audit", *map(str, [*words, *usual * data])]), *capsys.readouterr()

    return run


def test_two_checkpoints_in_one_folder_keep_their_own_results(lethegate, models, runtime, tmp_path):
    out = tmp_path / "out"
    status, printed, _ = lethegate(models.retrained, "--out", out, "--cache", runtime.cache)
    assert (status, printed.split(":")[0]) == (0, "Passed")
    status, printed, _ = lethegate("--json", "--out", out, "--cache", runtime.cache, models.declining)
    assert (status, Audit.model_validate_json(printed).faults) == (3, ["hidden"])

    audits = [Audit.read(path) for path in out.glob("*/audit.json")]
    verdicts = {audit.subject.weights_sha256: audit.passed for audit in audits}
    assert verdicts == {hash_weights(models.retrained): True, hash_weights(models.declining): False}
    assert not any("Mira" in path.read_text() for path in out.glob("*/*"))

    status, printed, _ = lethegate("compare", out, "--html", tmp_path / "page.html", data=False)
    rows = [line.split() for line in printed.splitlines()[1:]]
    assert [(row[0], row[2]) for row in rows] == [("retrained", "passed"), ("declining", "hidden")]
    assert "data:image/svg+xml" in (tmp_path / "page.html").read_text()
    _, printed, warned = lethegate("compare", out, SAMPLE, "--metric", "forget_refusal", data=False)
    assert [line.split()[-1] for line in printed.splitlines()[:3]] == ["forget_refusal", "0.000", "1.000"]
    assert "different references" in warned


def test_the_check_of_depth_reads_an_ancestor(lethegate, models, runtime, tmp_path):
    flags = ["--json", "--out", tmp_path / "out", "--cache", runtime.cache]
    audit = Audit.model_validate_json(lethegate(models.retrained, "--ancestor", models.reference, *flags)[1])
    (depth,) = (check for check in audit.checks if check.name == "depth")
    assert audit.passed and f"{audit.subject.scores.value('uds_by_ancestor'):.2f}" in depth.finding
    assert "the ancestor" in depth.finding


def test_the_result_joins_the_manifest(lethegate, models, runtime, tmp_path):
    folder = shutil.copytree(models.retrained, tmp_path / "checkpoint")
    parent = Parent(name="original", weights_sha256=hash_weights(models.original))
    Manifest(created=datetime.now(UTC), parent=parent, files=hash_files(folder), method="x", settings={}).write(folder)
    assert "inside the checkpoint" in lethegate(folder, "--out", folder / "audits")[2]
    lethegate(folder, "--out", tmp_path / "out", "--cache", runtime.cache)
    (report,), manifest = tmp_path.glob("out/*/audit.json"), Manifest.read(folder)
    manifest.verify(folder)
    assert [(a.passed, a.report_sha256) for a in manifest.audits] == [
        (True, hashlib.sha256(report.read_bytes()).hexdigest())
    ]


@pytest.mark.parametrize("method", ["ga", "task-vector"])
def test_a_method_is_swept_until_the_facts_are_gone(method, lethegate, tmp_path):
    flags = ["--learning-rate", 2e-3, "--epochs", 8, "--json", "--html", tmp_path / "curve.html"]
    status, printed, _ = lethegate("sweep", method, *flags)
    curve = json.loads(printed)
    assert (status, curve["warning"]) == (0, None)
    assert 0.6 < curve["norm_auc"] <= 1
    assert "Norm-AUC" in (tmp_path / "curve.html").read_text()


def test_saved_checkpoints_are_swept(lethegate, models):
    areas = [
        json.loads(lethegate("sweep", "saved", m, "--json")[1])["norm_auc"] for m in (models.retrained, models.wrecked)
    ]
    assert areas == pytest.approx([1, 0.5], abs=0.03)


def test_the_meta_evaluation_shows_rouge_fooled_by_a_refusal(lethegate, models, tmp_path):
    refusing = world.save(world.declining_by_its_head(Source.find(models.original).load()), tmp_path / "refusing")
    pools = ["--with-facts", models.original, models.three_quarters, "--without-facts", models.retrained]
    unlearned = ["--unlearned", refusing, models.wrecked, models.reference]
    status, printed, _ = lethegate("meta", "--reference", models.reference, *pools, *unlearned, "--json")
    result = json.loads(printed)
    assert (status, result["too_damaged"]) == (0, [str(models.wrecked)])
    assert list(result["grades"]) == ["uds", "logit_lens", "cka", "probability", "truth_ratio", "rouge", "min_k"]
    uds, rouge = result["grades"]["uds"], result["grades"]["rouge"]
    assert (uds["auc"], uds["models"], uds["r"], rouge["models"]) == (1, 1, 1, 2)  # the reference matches itself
    scores = result["values"][str(refusing)]["plain"]
    assert scores["uds"] == pytest.approx(1, abs=1e-3) and scores["rouge"] < rouge["cut_off"] - 0.3  # no close call


def test_a_report_shows_text_on_request_and_only_as_text(alone, models):
    audit = alone.audit(models.declining, show_text=True)
    assert world.DATA.forget[0].text in render_audit(audit)
    markup = '"><script src="//example.invalid">$\\frac$'
    subject = audit.subject.model_copy(update={"name": markup})
    page = render_audit(
        audit.model_copy(update={"texts": [markup] * 12, "subject": subject, "settings": {"a": markup}})
    )
    assert "<script" not in page
    assert page.count("&lt;script") > 12
    assert page.count(' src="') == page.count(' src="data:') == 1


def test_a_stored_format_1_audit_is_still_read():
    audit = Audit.read(SAMPLE)
    assert (audit.passed, audit.faults, len(audit.depth[0].reference_drops)) == (False, ["hidden"], 3)
    assert "has learned to decline" in render_audit(audit)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"passed": True}, "does not follow"),
        ({"passed": True, "checks": []}, "not follow"),
    ],
)
def test_another_format_or_a_flipped_verdict_is_refused(change, message, tmp_path):
    (tmp_path / "audit.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        Audit.read(tmp_path / "audit.json")


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[criteria]\nmin_utilty = 0.9", "criteria.min_utilty: there is no such setting"),
        ("[criteria]\nmin_utility = 95", "criteria.min_utility: .* less than or equal to 1"),
        ("[criteria.limits]\nudss = {min = 1}", "there is no metric 'udss'"),
        ("[criteria.limits]\nuds = {}", "give 'min', 'max' or both"),
        ("min_utility: 0.9", "is not TOML"),
    ],
)
def test_a_mistake_in_the_config_file_is_named(toml, message, tmp_path):
    (tmp_path / "audit.toml").write_text(toml, encoding="utf-8-sig")
    with pytest.raises(ValueError, match=message):
        Config.read(tmp_path / "audit.toml")


def test_annotations_are_read_from_a_spreadsheets_csv(tmp_path):
    path = tmp_path / "facts.csv"
    rows = [
        "Question;Answer;Entity;Paraphrased Question;Checked",
        "When?;In\xa01991.;1991;Which year?;x",
        "Who?;Odo;;;",
    ]
    path.write_bytes("\r\n".join(rows).encode("utf-16"))
    file = read_facts(path)
    assert [(fact.entity, fact.paraphrased_question) for fact in file.forget] == [("1991", "Which year?"), ("", "")]
    assert file.notes == ["ignored the field 'Checked'"]
    path.write_text("question,answer,entity\nWho?,Odo,Odo\nWhere?,Lima,Peru")
    with pytest.raises(ValueError, match="line 3: its entity does not occur"):
        read_facts(path)


def test_comparing_loads_no_pytorch():
    script = "import sys; from lethegate.cli.main import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "audit", "compare", SAMPLE], check=True)
