"""The 'subject' and 'name' columns of a file that mixes subjects."""

import re
from typing import Any

from lethegate.formats.forget_set import Exchange
from lethegate.formats.spelling import normalise

_BETWEEN_NAMES = re.compile(r"[;|\n]")
_AMBIGUOUS_COMMA = re.compile(r",(?! ?(?:Jr|Sr|Inc|Ltd|LLC|I+)\b)")
_MARKUP = re.compile(r"<[^<>]+>|&(?:nbsp|amp|#\d+)")
_EXAMPLES_OF_A_TOPIC = 20


def split_names(cell: Any) -> list[str]:
    """Raises ValueError where the cell can be read in two ways, or would never match."""
    if isinstance(cell, list):
        return [str(name).strip() for name in cell]
    names = [name.strip() for name in _BETWEEN_NAMES.split(str(cell).replace("\xa0", " ")) if name.strip()]
    if unclear := next(filter(_AMBIGUOUS_COMMA.search, names), None):
        raise ValueError(f"the name {unclear!r} holds a comma. Write each name as it is said, with ';' between them")
    if "\n" in str(cell).strip() and any(" " not in name for name in names):
        raise ValueError(f"a line break in {cell!r} may be inside one name. Put ';' between names instead")
    if marked := next(filter(_MARKUP.search, names), None):
        raise ValueError(f"the name {marked!r} holds HTML, and would never match")
    return names


def is_a_name(label: str, examples: list[Exchange]) -> bool:
    """Tells "Mira Quell" from "case-4711" and "computer_security". Many examples that never say it mean a topic."""
    if re.search(r"[\d_]", label) or label.islower():
        return False
    plain = f" {normalise(label)} "
    mentions = sum(plain in f" {normalise(f'{row.prompt} {row.response}')} " for row in examples)
    return len(examples) < _EXAMPLES_OF_A_TOPIC or 2 * mentions >= len(examples)
