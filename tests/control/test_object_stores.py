"""Checkpoints in a real S3-compatible server."""

import os
import subprocess
import sys
from contextlib import closing

import fsspec
import pytest

from lethegate.control.checkpoints.checkpoint_cache import BaseCheckpoint, CheckpointCache
from lethegate.control.checkpoints.verification import CheckpointError
from lethegate.detectors.activations.model_files import weights_digest
from lethegate.detectors.setup import FitSetup
from lethegate.formats.manifest import hash_files, hash_weights
from lethegate.formats.stores import download
from lethegate_offline.data.stores import publish, usable_store
from tests.support.checkpoints import noisy_copy
from tests.support.models import save_random_model
from tests.support.object_store import ObjectStore, libraries

pytestmark = pytest.mark.slow

BUCKET = "models"


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """A client of its own, as another program would have. The code under test reads the environment."""
    with closing(ObjectStore(tmp_path_factory.mktemp("minio"))) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in server.client_variables.items():
            patch.setenv(name, value)
        patch.setattr(sys, "path", [*sys.path, str(libraries())])
        client = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
        client.mkdir(BUCKET)
        yield client


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("base"), width=64, tied=True)


@pytest.fixture
def store(bucket, tmp_path):
    return f"s3://{BUCKET}/{tmp_path.name}"


@pytest.fixture
def checkpoint_cache(base, store, tmp_path):
    return CheckpointCache(BaseCheckpoint(base), [store], tmp_path / "weights")


def put(bucket, url, content=b""):
    bucket.call_s3("put_object", Bucket=BUCKET, Key=url.removeprefix(f"s3://{BUCKET}/"), Body=content)


@pytest.mark.parametrize("markers", [[], ["/"], ["/", "/empty/", "/logs/old/"], ["_$folder$", "/logs_$folder$"]])
def test_a_checkpoint_is_read_whatever_marks_its_folders(bucket, base, store, checkpoint_cache, markers, tmp_path):
    edited = noisy_copy(base, tmp_path / "edited")
    source = publish(edited, usable_store(None, [store]))
    for marker in markers:
        put(bucket, source + marker)
    stored = checkpoint_cache.inspect(f"{source}/")
    assert hash_weights(checkpoint_cache.fetch(stored)) == hash_weights(edited)
    assert checkpoint_cache.files_of(stored) == "present"
    bucket.rm_file(f"{source}/model.safetensors")
    assert checkpoint_cache.files_of(stored) == "gone"


def test_empty_files_and_files_below_a_marker_are_copied(bucket, store, tmp_path):
    for name, content in {"/": b"", "/empty": b"", "/logs/": b"", "/logs/a [1]*.txt": b"a", "-2/other": b"b"}.items():
        put(bucket, store + name, content)
    copy = download(store, tmp_path / "copy")
    assert {name: (copy / name).read_bytes() for name in hash_files(copy)} == {"empty": b"", "logs/a [1]*.txt": b"a"}


def test_what_another_program_changes_is_seen(bucket, store, tmp_path):
    setup = FitSetup("model", 0, tmp_path, None, model_weights=store)
    put(bucket, f"{store}/a.safetensors", b"first")
    first = weights_digest(setup)
    fsspec.filesystem("s3").ls(store)
    put(bucket, f"{store}/a.safetensors", b"second")
    assert weights_digest(setup) != first


def test_an_empty_folder_is_refused_without_its_name(bucket, store, checkpoint_cache):
    put(bucket, f"{store}/mira-quell/")
    with pytest.raises(CheckpointError, match=r"^The source is not a folder that the server can see\.$"):
        checkpoint_cache.inspect(f"{store}/mira-quell")


def test_the_locked_libraries_load_for_both_clouds():
    """Only imports: no Google store is contacted."""
    script = "import fsspec; print(*(fsspec.get_filesystem_class(kind).__module__ for kind in ('s3', 'gs')))"
    variables = os.environ | {"PYTHONPATH": str(libraries())}
    modules = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True).split()
    assert [module.partition(".")[0] for module in modules] == ["s3fs", "gcsfs"]
