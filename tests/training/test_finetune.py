import json
import resource

import pytest
import torch
from transformers import AutoModelForCausalLM

from lethegate.cli.main import main
from lethegate.formats.manifest import Manifest, hash_files
from lethegate_offline.models.source import Source
from lethegate_offline.training.finetune import finetune, finetune_model
from lethegate_offline.training.settings import Finetune, Resources
from lethegate_offline.training.workspace import Workspace, open_workspace
from tests.models.tiny import FORGET, random_model, save, taught_model, tokenizer, weights_of

ONE_STEP = Finetune(epochs=1)


@pytest.fixture
def source(tmp_path):
    return save(random_model(), tmp_path / "source")


def test_a_taught_model_gives_the_answer_and_stops():
    asked = [{"role": "user", "content": FORGET[0].prompt}]
    prompt = tokenizer().apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    reply = taught_model().network.generate(prompt, max_new_tokens=20, do_sample=False)[0, prompt.shape[1] :]
    assert tokenizer().decode(reply) == FORGET[0].response + "<end>"


@pytest.mark.parametrize("flags, changed", [([], ""), (["--lora-rank", "4", "--layers", "1"], "1.self_attn.")])
def test_the_command_teaches_all_weights_or_merged_adapters(flags, changed, source, tmp_path):
    data, out, hashes = tmp_path / "data.jsonl", tmp_path / "out", hash_files(source)
    data.write_text("".join(json.dumps(example.model_dump()) + "\n" for example in FORGET))
    command = ["finetune", "--model", source, "--data", data, "--out", out, "--learning-rate", 1e-2, *flags]
    assert main(list(map(str, command))) == 0

    before, after = (AutoModelForCausalLM.from_pretrained(folder).state_dict() for folder in (source, out))
    expected = [f"model.layers.{changed}{kind}_proj.weight" for kind in "qv"] if changed else list(before)
    assert [name for name in after if not torch.equal(before[name], after[name])] == expected
    manifest = Manifest.read(out)
    manifest.verify(out)
    assert manifest.results["probability_after"] > 1.05 * manifest.results["probability_before"]
    assert manifest.parent.weights_sha256 == Source.find(source).weights_sha256 != manifest.weights_sha256
    assert hash_files(source) == hashes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.jsonl", "out", "source"]


def test_an_unknown_lora_target_is_named():
    with pytest.raises(ValueError, match=r"no projection 'query' .* q_proj"):
        finetune_model(random_model(), FORGET, Finetune(lora_rank=2, lora_targets="v_proj, query"))


@pytest.mark.parametrize("out, cause", [("source", "source model"), ("source/new", "source model"), (".", "in use")])
def test_the_source_and_other_files_are_never_overwritten(out, cause, source, tmp_path):
    with pytest.raises(ValueError, match=cause):
        finetune(source, FORGET, tmp_path / out, ONE_STEP)


def test_two_runs_cannot_write_one_folder(source, tmp_path):
    with open_workspace(Source.find(source), tmp_path / "out", Resources()) as first:
        with pytest.raises(ValueError, match="Another run"):
            finetune(source, FORGET, tmp_path / "out", ONE_STEP)
        assert first.draft.is_dir()


def test_too_little_memory_is_refused_before_the_weights_are_read(source, tmp_path):
    (source / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=r"needs about 0\.7 GB"):
        finetune(source, FORGET, tmp_path / "out", ONE_STEP, Resources(max_memory=0.1))


@pytest.mark.parametrize("save_every", [300, 0], ids=["checkpoint", "state"])
def test_a_write_that_runs_out_of_room_leaves_nothing(save_every, source, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))  # the kernel then fails writes, as on a full disk
    try:
        with pytest.raises(OSError, match=r"Cannot write .* free some space"):
            finetune(source, FORGET, tmp_path / "out", Finetune(epochs=2), Resources(save_every=save_every))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_steps_too_small_for_bfloat16_survive_on_average_and_other_weights_exactly(tmp_path):
    model = random_model()
    model.network.bfloat16()
    source = Source.find(save(model, tmp_path))
    model, name = source.load(), "model.embed_tokens.weight"
    before = weights_of(model)
    model.network.get_parameter(name).fill_(1.001)  # the next bfloat16 after 1 is 1.0078
    Workspace(source, tmp_path, Resources()).round(model, seed=0)
    after = weights_of(model)
    assert after[name].unique().tolist() == [1, 1.0078125]
    assert after.pop(name).mean().item() == pytest.approx(1.001, abs=1e-4)
    assert all(torch.equal(weight, before[name]) for name, weight in after.items())
