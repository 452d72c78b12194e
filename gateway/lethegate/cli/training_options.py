"""What `edit` and `finetune` share: flags made from settings classes, and the reading of example files."""

import argparse
from pathlib import Path
from typing import Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from lethegate.cli.terminal import note
from lethegate.formats.reader import FORMATS, Contents, read_file

Settings = TypeVar("Settings", bound=BaseModel)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="a Hugging Face model id or folder, which is never changed")
    add("--out", required=True, type=Path, metavar="DIR", help="the checkpoint to write; new or empty")
    add("--format", choices=FORMATS, help="of the example files (default: by suffix)")
    add("--encoding", default="utf-8", help="of those files, unless they start with a byte-order mark")
    add("--json", action="store_true", help="print the manifest")


def add_settings(parser: argparse.ArgumentParser, title: str, settings: type[BaseModel]) -> None:
    """One flag for each field. Values stay text here, and the class parses them."""
    add = parser.add_argument_group(title).add_argument
    for name, field in settings.model_fields.items():
        described = f"{field.description}" + ("" if field.default is None else f" (default: {field.default})")
        literals = [kind for kind in (field.annotation, *get_args(field.annotation)) if get_origin(kind) is Literal]
        if field.annotation is bool:
            add(_flag(name), action=argparse.BooleanOptionalAction, help=described)
        elif literals:
            add(_flag(name), choices=get_args(literals[0]), help=described)
        else:
            add(_flag(name), metavar=name.rpartition("_")[2].upper(), help=described)


def read_settings(args: argparse.Namespace, settings: type[Settings]) -> Settings:
    try:
        return settings(**{name: value for name in settings.model_fields if (value := getattr(args, name)) is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{_flag(str(first['loc'][0]))}: {first['msg']}") from error


def read_examples(path: Path | None, args: argparse.Namespace) -> Contents:
    if path is None:
        return Contents()
    contents = read_file(path, args.format, args.encoding)
    for text in contents.notes:
        note(f"{path}: {text}")
    return contents


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
