"""Reads an SAE's settings and tensors from a sae-lens folder or release. sae-lens is imported only when needed."""

import json
import os
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lethegate.detectors.errors import FitError

if TYPE_CHECKING:
    from torch import Tensor

CONFIG_FILE = "cfg.json"
WEIGHTS_FILE = "sae_weights.safetensors"
SCALER_FILE = "activation_scaler.json"


def read_config(source: str) -> dict[str, Any]:
    """The SAE's settings, in the layout of sae-lens 6."""
    folder = Path(source)
    if folder.is_dir() and not ((folder / CONFIG_FILE).is_file() and (folder / WEIGHTS_FILE).is_file()):
        raise FitError(f"{source} is not a sae-lens folder: it needs {CONFIG_FILE} and {WEIGHTS_FILE}.")
    release = None if folder.is_dir() else _release(source)
    try:
        if release:
            from sae_lens.loading.pretrained_sae_loaders import load_sae_config_from_huggingface

            _prefer_cached_shapes()
            return load_sae_config_from_huggingface(*release)
        config = json.loads((folder / CONFIG_FILE).read_text())
        if "metadata" not in config:
            from sae_lens.loading.pretrained_sae_loaders import handle_config_defaulting

            config = handle_config_defaulting(config)
        config["d_in"] = int(config["d_in"])
        if (folder / SCALER_FILE).is_file():
            config["scaling_factor"] = json.loads((folder / SCALER_FILE).read_text())["scaling_factor"]
        return config
    except Exception as error:
        raise FitError(f"Cannot read the settings of the SAE {source}: {error!r}") from error


def read_sae(source: str) -> tuple[dict[str, Any], "dict[str, Tensor]"]:
    """Settings and tensors. Nothing is unpickled but tensors."""
    from safetensors.torch import load_file

    config = read_config(source)
    try:
        if Path(source).is_dir():
            return config, load_file(Path(source) / WEIGHTS_FILE)
        from sae_lens import SAE

        os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"  # some of its loaders call torch.load
        sae = SAE.from_pretrained(*_release(source))
        return sae.cfg.to_dict(), sae.state_dict()
    except Exception as error:
        raise FitError(f"Cannot read the weights of the SAE {source}: {error!r}") from error


def hook_layer(config: dict[str, Any]) -> int | None:
    """The decoder layer whose output the SAE says it reads, if it says."""
    hook = config.get("metadata", {}).get("hook_name")
    if not hook:
        return None
    found = re.fullmatch(r"(?:.*\.)?(?:blocks|layers|h)\.(\d+)(?:\.(hook_resid_post|hook_resid_pre|output))?", hook)
    if not found:
        raise FitError(f"The SAE reads {hook}. The gate needs one that reads the residual stream between layers.")
    return int(found[1]) - (found[2] == "hook_resid_pre")


@cache
def _prefer_cached_shapes() -> None:
    """For Gemma Scope 2, sae-lens reads the tensors' shapes from the Hub, past the cache and HF_HUB_OFFLINE."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from sae_lens.loading import pretrained_sae_loaders as loaders
    from safetensors import safe_open

    from_hub = loaders.get_safetensors_tensor_shapes

    def shapes(repo_id: str, filename: str) -> dict[str, list[int]]:
        path = try_to_load_from_cache(repo_id, filename)
        if not isinstance(path, str):
            if not constants.HF_HUB_OFFLINE:
                return from_hub(repo_id, filename)  # so that an SAE for another model is refused before its download
            path = hf_hub_download(repo_id, filename)  # raises the Hub client's own explanation
        with safe_open(path, "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118

    loaders.get_safetensors_tensor_shapes = shapes


def _release(source: str) -> tuple[str, str]:
    release, _, sae_id = source.partition("/")
    if sae_id and release.strip(".~"):
        from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

        if known := get_pretrained_saes_directory().get(release):
            if sae_id not in known.saes_map:
                raise FitError(f"The release {release} has no SAE {sae_id}. One of its ids is {min(known.saes_map)}.")
            return release, sae_id
    raise FitError(f"The SAE {source} is neither a folder nor a sae-lens release, written as RELEASE/SAE_ID.")
