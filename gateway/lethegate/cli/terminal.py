"""What the client commands share: their options, and output in which a user's text stays text."""

import argparse
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel
from rich.cells import cell_len

from lethegate.client import DEFAULT_URL, URL_VARIABLE
from lethegate.formats.state_dir import ADMIN_KEY_VARIABLE, DEFAULT_STATE_DIR, STATE_DIR_VARIABLE

# Control characters, direction overrides, line separators and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def add_client_options(parser: argparse.ArgumentParser, several: bool = False) -> None:
    add_server_options(parser, several)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_server_options(parser: argparse.ArgumentParser, several: bool = False) -> None:
    """With `several`, --url and --state-dir are lists."""
    action, each = ("append", "; repeat for each") if several else ("store", "")
    parser.add_argument("--url", action=action, help=f"the server{each} (default: ${URL_VARIABLE}, else {DEFAULT_URL})")
    parser.add_argument(
        "--state-dir",
        action=action,
        type=Path,
        metavar="DIR",
        help=f"where the admin key is, unless ${ADMIN_KEY_VARIABLE} is set{each} "
        f"(default: ${STATE_DIR_VARIABLE}, else ./{DEFAULT_STATE_DIR})",
    )


def location(source: str) -> str:
    """A URL, or a folder as the server would name it, whose working folder is not this command's."""
    return str(Path(source).resolve()) if source and Path(source).is_dir() else source.rstrip("/")


def escape(text: str) -> str:
    """Spells out what a terminal would act on."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return escape(" ".join(line.strip() for line in text.split("\n")))


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding
    print(escape(text).encode(encoding, "backslashreplace").decode(encoding))


def note(text: str) -> None:
    print(escape(text), file=sys.stderr)


def print_json(body: BaseModel) -> None:
    print(body.model_dump_json(indent=2, ensure_ascii=True).replace("\x7f", r"\u007f"))


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Aligns columns, and never wraps or cuts a cell, so that an id can be copied or piped."""
    cells = [[escape(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def moment(at: datetime) -> str:
    return at.isoformat(" ", "seconds")
