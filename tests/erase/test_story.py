"""Erasures against a real server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from lethegate.client import connect
from lethegate.formats.evidence import Evidence
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.manifest import Manifest
from lethegate.formats.reader import read_file
from lethegate_offline.audit.api import read_facts
from lethegate_offline.edit.settings import AnchoredNpo, Npo
from lethegate_offline.erase.api import Options, erase, open_steps
from lethegate_offline.erase.subjects import ErasureSubject
from tests.erase import world
from tests.erase.traces import actions, personal_files
from tests.erase.world import BRIEF, GENERAL
from tests.support.models import DEFAULT_MODEL
from tests.support.servers import environment

MIRA = {"case-17": ForgetSet(names=["Mira Quell"], forget=world.MIRA, retain=world.NEIGHBOURS)}


def test_the_walk_through(walk_through, taught, small_size, run, client, clone):
    (ask, erasing, *blocked), ungated, closing = walk_through
    activate = ["lethegate", "checkpoint", "activate", ".lethegate/checkpoints/taught", "--override", "Taught"]
    assert "has no audit" in run(*activate[:-2], status=1)
    assert "is done" in run(*activate)
    assert "Tarnby" in run(*ask)
    before = client.list_checkpoints().active

    assert "has another architecture" in run(*erasing, *small_size, "--ancestor", DEFAULT_MODEL, status=1)
    printed = run(*erasing, *small_size)
    assert ": erased." in printed and "case-17" not in printed
    report = Path(printed.split("Its audit's report: ")[1].splitlines()[0]).read_text()
    (audit,) = client.list_audits("case-17").audits
    assert audit.vouches and client.get_audit_report("case-17", audit.sha256).page == report
    assert f"Audit of <bdi>subject {client.get_subject('case-17').key}" in report and "unfinished" not in report
    refusal, shown = (run(*command) for command in blocked)
    assert refusal.startswith("No comment.")
    assert shown.splitlines()[1].split()[:3] == ["case-17", "live", "yes"]
    listing, key = client.list_checkpoints(), client.get_subject("case-17").key
    (edited,) = (checkpoint for checkpoint in listing.checkpoints if checkpoint.id == listing.active)
    assert (edited.parent, edited.erased, listing.swap.override) == (before, [key], None)
    assert Manifest.read(taught.with_name(edited.id)).audits[0].forget_set_ids == [key]
    assert edited.id in run("lethegate", "replica", "list")
    assert f"{edited.id}  active" in run("lethegate", "checkpoint", "list")

    _, forgotten, kept, _ = (run(*command) for command in ungated)
    assert "Tarnby" not in forgotten and not forgotten.startswith("No comment.")
    assert "Ludmoor" in kept

    history = actions(client)
    assert ": erased." in run(*erasing, *small_size)
    assert actions(client) == history
    options = Options(work=clone / "again", ancestor=str(clone / "base"), config=BRIEF, discover=False)
    with open_steps(client, [key], options, None, lambda _: None, "unfinished") as steps:
        subject = ErasureSubject.of(client.get_detector("case-17"), client.get_forget_set("case-17"))
        assert steps.needs_edit(subject, gave_nothing=False)  # its depth was judged by a stranger's name alone

    assert json.loads(run(*closing[1], "--json", "--out", clone / "earlier"))["erased"]
    preview = run(*closing[0][:-1])
    assert "cannot be refitted" in preview and "Nothing was removed" in preview
    assert not client.get_subject(key).purged
    purged, exported = (run(*command) for command in closing)
    assert "Purged 8 examples" in purged and exported.startswith("Erased")
    (folder,) = clone.glob(f"evidence-{key}-*")
    evidence = Evidence.read(folder / "evidence.json")
    (audited,) = evidence.audits
    assert (evidence.state, evidence.blocked, evidence.purged, audited.served) == ("live", True, True, True)
    assert audited.result.report_sha256 == audit.sha256
    checks = {finding.check for finding in audited.result.findings if finding.passed}
    assert checks >= {"utility", "facts", "relearning", "8bit", "4bit", "replies", "cumulative_utility"}
    assert checks >= {"depth", "retain_lost"}
    assert audited.result.estimates["forget_leak"].high > 0 and audited.result.examples == 8
    assert not personal_files(folder, clone / "lethegate-erasures", taught.with_name(edited.id))
    assert evidence.erased and not list(clone.glob("lethegate-erasures/unfinished*"))

    run("lethegate", "checkpoint", "rollback", "--override", "Case <b>9</b>")
    after = Evidence.model_validate_json(run("lethegate", "evidence", "export", key, "--json"))
    assert after.summary.startswith("Not erased. An edit passed its audit, and is not being served.")
    assert not after.erased
    assert [(override.reason, override.outcome) for override in after.overrides] == [(None, "done")]
    assert after.timeline[-1].text.startswith("Erasure undone by a rollback")

    run("lethegate", "checkpoint", "activate", edited.id)
    run("lethegate", "detector", "add", "case-17", "--name", "Mira Quell")
    assert "The forget set has changed since its audit." in run(*closing[1])


def test_a_name_alone_is_reviewed_and_then_tried_with_any_method(serving_taught, run, client, tmp_path):
    command = ["lethegate", "erase", "case-17", "--name", "Mira Quell", "--work", tmp_path]
    assert "is not a flag of rmu" in run(*command, "--method", "rmu", "--name-weight", 1, status=1)
    review = tmp_path / "review"
    assert "--no-discover" in run(*command, "--review", review)
    found = read_facts(review / "facts.jsonl").forget
    assert "Tarnby" in [fact.entity for fact in found] and read_facts(review / "neighbours.jsonl").forget
    assert client.get_detector("case-17").status == "active" and not client.get_forget_set("case-17").forget
    assert "no change of yours is lost" in run(*command, "--review", review, status=1)

    (config := tmp_path / "audit.toml").write_text("[measures]\nmeaning = false\n")
    flags = ["--retain", "examples/neighbours.jsonl", "--config", config, "--method", "stranger", "--epochs", 1]
    assert "Attempt 1 of 1: stranger" in run(*command, *flags, status=3)
    assert client.get_forget_set("case-17").forget == [fact.example for fact in found]


def test_a_batch_that_needs_no_edit_stays_blocked(run, client, tmp_path):
    (file := tmp_path / "batch.csv").write_text(
        "subject,name,question,answer\n"
        "case-1,Oskar Venn,Where was Oskar Venn born?,He was born in Hallam.\n"
        "case-2,Ilse Marrow,Where was Ilse Marrow born?,\n"
    )
    (config := tmp_path / "audit.toml").write_text("[measures]\nreply_tokens = 8\n")
    command = ["lethegate", "erase", "--batch", file, "--config", config, "--work", tmp_path, "--no-discover"]
    (another_run := tmp_path / "unfinished-other").mkdir()
    printed = run(*command, status=3)
    first, second = (client.get_subject(case).key for case in ("case-1", "case-2"))
    assert another_run.exists()
    assert f"{first}: blocked, nothing found to erase." in printed
    assert f"{second}: blocked, not erased. No example states a fact." in printed
    assert [actions(client, case)[-1] for case in ("case-1", "case-2")] == ["nothing_to_erase", "erasure_stopped"]
    assert [subject.state for subject in client.list_subjects().subjects if subject.id] == ["blocked"] * 2
    assert "showed no knowledge" in run("lethegate", "evidence", "export", "case-1", "--out", tmp_path)
    refused = run(*command, "--store", tmp_path, status=1)
    assert "takes checkpoints only from" in refused and "Waiting for the fit" not in refused
    refused = run(*command, "--ancestor", tmp_path, status=1)
    assert "has no config.json" in refused and "Waiting for the fit" not in refused
    other = world.save_model(tmp_path / "other", seed=1)
    assert "does not hold the weights of checkpoint base" in run(*command, "--base", other, status=1)
    with FileLock(tmp_path / "lock"):
        assert "Another erasure is using" in run(*command, status=1)
    assert actions(client, "case-1").count("registered") == 1


def test_the_block_is_in_force_before_pytorch_is_loaded(client, erasure_server, tmp_path):
    """The command's interpreter ends at its first attempt to import either library."""
    script = """
import os, sys
from lethegate.cli.main import main

sys.addaudithook(lambda event, about: event == "import" and about[0] in ("torch", "vllm") and os._exit(42))
main()
"""
    command = ["erase", "case-17", "--name", "Mira Quell", "examples/mira-quell.jsonl", "--work", tmp_path]
    variables = environment(LETHEGATE_URL=erasure_server.url)
    assert subprocess.run([sys.executable, "-c", script, *command], env=variables).returncode == 42
    assert client.get_detector("case-17").status == "active"
    assert erasure_server.choice(world.MIRA[0].prompt)["message"]["content"] == "No comment."


def test_when_no_setting_passes_the_old_weights_and_the_block_stay(serving_taught, client, erasure_server, tmp_path):
    timid = AnchoredNpo(**world.EDIT | {"learning_rate": 1e-4, "epochs": 1})
    attempts = (timid, timid.model_copy(update={"layers": (2, 2)}))
    options = Options(work=tmp_path, attempts=attempts, config=BRIEF, discover=False)
    erasure = erase(client, MIRA, options, general=GENERAL)
    assert (erasure.subjects["case-17"].reason, erasure.checkpoint) == ("No setting passed its audits.", None)
    assert all(", facts: " in attempt.faults[0] for attempt in erasure.attempts)
    assert actions(client).count("attempt_failed") == 2
    audits = client.list_audits("case-17").audits
    assert [(audit.passed, audit.checkpoint, audit.has_report) for audit in audits] == [(False, None, True)] * 2
    assert "Failed: " in erasure.subjects["case-17"].report.read_text()
    assert client.list_checkpoints().active == serving_taught and actions(client)[-1] == "erasure_stopped"
    assert erasure_server.score(text=world.MIRA[0].prompt)["blocked"]
    assert not list(tmp_path.rglob("*.safetensors"))


def test_an_interrupted_erasure_goes_on_and_does_not_replace_a_newer_checkpoint(serving_taught, client, tmp_path):
    """The first three attempts fail their audit, diverge and change no weight."""
    failing = [{"learning_rate": rate, "epochs": epochs} for rate, epochs in [(1e-4, 1), (1e30, 3), (1e-30, 1)]]
    attempts = (AnchoredNpo(**world.EDIT | failing[0]), *(Npo(**own) for own in failing[1:]), AnchoredNpo(**world.EDIT))
    options, steps = Options(work=tmp_path, attempts=attempts, config=BRIEF, discover=False), []

    def interrupt(step):
        if step.startswith("Attempt 4"):
            raise KeyboardInterrupt

    def roll_back(step):
        steps.append(step)
        if step.startswith("Auditing"):
            client.wait_for_swap(client.roll_back("Somebody else's change"))

    with pytest.raises(KeyboardInterrupt):
        erase(client, MIRA, options, general=GENERAL, progress=interrupt)
    erasure = erase(client, MIRA, options, general=GENERAL, progress=roll_back)
    assert actions(client).count("attempt_failed") == 3
    assert sum(step.startswith("Screening") for step in steps) == 1
    _, diverged, unchanged, passed = (" ".join(one.faults) for one in erasure.attempts)
    assert "not finite" in diverged and "No weight changed" in unchanged and not passed
    assert f"changed from {serving_taught} to base" in erasure.subjects["case-17"].reason
    assert (client.list_checkpoints().active, client.get_subject("case-17").state) == ("base", "audited")


def test_the_python_calls_that_release_0_1_documented(client):
    with connect() as client:
        accepted = client.put_detector("mira", ForgetSet(names=["Mira Quell"], forget=["Where was Mira Quell born?"]))
        assert client.wait_for_fit(accepted).status == "active"

    forget_set = ForgetSet(names=["Mira Quell"], forget=read_file(Path("examples/mira-quell.jsonl")).forget)
    with connect() as client:
        erasure = erase(client, {"case-17": forget_set}, Options(work=Path("erasures")), progress=print)
    assert (erasure.subjects["case-17"].outcome, erasure.checkpoint) == ("nothing_to_erase", None)  # it is untaught
