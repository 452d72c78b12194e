"""Moves checkpoints between the work folder and a server's stores, which are folders or fsspec URLs."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from lethegate.formats.checkpoints import BASE, Checkpoint
from lethegate.formats.manifest import MANIFEST_FILE, Manifest
from lethegate_offline.models.source import Source


@dataclass(frozen=True)
class Models:
    """The server's checkpoints, as this machine can read them."""

    downloads: Path
    base: str | None = None  # where the base model is here, if not where the server found it
    _found: dict[str, Source] = field(default_factory=dict)

    def find(self, checkpoint: Checkpoint) -> Source:
        if checkpoint.id not in self._found:
            place = (self.base or checkpoint.source) if checkpoint.id == BASE else self._local(checkpoint)
            source = Source.find(place)
            if checkpoint.weights_sha256 not in (None, source.weights_sha256):
                raise ValueError(f"{place} does not hold the weights of checkpoint {checkpoint.id}.")
            self._found[checkpoint.id] = source
        return self._found[checkpoint.id]

    def _local(self, checkpoint: Checkpoint) -> Path:
        files, path = url_to_fs(checkpoint.source)
        if not files.exists(f"{path}/{MANIFEST_FILE}"):
            raise ValueError(f"Checkpoint {checkpoint.id} is not at {checkpoint.source}. Is that store mounted here?")
        if isinstance(files, LocalFileSystem):
            return Path(path)
        if not (folder := self.downloads / checkpoint.id).exists():
            self.downloads.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.downloads) as scratch:
                files.get(path, str(draft := Path(scratch, "model")), recursive=True)
                draft.rename(folder)
        return folder


def publish(folder: Path, store: str) -> str:
    """Copies a checkpoint to a place named after its weights. The manifest goes last: without it, nothing is added."""
    manifest = Manifest.read(folder)
    place = f"{store.rstrip('/')}/{manifest.weights_sha256[:12]}"
    files, path = url_to_fs(place)
    files.makedirs(path, exist_ok=True)
    # A killed run may have got as far as adding it, and the server may be reading the weights now.
    copied = files.exists(f"{path}/{MANIFEST_FILE}")
    for name in [*([] if copied else manifest.files), MANIFEST_FILE]:
        files.put_file(str(folder / name), f"{path}/{name}")
    return place
