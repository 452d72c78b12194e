import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from accelerate.utils import prepare_multi_gpu_env
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from safetensors.torch import load_file
from torch.testing import assert_close

from lethegate.cli.main import main
from lethegate.formats.manifest import MANIFEST_FILE, Manifest, hash_files, hash_weights
from lethegate_offline.data.rows import encode
from lethegate_offline.edit.methods.clue.findings import CIRCUITS_FILE, MAP_FILE, Findings
from lethegate_offline.edit.methods.clue.node_map import COLOURS
from lethegate_offline.models.scoring import mean_probability, score
from lethegate_offline.models.source import Source
from tests.models.tiny import FORGET, random_model, save, taught_model
from tests.support import children
from tests.support.servers import environment, free_port

CLUE = ["--circuit-steps", 2, "--attribution-steps", 2, "--sparsity", 0.9, "--learning-rate", 1e-3]
TO_THE_END = ["--forget-target", 0, "--utility-floor", 0]


def test_clue_writes_a_checkpoint_with_its_manifest_circuits_and_map(command, inputs, tmp_path, capsys):
    out, source = tmp_path / "out", hash_files(inputs / "model")
    flags = [*CLUE, "--epochs", 5, "--tokens", "answers", "--cache", tmp_path / "cache", "--forget-id", "fs_1"]
    assert main(command("clue", out, *flags)) == 0
    printed = capsys.readouterr()
    assert (
        "Utility kept" in printed.out
        and "trained on" in printed.out
        and "denoising" in printed.err
        and "target was not reached" in printed.err
    )

    manifest = Manifest.read(out)
    manifest.verify(out)
    assert (manifest.method, manifest.forget_set_ids, manifest.settings["sparsity"]) == ("clue", ["fs_1"], 0.9)
    assert manifest.parent.weights_sha256 == hash_weights(inputs / "model")
    assert "Quell" not in (out / MANIFEST_FILE).read_text()
    assert hash_files(inputs / "model") == source

    loaded = Source.find(out).load()
    measured = mean_probability(score(loaded, [encode(loaded.tokenizer, example) for example in FORGET]))
    assert manifest.results["after"]["forget"] == pytest.approx(measured, rel=1e-4)
    assert measured < manifest.results["before"]["forget"]

    findings = Findings.model_validate_json((out / CIRCUITS_FILE).read_bytes())
    assert {*findings.forget_nodes, *findings.conflict_nodes} <= findings.forget_circuit.inputs.keys()
    pixels = imread(out / MAP_FILE)[40:, :, :3]  # below the legend
    drawn = [(abs(pixels - to_rgb(colour)).max(-1) < 0.01).sum() > 100 for colour in COLOURS.values()]
    assert drawn == [True, bool(findings.forget_nodes), bool(findings.conflict_nodes)]

    assert main(command("clue", tmp_path / "again", *flags, "--json")) == 0
    printed = capsys.readouterr()
    assert "denoising" not in printed.err
    assert Manifest.model_validate_json(printed.out).weights_sha256 == manifest.weights_sha256


def test_stored_circuits_of_format_1_are_read():
    findings = Findings.model_validate_json(Path(__file__).with_name("clue-circuits-format-1.json").read_bytes())
    assert findings.conflict_nodes == ["2.mlp"]
    assert findings.forget_circuit.label_counts() == {"ADDER": 3}


@pytest.mark.parametrize(
    "rows, flags, cause",
    [
        ([], [], "holds no examples"),
        ([{"text": "Jon Abara bakes.", "split": "retain"}], [], "The forget set is empty"),
        ([{"prompt": "where was jon abara born", "response": "Jon Abara was born in Lima"}], [], "sets overlap"),
        (None, ["--layers", "2-7"], "this model has layers 0 to 2"),
        (None, ["--layers", "late"], "--layers: "),
        (None, ["--learning-rate", "nan"], "--learning-rate: "),
        (None, ["--max-memory", 0.01], "GB of memory"),
        (None, ["--learning-rate", 1e38, "--check-every", 9, *TO_THE_END], "is not finite"),
        (None, ["--learning-rate", 10], "No weight changed"),
    ],
)
def test_bad_input_gives_its_cause_and_leaves_nothing(rows, flags, cause, command, tmp_path, capsys):
    if rows is not None:
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        flags = ["--forget", tmp_path / "rows.jsonl"]
    assert main(command("ga", tmp_path / "out", *flags)) == 1
    assert cause in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} <= {"rows.jsonl"}


def test_a_method_without_an_optimiser_refuses_its_flags(command, tmp_path, capsys):
    assert main(command("repselect", tmp_path / "out", "--weight-decay", 0.1)) == 1
    assert "--weight-decay: " in capsys.readouterr().err


def test_a_name_column_counts_as_the_name_flag_does(command, tmp_path, capsys):
    # With no question, the name is what sets a text's subject apart from its facts.
    texts = [FORGET[0].response, FORGET[1].prompt]

    def edited(out, column, *flags):
        rows = tmp_path / f"{out}.jsonl"
        rows.write_text("".join(json.dumps({"text": text} | column) + "\n" for text in texts))
        assert main(command("ga", tmp_path / out, "--forget", rows, "--epochs", 1, *TO_THE_END, *flags)) == 0
        assert "no answer follows 1 forget question" in capsys.readouterr().err
        return hash_weights(tmp_path / out)

    assert edited("column", {"name": "Tarnby"}) == edited("flag", {}, "--name", "Tarnby") != edited("none", {})


def test_a_model_with_a_nan_is_refused(command, tmp_path, capsys):
    model = taught_model()
    model.layers[0].mlp.up_proj.weight[0, 0] = float("nan")
    assert main(command("fdcu", tmp_path / "out", "--model", save(model, tmp_path / "model"))) == 1
    assert "not finite" in capsys.readouterr().err


def test_a_killed_run_resumes_to_the_same_bytes(command, tmp_path, capsys):
    flags = [*CLUE, *TO_THE_END, "--forget-epochs", 3, "--epochs", 30]
    arguments = command("clue", tmp_path / "killed", *flags)

    def is_in_the_second_stage():
        return len(list(tmp_path.glob(".killed*/state-*.safetensors"))) == 2

    assert children.kill_when(is_in_the_second_stage, [*arguments, "--save-every", 0]) == -9
    assert not (tmp_path / "killed").exists()

    assert main(arguments) == 0
    assert "step 1:" not in capsys.readouterr().err
    assert main(command("clue", tmp_path / "unbroken", *flags)) == 0
    assert hash_weights(tmp_path / "killed") == hash_weights(tmp_path / "unbroken")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["killed", "unbroken"]


LAUNCH = ["--use_fsdp", "--num_processes", "2"]


def run_as_one_of_two(commands):
    assert not any(map(main, commands))
    assert torch.distributed.get_world_size() == 2


def forked(commands, _):
    """With the variables that `accelerate launch` sets, and without its three interpreters."""
    args, *_ = _validate_launch_command(
        launch_command_parser().parse_args([*LAUNCH, "--main_process_port", str(free_port()), "unused.py"])
    )
    variables = prepare_multi_gpu_env(args) | {"CUDA_VISIBLE_DEVICES": "", "LETHEGATE_DEBUG": "1"}
    variables |= {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": args.master_port,
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    ranks = [children.start(run_as_one_of_two, commands, **variables, RANK=rank, LOCAL_RANK=rank) for rank in "01"]
    for process in ranks:
        process.join(300)
        process.kill()
    assert [process.exitcode for process in ranks] == [0, 0]


def launched(commands, folder):
    script = folder / "run.py"
    script.write_text(f"from tests.edit.test_command import run_as_one_of_two\nrun_as_one_of_two({commands})")
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        *LAUNCH,
        "--main_process_port",
        str(free_port()),
        script,
    ]
    subprocess.run(launch, env=environment(CUDA_VISIBLE_DEVICES="", LETHEGATE_DEBUG="1"), check=True, timeout=300)


@pytest.mark.parametrize("start_two", [forked, pytest.param(launched, marks=pytest.mark.extended)])
def test_two_processes_under_fsdp_match_one(start_two, command, inputs, tmp_path):
    # Batches of 2 and 1 leave a process idle, and FDCU's loss comes from inside a layer.
    shared = [*TO_THE_END, "--epochs", 2, "--batch-size", 2, "--save-every", 0]
    runs = {"clue": CLUE, "fdcu": ["--layers", "0-1", "--retain-weight", 1], "rmu": ["--weights", "all"]}
    runs |= {"cir-full": [], "repselect": ["--components", 3], "wagle": [], "elm": ["--fluency-tokens", 2]}
    runs |= {"stranger": ["--name", "Mira Quell"]}

    def commands(name):
        return [command(method, tmp_path / f"{method}-{name}", *shared, *flags) for method, flags in runs.items()]

    start_two(commands("two"), tmp_path)
    assert not any(map(main, commands("one")))

    start = load_file(inputs / "model" / "model.safetensors")
    for method in runs:
        one, two = (load_file(tmp_path / f"{method}-{name}" / "model.safetensors") for name in ("one", "two"))
        largest_step = max((one[name] - start[name]).abs().max().item() for name in start)
        assert_close(two, one, atol=0.02 * largest_step, rtol=0)


def test_the_method_of_an_erasure_runs_as_an_edit(command, tmp_path):
    assert main(command("anchored-npo", tmp_path / "out", "--learning-rate", 3e-3, "--forget-target", 0.9)) == 0
    manifest = Manifest.read(tmp_path / "out")
    assert (manifest.method, manifest.settings["retain_weight"]) == ("anchored-npo", 50)
    assert manifest.results["reached_target"] and manifest.results["utility"] >= 0.8


def test_the_manifest_names_the_ancestor_that_an_edit_read(command, tmp_path, capsys):
    ancestor, foreign = save(random_model(), tmp_path / "ancestor"), save(random_model("qwen2"), tmp_path / "foreign")
    flags = ["--name", "Mira Quell", "--epochs", 1, "--utility-floor", 0, "--ancestor"]
    assert main(command("stranger", tmp_path / "out", *flags, foreign)) == 1
    assert "has another architecture" in capsys.readouterr().err
    assert main(command("stranger", tmp_path / "out", *flags, ancestor)) == 0
    assert Manifest.read(tmp_path / "out").results["details"]["ancestor_sha256"] == hash_weights(ancestor)
