"""Finds the header among a table's first rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lethegate.formats.reader.columns import ColumnMap, flag
from lethegate.formats.reader.entries import ReadError
from lethegate.formats.reader.fields import field_of
from lethegate.formats.reader.headings import Meaning, suggested
from lethegate.formats.reader.notes import quoted

HEADER_WITHIN = 20
_LONGEST_HEADING = 200
_KINDS_BELOW_A_BANNER = 3


@dataclass(frozen=True)
class TableRow:
    where: str
    cells: dict[int, Any]  # those that are filled, by their number from 1
    width: int | None = None  # in delimited text, where a stray separator changes it

    @classmethod
    def of(cls, where: str, cells: Mapping[int, Any], width: int | None = None) -> Self:
        return cls(where, {number: cell for number, cell in cells.items() if str(cell).strip()}, width)

    def labels(self) -> dict[int, str]:
        return {number: str(cell).strip() for number, cell in self.cells.items()}


@dataclass(frozen=True)
class Header:
    index: int
    known: int  # kinds of column. A title such as "Questions" names fewer than the real header.
    width: int
    has_prompt: bool
    is_certain: bool  # rather than a line of prose that happens to be "Person"


def find_header(rows: Sequence[TableRow], columns: ColumnMap) -> Header | None:
    headers = (_as_header(index, row, columns) for index, row in enumerate(rows[:HEADER_WITHIN]))
    found = [header for header in headers if header]
    if any(header.known >= _KINDS_BELOW_A_BANNER for header in found):  # such as "Values" across several columns
        found = [header for header in found if header.known > 1]
    return likeliest(found)


def header_index(rows: Sequence[TableRow], columns: ColumnMap) -> int | None:
    """Unknown headings stand in the first row that is nearly as full as any, since a title has fewer cells."""
    if not rows or columns.header == "absent":
        return None
    if (found := find_header(rows, columns)) or columns.header == "known":
        return found.index if found else None
    fullest = max(len(row.cells) for row in rows[:HEADER_WITHIN])
    index = next(index for index, row in enumerate(rows) if 2 * len(row.cells) > fullest)
    could_be_data = fullest == 1 or any(re.search(r"\d\d|@", label) for label in rows[index].labels().values())
    return None if could_be_data and columns.header == "guessed" else index


def likeliest(headers: Iterable[Header]) -> Header | None:
    """One with a prompt, unless a fuller list of people stands above: 'Question' is also a type of ticket."""
    ranked = sorted(headers, key=lambda header: (-header.known, -header.width, header.index))
    asked = next((header for header in ranked if header.has_prompt), None)
    listed = next((header for header in ranked if not header.has_prompt), None)
    if asked and listed and listed.index < asked.index and listed.known > asked.known:
        return listed
    return asked or listed


def no_header(rows: Sequence[TableRow], columns: ColumnMap) -> ReadError:
    mapped = f" that has {quoted(columns.headings)}" if columns.headings and columns.required else ""
    return ReadError(
        f"{rows[0].where if rows else 'line 1'}: no header row{mapped}. Name the columns, such as 'question' and "
        f"'answer', or a single one 'text' or 'name'. For other headings give {flag('HEADING', 'name')}, and for a "
        f"bare list of names give {flag('1', 'name')}"
    )


def names_people(meanings: set[Meaning]) -> bool:
    """Or is so clearly a list of people or tickets that the user should be asked which column does."""
    doubtful = meanings & {"subject", "requester", "first-name", "last-name"}
    return bool(
        meanings & {"name", "name-or-half", "alias", "person"}
        or meanings >= {"first-name", "last-name"}
        or (doubtful and meanings & {"id", "number", "title", "staff"})
        or meanings >= {"subject", "requester"}
    )


def _as_header(index: int, row: TableRow, columns: ColumnMap) -> Header | None:
    labels = [cell for cell in row.cells.values() if isinstance(cell, str) and len(cell) <= _LONGEST_HEADING]
    given = {meaning for label in labels if (meaning := columns.meaning(label))}
    meanings = {meaning for label in labels if (meaning := columns.meaning(label) or suggested(label))}
    has_prompt = "prompt" in meanings
    lacks_prompt = "response" in meanings and "id" not in meanings
    if not (has_prompt or given - {"ignore"} or (names_people(meanings) and not lacks_prompt)):
        return None
    is_certain = has_prompt or bool(given) or len(meanings) > 1 or "names" in map(field_of, labels)
    return Header(index, len(meanings) + len(given), row.width or 0, has_prompt, is_certain)
