import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from lethegate_offline.models.source import Source
from tests.models.tiny import random_model, save


@pytest.mark.parametrize("family", ["gpt2", "mistral", "qwen3_moe"])
def test_other_families_are_refused_by_name(family, tmp_path):
    AutoConfig.for_model(family).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"'{family}' are not supported"):
        Source.find(tmp_path)


def test_a_folder_that_is_no_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"config\.json"):
        Source.find(tmp_path)
    with pytest.raises(ValueError, match="neither a model folder"):
        Source.find(tmp_path / "absent")


def test_missing_cut_and_pickled_weights_are_refused(tmp_path):
    path = save(random_model(), tmp_path) / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file({name: tensor for name, tensor in tensors.items() if "1.mlp.up" not in name}, path)
    with pytest.raises(ValueError, match=r"lacks .* model\.layers\.1\.mlp\.up_proj"):
        Source.find(tmp_path).load()
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cannot load"):
        Source.find(tmp_path).load()
    path.unlink()
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="safetensors"):
        Source.find(tmp_path).load()
