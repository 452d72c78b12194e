"""Finds a model's files where vLLM put them, and digests the weights up to the tap without loading the model."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from blake3 import blake3
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.file_download import repo_folder_name
from safetensors import SafetensorError, safe_open

from lethegate.detectors.errors import FitError
from lethegate.detectors.setup import FitSetup
from lethegate.formats.stores import list_files

INDEX_FILE = "model.safetensors.index.json"

_OTHER_WEIGHTS = (".bin", ".pt", ".pth", ".gguf", ".tensors")
_VALUES_AT_ONCE = 2**20
_LAYER = re.compile(r"(?:^|\.)(?:layers|blocks|h)\.(\d+)\.")
_FINAL_NORM = re.compile(r"(?:^|(?:model|transformer|backbone|decoder)\.)(?:norm|norm_f|ln_f|final_layer_?norm)\.\w+$")
_OUTPUT_HEAD = re.compile(r"(?:^|\.)(?:lm_head|embed_out)\.")
_EMBEDDING = re.compile(r"embed(?!_out)|wte")


class MissingWeightsError(FitError):
    """They may not have been downloaded yet."""


def read_model_config(setup: FitSetup) -> dict[str, Any]:
    """As written, since Transformers does not know every architecture that vLLM does."""
    path = _config_file(setup)
    return json.loads(path.read_bytes()) if path.is_file() else {}


def weights_digest(setup: FitSetup) -> str:
    """The same for two checkpoints whose tensors up to the tap hold the same values, however they are stored.

    Weights that are not in local safetensors files are identified whole, so a change to any layer changes the digest.
    """
    if "://" in setup.model_weights:
        return _combine(_object_versions(setup.model_weights))
    place = _weights_place(setup)
    if files := _safetensors_files(place):
        digests = {k: v for path in files for k, v in _tensor_digests(path, setup.layer, _version(path)).items()}
        if any(map(_EMBEDDING.search, digests)):  # otherwise the head is the embedding too
            digests = {name: digest for name, digest in digests.items() if not _OUTPUT_HEAD.search(name)}
        return _combine(digests)
    files = [place] if place.is_file() else [path for path in place.glob("*") if path.suffix in _OTHER_WEIGHTS]
    if not files:
        raise MissingWeightsError(f"The weights of {setup.model} are not in {place}.")
    return _combine({path.name: _file_digest(path, _version(path)) for path in files})


def _config_file(setup: FitSetup) -> Path:
    if (local := Path(setup.model)).exists():
        return (local if local.is_dir() else local.parent) / "config.json"
    try:
        return Path(hf_hub_download(setup.model, "config.json", revision=setup.revision, token=setup.hf_token))
    except (OSError, ValueError) as error:
        raise FitError(f"Cannot read the configuration of {setup.model}: {error}") from error


def _weights_place(setup: FitSetup) -> Path:
    if (local := Path(setup.model_weights or setup.model)).exists():
        return local
    # vLLM keeps the configuration in the hub's own cache, and only the weights under --download-dir.
    cache, commit = Path(setup.download_dir or constants.HF_HUB_CACHE).expanduser(), _config_file(setup).parent.name
    return cache / repo_folder_name(repo_id=setup.model, repo_type="model") / "snapshots" / commit


def _safetensors_files(folder: Path) -> list[Path]:
    present = sorted(folder.glob("*.safetensors"))
    listed = {"model.safetensors"}
    if (folder / INDEX_FILE).is_file():
        listed = set(json.loads((folder / INDEX_FILE).read_bytes())["weight_map"].values())
    return [path for path in present if path.name in listed] or present


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


@lru_cache(1024)
def _tensor_digests(path: Path, layer: int, version: object) -> dict[str, str]:
    digests = {}
    try:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                if int(found[1]) <= layer if (found := _LAYER.search(name)) else not _FINAL_NORM.search(name):
                    digests[name] = _tensor_digest(file.get_tensor(name))
    except SafetensorError as error:
        raise FitError(f"{path.name} is not a whole safetensors file: {error}") from error
    return digests


def _tensor_digest(tensor: torch.Tensor) -> str:
    digest = blake3(str(list(tensor.shape)).encode())
    for values in tensor.flatten().split(_VALUES_AT_ONCE):
        is_half = values.dtype in (torch.bfloat16, torch.float16)
        digest.update((values.float() if is_half else values).view(torch.uint8).numpy().data)
    return digest.hexdigest()


@lru_cache(1024)
def _file_digest(path: Path, version: object) -> str:
    return blake3().update_mmap(path).hexdigest()


def _object_versions(url: str) -> dict[str, str]:
    """A store gives each object a new key when it is overwritten."""
    try:
        system, root, files = list_files(url)
        names = [name for name in files if name.endswith((".safetensors", *_OTHER_WEIGHTS))]
        versions = {name.removeprefix(root): system.ukey(name) for name in names}
    except (OSError, ImportError, ValueError) as error:
        cause = error if isinstance(error, ImportError) else type(error).__name__  # a URL may hold a credential
        raise FitError(f"Cannot list the model's weights in their store: {cause}.") from None
    if not versions:
        raise MissingWeightsError("The model's store lists no weights.")
    return versions


def _combine(digests: dict[str, str]) -> str:
    return blake3(json.dumps(digests, sort_keys=True).encode()).hexdigest()
