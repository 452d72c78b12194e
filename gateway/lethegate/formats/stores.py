"""Copies a checkpoint out of a store, which is a folder or an fsspec URL."""

import shutil
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import fsspec

_FOLDER_MARKERS = ("/", "_$folder$")  # the second is Hadoop's
_INSTALL = 'The extra "stores" brings the libraries for s3:// and gs://'


class StoreError(ValueError):
    """The message never quotes the source, whose name may be a person's."""


def list_files(url: str) -> tuple[fsspec.AbstractFileSystem, str, list[str]]:
    """The store, the folder's path in it, and the paths of the files that are below that now.

    Object stores have no folders. Consoles and copying tools make an empty object for each, and those are left out.
    """
    system, root = fsspec.url_to_fs(url)
    system.invalidate_cache()  # fsspec would keep a listing for as long as the server runs
    names = system.find(root)
    folders = {root, *(str(parent) for name in names for parent in PurePosixPath(name).parents)}
    return system, root, [name for name in names if name not in folders and not name.endswith(_FOLDER_MARKERS)]


def holds_files(source: str, names: Collection[str]) -> bool | None:
    """Whether each is there, whatever it holds. None if the store does not say."""
    try:
        if "://" not in source:
            return all(Path(source, name).is_file() for name in names)
        _, root, found = list_files(source)
        return {name.removeprefix(root).lstrip("/") for name in found} >= set(names)
    except FileNotFoundError:
        return False
    except Exception:  # each store's library has its own
        return None


def download(source: str, folder: Path) -> Path:
    """Creates `folder`, which must be a resolved path. Raises `StoreError` or `OSError`."""
    if "://" not in source:
        return shutil.copytree(source, folder, symlinks=True, copy_function=shutil.copyfile)
    try:
        system, root, names = list_files(source)
        for name in names:
            target = folder / name.removeprefix(root).lstrip("/")
            if not target.resolve().is_relative_to(folder):
                raise StoreError("The store lists a file outside the checkpoint's folder.")
            target.parent.mkdir(parents=True, exist_ok=True)
            system.get_file(name, str(target))
    except (StoreError, OSError):
        raise
    except Exception as error:  # each store's library has its own, and may quote the folder
        cause = f"{error}. {_INSTALL}" if isinstance(error, ImportError) else type(error).__name__
        raise StoreError(f"The store cannot be read: {cause}.") from None
    return folder
