"""Whether a checkpoint folder can stand in for the base model. vLLM itself only warns about a missing tensor."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoTokenizer

from lethegate.formats.manifest import MANIFEST_FILE, Manifest

INDEX_FILE = "model.safetensors.index.json"
PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle")

_VALUES_AT_ONCE = 2**24
# These change nothing that the model computes.
_BOOKKEEPING = {"_name_or_path", "transformers_version", "dtype", "use_cache", "architectures", "pad_token_id"}
_TOKENISER_FILES = ("*token*.json", "*.model", "vocab.*", "merges.txt", "chat_template.*")
_TOKENISER_PROBE = " Zoë's  café\topened in 1987:\n\n“Naïve” ＡＢＣ 水车 🙂 x_y=12345"


class CheckpointError(ValueError):
    """Names files and tensors but no folder, whose name is the operator's and may be a person's."""


def verified_manifest(folder: Path) -> Manifest:
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.is_symlink():
            raise CheckpointError(f"{name} is a link, which could lead out of the store. Copy the file instead.")
        if path.suffix in PICKLES:
            raise CheckpointError(f"{name} is a pickle file. A checkpoint holds safetensors only.")
    if not (folder / MANIFEST_FILE).is_file():
        raise CheckpointError(f"There is no {MANIFEST_FILE}, so Lethegate did not make this checkpoint.")
    try:
        manifest = Manifest.read(folder)
        manifest.verify(folder)
    except ValueError as error:
        raise CheckpointError(str(error).replace(f"{folder}/", "").replace(str(folder), "The checkpoint")) from None
    return manifest


def check_against_base(folder: Path, base: Path, tokenizer: str | None, trust_remote_code: bool) -> None:
    """The checkpoint's files are read with the base model's classes, so none of its own code runs."""
    try:
        _check_tensors(folder, base)
        _check_config(folder, AutoConfig.from_pretrained(base, trust_remote_code=trust_remote_code))
        if _tokeniser_files(folder) != _tokeniser_files(base):  # saving a tokeniser again can change its bytes
            served = AutoTokenizer.from_pretrained(tokenizer or base, trust_remote_code=trust_remote_code)
            _check_tokeniser(folder, served)
    except CheckpointError:
        raise
    except Exception as error:  # the tokenizers library raises plain Exceptions
        cause = str(error).replace(str(folder), "the checkpoint")
        raise CheckpointError(f"Its configuration or tokeniser cannot be read: {cause}") from None


def _check_tensors(folder: Path, base: Path) -> None:
    wanted, found = _shapes(base), _shapes(folder)
    for name in sorted(wanted.keys() | found.keys()):
        if name not in found:
            raise CheckpointError(f"The tensor {name} is missing.")
        if name not in wanted:
            raise CheckpointError(f"The served model has no tensor {name}.")
        if found[name] != wanted[name]:
            raise CheckpointError(f"The tensor {name} has shape {found[name]}, not {wanted[name]}.")
    for path in _weight_files(folder):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                parts = file.get_tensor(name).flatten().split(_VALUES_AT_ONCE)
                if not all(part.float().isfinite().all() for part in parts):
                    raise CheckpointError(f"The tensor {name} holds NaN or an infinity.")


def _shapes(folder: Path) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    for path in _weight_files(folder):
        try:
            with safe_open(path, "pt") as file:
                own = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise CheckpointError(f"{path.name} is not a whole safetensors file: {error}") from None
        if twice := own.keys() & shapes.keys():
            raise CheckpointError(f"The tensor {min(twice)} is in two files.")
        shapes |= own
    return shapes


def _weight_files(folder: Path) -> list[Path]:
    """Those that vLLM and Transformers would both read."""
    present = {path.name for path in folder.glob("*.safetensors")}
    listed = {"model.safetensors"}
    if (folder / INDEX_FILE).exists():
        listed = set(json.loads((folder / INDEX_FILE).read_bytes())["weight_map"].values())
    if absent := listed - present:
        raise CheckpointError(f"{min(absent)} is missing.")
    if (folder / MANIFEST_FILE).exists() and (strays := present - listed):
        raise CheckpointError(f"{min(strays)} is no part of the model's weights.")
    return [folder / name for name in sorted(listed)]


def _check_config(folder: Path, base: Any) -> None:
    fields = json.loads((folder / "config.json").read_bytes())
    if fields.get("model_type") != base.model_type:
        raise CheckpointError(f"config.json has another type of model than the served {base.model_type}.")
    own, wanted = type(base).from_dict(fields).to_dict(), base.to_dict()
    for name in sorted((own.keys() | wanted.keys()) - _BOOKKEEPING):
        if own.get(name) != wanted.get(name):
            raise CheckpointError(
                f"config.json sets {name} to {own.get(name)}, and the served model {wanted.get(name)}."
            )


def _tokeniser_files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for pattern in _TOKENISER_FILES for path in folder.glob(pattern)}


def _check_tokeniser(folder: Path, base: Any) -> None:
    own = type(base).from_pretrained(folder)
    differences = {
        "vocabulary": own.get_vocab() != base.get_vocab(),
        "chat template": own.chat_template != base.chat_template,
        "way of splitting text": own.encode(_TOKENISER_PROBE) != base.encode(_TOKENISER_PROBE),
    }
    for part, differs in differences.items():
        if differs:
            raise CheckpointError(f"Its tokeniser has another {part} than the served model's.")
