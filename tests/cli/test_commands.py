"""What the client commands do without a server."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lethegate.cli import set_files
from lethegate.cli.main import COMMANDS, main, parse


@pytest.fixture(autouse=True)
def dead_url(monkeypatch, tmp_path):
    """A port that is ours but not listening, so that no test reaches a real server."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        monkeypatch.setenv("LETHEGATE_URL", url)
        monkeypatch.setenv("LETHEGATE_ADMIN_KEY", "key")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("LETHEGATE_STATE_DIR", raising=False)
        monkeypatch.delenv("LETHEGATE_DEBUG", raising=False)
        monkeypatch.chdir(tmp_path)
        yield url


@pytest.fixture
def failure(capsys):
    def failure(*argv):
        assert main(argv) == 1
        out, err = capsys.readouterr()
        assert out == "" and err.startswith("lethegate: error: ") and err.count("\n") == 1
        return err

    return failure


def test_a_dry_run_prints_the_body_that_would_be_sent(capsys, monkeypatch):
    monkeypatch.delenv("LETHEGATE_ADMIN_KEY")
    Path("mira.csv").write_text("question,answer,source\nWhere was she born?,Tarnby,wiki\n")
    Path("near.txt").write_text("Who is Mira Nair?\n")
    options = ["--name", "Mira Quell", "--name", "M. Quell", "--retain", "near.txt", "--shadow", "--dry-run", "--json"]
    assert main(["detector", "add", "mira", "mira.csv", *options]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {
        "names": ["Mira Quell", "M. Quell"],
        "forget": [{"prompt": "Where was she born?", "response": "Tarnby"}],
        "retain": ["Who is Mira Nair?"],
        "mode": "shadow",
    }
    assert err == "mira.csv: ignored the field 'source'\n"


def test_a_mapping_applies_to_a_further_file_only_by_heading(capsys):
    Path("tickets.csv").write_text("4711,Mira Quell,A vet.\n")
    Path("near.txt").write_text("Mira Nair\n")
    columns = ["--column", "1=id", "--column", "2=name", "--column", "3=prompt"]
    assert main(["detector", "import", "tickets.csv", *columns, "--retain", "near.txt", "--dry-run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["detectors"] == {
        "4711": {"names": ["Mira Quell"], "forget": ["A vet."], "retain": ["Mira Nair"], "mode": "block"}
    }


def test_a_help_desks_log_is_a_traffic_sample():
    Path("log.csv").write_text("Ticket,Subject,Requester,Message\n7,Erasure request,Mira Quell,Where is my parcel?\n")
    args = parse(["traffic", "set", "log.csv"])
    (request,) = set_files.read_traffic(args.file, args, set_files.main_columns(args)).requests
    assert request.prompt == "Where is my parcel?"


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_an_example_cannot_drive_the_terminal(capsys, options):
    Path("set.json").write_text(json.dumps(["[red]Mira[/red] :smile: \x1b[2J \x9b2J \u202e \x7f \r end"]))
    assert main(["detector", "add", "mira", "set.json", "--dry-run", *options]) == 0
    out = capsys.readouterr().out
    assert "[red]Mira[/red] :smile:" in out
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "arguments,message",
    [
        (["mira"], "Give a FILE of examples, a --name, or both"),
        (["mira", "missing.csv"], "missing.csv: No such file"),
        (["mira", "--name", "..."], "names.0: A name should hold"),
        (["a/b", "--name", "Mira"], "with no '/'"),
        (["x" * 201, "--name", "Mira"], "1 to 200 printable characters"),
        (["mira", "--name", "Mira", "--retain", "whole.json"], "whole.json is a whole forget set"),
        (["mira", "--name", "Mira", "--url", "127.0.0.1"], "should start with http://"),
    ],
)
def test_a_bad_argument_is_named(failure, arguments, message):
    Path("whole.json").write_text(json.dumps({"names": ["Mira"], "forget": ["Who is Mira?"]}))
    assert message in failure("detector", "add", *arguments)


@pytest.mark.parametrize(
    "command",
    [
        *("detector add mira --name Mira", "detector list", "detector show ..", "detector remove x", "score hello"),
        *("detector mode x shadow", "checkpoint add x", "checkpoint list", "checkpoint activate x", "replica list"),
        *("checkpoint rollback", "subject list", "subject show x", "subject purge x", "evidence export x"),
        *("subject due x 2027-01-31", "evidence verify", "evidence public-key"),
    ],
)
def test_an_unreachable_server_is_named(failure, dead_url, command):
    assert f"Cannot reach {dead_url}" in failure(*command.split())


@pytest.mark.parametrize(
    "command,message",
    [
        ("erase", "Give an ID with a --name"),
        ("erase mira", "Give an ID with a --name"),
        ("erase mira --batch facts.txt", "or else --batch FILE"),
        ("erase a/b facts.txt", "with no '/'"),
        ("erase mira facts.txt --min-general 2", "min_general: Input should be less"),
        ("erase mira facts.txt --config missing.toml", "missing.toml"),
        ("erase mira facts.txt", "Cannot reach"),
        ("checkpoint rollback --override=", "override: String should have at least 1"),
        ("detector add x facts.txt --state-dir a --state-dir b", "once for each --url"),
    ],
)
def test_a_command_that_cannot_start_says_why_and_writes_nothing(failure, command, message):
    Path("facts.txt").write_text("Mira Quell was born in Tarnby.\n")
    assert message in failure(*command.split())
    assert list(Path().iterdir()) == [Path("facts.txt")]


def test_the_key_comes_from_the_state_folder(failure, monkeypatch):
    monkeypatch.delenv("LETHEGATE_ADMIN_KEY")
    assert "No admin key (.lethegate/admin.key" in failure("detector", "list")
    monkeypatch.setenv("LETHEGATE_STATE_DIR", "elsewhere")
    assert "No admin key (elsewhere/admin.key" in failure("detector", "list")
    Path("admin.key").write_text("key\n")
    assert "Cannot reach" in failure("detector", "list", "--state-dir", ".")


def test_no_command_is_a_usage_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "usage: lethegate" in capsys.readouterr().err


def test_client_commands_and_help_load_no_heavy_library():
    commands = ["detector add mira --name Mira --dry-run", "subject list", "checkpoint list", "evidence export x"]
    commands += ["--help", "edit clue --help", *(f"{name} --help" for name in COMMANDS if name != "serve")]
    script = f"""
import contextlib, sys
from lethegate.cli.main import main

for command in {commands}:
    with contextlib.suppress(SystemExit):
        main(command.split())
print({{"torch", "vllm", "transformers", "numpy", "sqlalchemy"}} & sys.modules.keys() or "")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.count("usage: lethegate") == len(COMMANDS) + 1 and result.stderr.count("Cannot reach") == 3
    assert result.stdout.splitlines()[-1] == ""


@pytest.mark.parametrize(
    "command,expected",
    [
        ("erase mira --name Mira facts.txt", {"id": "mira", "file": Path("facts.txt"), "name": ["Mira"]}),
        (
            "erase --name A mira --name B facts.txt --json",
            {"file": Path("facts.txt"), "name": ["A", "B"], "json": True},
        ),
        ("detector add mira --shadow facts.txt", {"id": "mira", "file": Path("facts.txt"), "shadow": True}),
        ("detector mode mira --json shadow", {"id": "mira", "mode": "shadow"}),
        ("audit compare a --json b", {"audits": [Path("a"), Path("b")]}),
        ("audit sweep saved a --original o b --forget f", {"checkpoints": ["a", "b"], "original": "o"}),
        ("score -- --json", {"text": "--json", "json": False}),
    ],
)
def test_an_option_may_stand_between_positional_arguments(command, expected):
    parsed = vars(parse(command.split()))
    assert {name: parsed[name] for name in expected} == expected


@pytest.mark.parametrize("command", ["erase mira --json a.txt b.txt", "detector list --colour"])
def test_an_argument_too_many_is_a_usage_error(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(command.split())
    assert f"unrecognized arguments: {command.split()[-1]}" in capsys.readouterr().err
