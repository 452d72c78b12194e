"""Where checkpoints may come from, and this replica's own verified copies of them.

The engine loads only a copy, so nothing that happens in a store after the check can change what is served. A copy is
the checkpoint's weights beside the base model's configuration and tokeniser.
"""

import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download, try_to_load_from_cache

from lethegate.control.checkpoints.verification import (
    INDEX_FILE,
    PICKLES,
    CheckpointError,
    check_against_base,
    verified_manifest,
)
from lethegate.formats.checkpoints import Files
from lethegate.formats.drafts import draft_in, move_into_place, remove_drafts
from lethegate.formats.manifest import MANIFEST_FILE, hash_weights
from lethegate.formats.stores import StoreError, download, holds_files
from lethegate.store.checkpoints import CheckpointRecord

_MODEL_FILES = ["*.safetensors", "*.json", "*.jinja", "*.txt", "*.model", "*.py"]


@dataclass(frozen=True)
class BaseCheckpoint:
    """What `lethegate serve` was given."""

    name: str
    revision: str | None = None
    tokenizer: str | None = None
    download_dir: str | None = None
    trust_remote_code: bool = False
    hf_token: bool | str | None = field(default=None, repr=False)

    @property
    def source(self) -> str:
        return str(self.folder) if Path(self.name).is_dir() or self.revision else self.name

    @cached_property
    def folder(self) -> Path:
        if Path(self.name).is_dir():
            return Path(self.name).resolve()
        # The revision that was loaded, not the hub's newest.
        config = try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        revision = Path(config).parent.name if isinstance(config, str) else self.revision
        files: dict[str, Any] = {"allow_patterns": _MODEL_FILES, "ignore_patterns": "*/*", "token": self.hf_token}
        return Path(snapshot_download(self.name, revision=revision, cache_dir=self.download_dir, **files))

    @cached_property
    def weights_sha256(self) -> str:
        if not any(self.folder.glob("*.safetensors")):
            raise CheckpointError("The served model is not in safetensors files, so its weights cannot be swapped.")
        return hash_weights(self.folder)


class CheckpointCache:
    """Methods block, and raise `CheckpointError`."""

    def __init__(self, base: BaseCheckpoint, stores: Sequence[str], folder: Path) -> None:
        self.base, self._folder = base, folder.resolve()
        self.stores = [_located(store) for store in stores]
        remove_drafts(self._folder)

    def inspect(self, source: str) -> CheckpointRecord:
        source = self._permitted(source)
        with self._draft() as draft:
            return self._checked(source, download(source, draft) if "://" in source else Path(source))

    def fetch(self, stored: CheckpointRecord | None, afresh: bool = False) -> Path:
        """The folder to load; None stands for the base model. Without `afresh`, an intact copy spares the store."""
        if stored is None:
            if self.base.weights_sha256 != hash_weights(self.base.folder):
                raise CheckpointError("The base model's files have changed. Restart the server.")
            return self.base.folder
        if stored.base_sha256 != self.base.weights_sha256:
            raise CheckpointError(f"Checkpoint {stored.id} was added for another model than the one being served.")
        copy = self._folder / stored.id
        if afresh or not _holds(copy, stored):
            with self._draft() as draft:
                download(self._permitted(stored.source), draft)
                if self._checked(stored.source, draft).manifest.weights_sha256 != stored.manifest.weights_sha256:
                    raise CheckpointError(f"The weights of checkpoint {stored.id} have changed since it was added.")
                if not _holds(copy, stored):
                    self._add_base_files(draft)
                    shutil.rmtree(copy, ignore_errors=True)
                    move_into_place(draft, copy)
        return copy

    def files_of(self, stored: CheckpointRecord) -> Files:
        """A look at their names, which reads none of them."""
        try:
            source = self._permitted(stored.source)
        except CheckpointError:  # the server no longer has that store
            return "gone"
        are_there = holds_files(source, [MANIFEST_FILE, *stored.manifest.files])
        return "unknown" if are_there is None else "present" if are_there else "gone"

    def has_copy(self, checkpoint_id: str) -> bool:
        return (self._folder / checkpoint_id).is_dir()

    def keep_only(self, ids: Collection[str]) -> None:
        for copy in self._folder.glob("[!.]*"):
            if copy.name not in ids:
                shutil.rmtree(copy, ignore_errors=True)

    def _permitted(self, source: str) -> str:
        if not source.isprintable():
            raise CheckpointError("A source should hold no control characters.")
        source = _located(source)
        # "::" would chain another file system in front of the store's.
        is_plain = "::" not in source and ".." not in source.split("/")
        if not (is_plain and any(source.startswith(f"{store}/") for store in self.stores)):
            raise CheckpointError("The source is not inside one of the server's checkpoint stores.")
        return source

    def _checked(self, source: str, folder: Path) -> CheckpointRecord:
        if not folder.is_dir():
            raise CheckpointError("The source is not a folder that the server can see.")
        base, manifest = self.base, verified_manifest(folder)
        stored = CheckpointRecord.new(source, manifest, base.weights_sha256)
        check_against_base(folder, base.folder, base.tokenizer, base.trust_remote_code)
        return stored

    def _add_base_files(self, draft: Path) -> None:
        draft.chmod(0o700)  # a read-only store's mode came with the copy
        for path in draft.iterdir():
            if path.is_file() and not _is_weights(path):
                path.unlink()
        for path in self.base.folder.iterdir():
            if path.is_file() and not _is_weights(path) and path.name != MANIFEST_FILE and path.suffix not in PICKLES:
                shutil.copyfile(path, draft / path.name)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        try:
            with draft_in(self._folder) as draft:
                yield draft
        except StoreError as error:
            raise CheckpointError(str(error)) from None
        except shutil.Error as error:
            cause = error.args[0][0][2].partition(":")[0]
            raise CheckpointError(f"The checkpoint could not be copied: {cause}.") from None
        except OSError as error:
            cause = error.strerror or type(error).__name__
            raise CheckpointError(f"The checkpoint could not be read or copied: {cause}.") from None


def _located(place: str) -> str:
    place = place.removeprefix("file://")
    return place.rstrip("/") if "://" in place else os.path.realpath(place)


def _is_weights(path: Path) -> bool:
    return path.suffix == ".safetensors" or path.name == INDEX_FILE


def _holds(copy: Path, stored: CheckpointRecord) -> bool:
    return any(copy.glob("*.safetensors")) and hash_weights(copy) == stored.manifest.weights_sha256
