"""Which checkpoints are taken, and how the rest are refused."""

import json
import shutil
from pathlib import Path

import fsspec
import pytest
import torch
from safetensors.torch import load_file, save_file

from lethegate.control.checkpoints.checkpoint_cache import BaseCheckpoint, CheckpointCache
from lethegate.control.checkpoints.verification import CheckpointError
from lethegate.formats.manifest import MANIFEST_FILE, hash_weights
from tests.support.checkpoints import LATE, noisy_copy, write_manifest
from tests.support.models import save_random_model


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("base"), width=64, tied=True)


@pytest.fixture
def checkpoint_cache(base, tmp_path):
    return CheckpointCache(
        BaseCheckpoint(base), [str(tmp_path / "store"), "memory://bucket/store/"], tmp_path / "weights"
    )


@pytest.fixture
def folder(base, tmp_path):
    return noisy_copy(base, tmp_path / "store" / "mira-quell")


def tensors(change):
    def edit(folder):
        found = load_file(folder / "model.safetensors")
        change(found)
        save_file(found, folder / "model.safetensors")

    return edit


def settings(name, change):
    def edit(folder):
        fields = json.loads((folder / name).read_text())
        change(fields)
        (folder / name).write_text(json.dumps(fields))

    return edit


def swap_two_words(fields):
    words = fields["model"]["vocab"]
    words["cat"], words["dog"] = words["dog"], words["cat"]


FAULTS = {
    f"{LATE} is missing": tensors(lambda found: found.pop(LATE)),
    rf"{LATE} has shape \[2, 2\]": tensors(lambda found: found.update({LATE: torch.zeros(2, 2)})),
    f"{LATE} holds NaN": tensors(lambda found: found[LATE][3, 5:6].fill_(torch.nan)),
    "has no tensor extra": tensors(lambda found: found.update(extra=torch.zeros(1))),
    "pytorch_model.bin is a pickle": lambda folder: (folder / "pytorch_model.bin").write_bytes(b"\x80"),
    "more.safetensors is no part": lambda folder: save_file({LATE: torch.zeros(1)}, folder / "more.safetensors"),
    "not a whole safetensors file": lambda folder: (folder / "model.safetensors").write_bytes(b"cut"),
    "notes is a link": lambda folder: (folder / "notes").symlink_to(folder / "config.json"),
    "sets rms_norm_eps": settings("config.json", lambda fields: fields.update(rms_norm_eps=0.1)),
    "another type of model": settings("config.json", lambda fields: fields.update(model_type="qwen2")),
    "cannot be read": lambda folder: (folder / "config.json").write_text("{"),
    "another vocabulary": settings("tokenizer.json", swap_two_words),
    "another chat template": lambda folder: (folder / "chat_template.jinja").write_text("{{ messages }}"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_checkpoint_is_refused_by_name(checkpoint_cache, base, folder, cause):
    FAULTS[cause](folder)
    write_manifest(folder, base)
    with pytest.raises(CheckpointError, match=cause) as refused:
        checkpoint_cache.inspect(str(folder))
    assert "mira" not in str(refused.value)


def test_files_must_match_a_manifest(checkpoint_cache, folder):
    (folder / "config.json").write_text("{}")
    with pytest.raises(CheckpointError, match=r"^The checkpoint .* config\.json has changed"):
        checkpoint_cache.inspect(str(folder))
    (folder / MANIFEST_FILE).unlink()
    with pytest.raises(CheckpointError, match=f"no {MANIFEST_FILE}"):
        checkpoint_cache.inspect(str(folder))


def test_only_configured_places_are_read(checkpoint_cache, base, folder, tmp_path):
    beside = shutil.copytree(folder, tmp_path / "store-2" / "b")
    (tmp_path / "store" / "link").symlink_to(beside)
    sources = beside, f"file://{beside}", tmp_path / "store/../store-2/b", tmp_path / "store/link", "memory://bucket/b"
    for source in (*sources, "memory://bucket/store/../b", "memory://bucket/store/b::memory://b"):
        with pytest.raises(CheckpointError, match="not inside"):
            checkpoint_cache.inspect(str(source))
    with pytest.raises(CheckpointError, match="not a folder"):
        checkpoint_cache.inspect(str(tmp_path / "store" / "absent"))


def test_a_copy_from_a_store_outlives_it_and_is_mended_from_it(checkpoint_cache, folder):
    fsspec.filesystem("memory").put(str(folder), "/bucket/store/b", recursive=True)
    stored = checkpoint_cache.inspect("memory://bucket/store/b")
    copy = checkpoint_cache.fetch(stored)
    (copy / "model.safetensors").write_bytes(b"damaged")
    assert hash_weights(checkpoint_cache.fetch(stored)) == hash_weights(folder)
    fsspec.filesystem("memory").rm("/bucket", recursive=True)
    assert checkpoint_cache.fetch(stored) == copy
    with pytest.raises(CheckpointError, match="not a folder"):
        checkpoint_cache.fetch(stored, afresh=True)
    checkpoint_cache.keep_only([])
    assert not list(copy.parent.iterdir())


def test_other_weights_cannot_take_a_checkpoint_s_place(checkpoint_cache, base, folder, tmp_path):
    stored = checkpoint_cache.inspect(str(folder))
    with pytest.raises(CheckpointError, match="for another model"):
        CheckpointCache(BaseCheckpoint(str(folder)), checkpoint_cache.stores, tmp_path / "other").fetch(stored)
    shutil.rmtree(folder)
    noisy_copy(Path(base), folder, seed=1)
    with pytest.raises(CheckpointError, match="changed since it was added"):
        checkpoint_cache.fetch(stored)
