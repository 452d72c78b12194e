import json
import shutil
from pathlib import Path

import pytest

from lethegate.formats.manifest import MANIFEST_FILE, Manifest, hash_weights

SAMPLE = Path(__file__).with_name("manifest-format-1.json")


@pytest.fixture
def checkpoint(tmp_path):
    shutil.copy(SAMPLE, tmp_path / MANIFEST_FILE)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_text("weights")
    return tmp_path


def test_a_stored_manifest_of_format_1_is_read_and_written_unchanged(checkpoint):
    manifest = Manifest.read(checkpoint)
    manifest.verify(checkpoint)
    assert (manifest.method, manifest.forget_set_ids, manifest.audits[0].passed) == ("fdcu", ["fs_1"], True)
    assert manifest.weights_sha256 == hash_weights(checkpoint) == manifest.audits[0].weights_sha256
    manifest.write(checkpoint)
    assert (checkpoint / MANIFEST_FILE).read_text() == SAMPLE.read_text()


@pytest.mark.parametrize(
    "name, content, fault",
    [
        ("model.safetensors", "Weights", "has changed"),
        ("config.json", None, "is missing"),
        ("a.bin", "", "is not listed"),
    ],
)
def test_verifying_names_the_file_at_fault(name, content, fault, checkpoint):
    (checkpoint / name).unlink() if content is None else (checkpoint / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name} {fault}"):
        Manifest.read(checkpoint).verify(checkpoint)


def test_the_weights_hash_covers_every_shard_and_nothing_else(checkpoint):
    before = hash_weights(checkpoint)
    (checkpoint / "config.json").write_text("[]")
    assert hash_weights(checkpoint) == before
    (checkpoint / "model-2.safetensors").write_text("")
    assert hash_weights(checkpoint) != before


@pytest.mark.parametrize(
    "change, cause", [({"format": 2}, "has format 2"), ({"files": {"a": "b"}}, "files.a"), ({"extra": 1}, "extra")]
)
def test_other_formats_and_wrong_fields_are_refused(change, cause, checkpoint):
    (checkpoint / MANIFEST_FILE).write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        Manifest.read(checkpoint)
