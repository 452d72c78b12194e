"""Moves checkpoints between the work folder and a server's stores, which are folders or fsspec URLs."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from lethegate.formats.checkpoints import Checkpoint
from lethegate.formats.drafts import drafted
from lethegate.formats.manifest import MANIFEST_FILE, Manifest
from lethegate.formats.stores import download


class MissingCheckpointError(ValueError):
    """Its files are not where the server has them on record."""


def local_folder(checkpoint: Checkpoint, downloads: Path) -> Path:
    """The checkpoint's own folder, or its copy in `downloads` if the store is a URL."""
    files, path = url_to_fs(checkpoint.source)
    if not files.exists(f"{path}/{MANIFEST_FILE}"):
        raise MissingCheckpointError(
            f"Checkpoint {checkpoint.id} is not at {checkpoint.source}. Is that store mounted here?"
        )
    if isinstance(files, LocalFileSystem):
        return Path(path)
    if not (folder := downloads.resolve() / checkpoint.id).exists():
        with drafted(folder) as draft:
            download(checkpoint.source, draft)
    return folder


def usable_store(wanted: str | None, stores: Sequence[str]) -> str:
    """One of the server's `stores`, by default its first, once a file has been written there and removed."""
    if (store := wanted or stores[0]) not in stores:
        raise ValueError(f"The server takes checkpoints only from {', '.join(stores)}.")
    try:
        files, path = url_to_fs(store)
        if isinstance(files, LocalFileSystem) and not files.isdir(path):
            raise FileNotFoundError("there is no such folder. Is that store mounted here?")
        files.pipe_file(trial := f"{path}/.trial-{secrets.token_hex(4)}", b"")
        files.rm_file(trial)
    except Exception as error:  # each store's library has its own
        raise ValueError(f"Cannot write to the store {store}: {error}") from error
    return store


def publish(folder: Path, store: str) -> str:
    """Copies a checkpoint to a folder named after its weights. The manifest goes last: without it, nothing is added."""
    manifest = Manifest.read(folder)
    location = f"{store.rstrip('/')}/{manifest.weights_sha256[:12]}"
    files, path = url_to_fs(location)
    files.makedirs(path, exist_ok=True)
    # A killed run may have got as far as adding it, and the server may be reading the weights now.
    copied = files.exists(f"{path}/{MANIFEST_FILE}")
    for name in [*([] if copied else manifest.files), MANIFEST_FILE]:
        files.put_file(str(folder / name), f"{path}/{name}")
    return location
