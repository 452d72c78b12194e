"""Rewrites a table's rows under the usual headings, with each person's id and all that is to be listed for them."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, get_args

import regex

from lethegate.formats.reader.cells import words
from lethegate.formats.reader.columns import ColumnMap, flag
from lethegate.formats.reader.entries import Entry, FileRow, HeadedRows, IgnoredField, Omission, ReadError
from lethegate.formats.reader.fields import Field, field_of, keyword
from lethegate.formats.reader.headings import Meaning, PersonField
from lethegate.formats.reader.layout import Layout, settle
from lethegate.formats.reader.subjects import split_names

Cells = dict[Meaning, list[tuple[str, Any]]]  # a row's filled cells about its person, each with its label

_PERSON_FIELDS, _FIELDS = get_args(PersonField), get_args(Field)
_EMAIL = re.compile(r"(?<![\w.+%'-])\w[\w.+%'-]*@[\w-]+(?:\.[\w-]+)+")
_PHONE = re.compile(r"[+(]{0,2}\d[\d ().\u2010-\u2015/-]*\d")
_PHONE_DIGITS = range(7, 18)  # E.164 allows 15, and '00' may lead them
_NOTHING = re.compile(r"[\W_]*|n/a|n\.a\.|unknown|not (?:given|provided|known)", re.IGNORECASE)
_NO_NAME = re.compile(r"\W*(?:none|null|nan|tb[cd]|anonymous|redacted|deleted|withheld)\W*", re.IGNORECASE)
_NO_CONTACT = re.compile(r"na|none|null|nan|tbd|yes|no|true|false|[01]", re.IGNORECASE)
_NO_ID = re.compile(r"none|null|nan", re.IGNORECASE)
_IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}([ ,.'])\d{3}(?:\1\d{3})*")
_SPOILT = re.compile(r"#(?:N/A|[A-Z/0]+[!?])|\d(?:[.,]\d+)?[eE]\+\d+")  # by a spreadsheet: an error, or 4.51E+11
_FAMILY_NAME_FIRST = regex.compile(r"[\p{Han}\p{Hiragana}\p{Hangul}\s]+")


def read_rows(table: HeadedRows, columns: ColumnMap) -> Iterator[Entry]:
    reader = RowReader(table, columns)
    return (entry for row in table.rows for entry in reader.read(row))


class RowReader:
    """Reads the rows of one table, in their order. Raises `ReadError`."""

    def __init__(self, table: HeadedRows, columns: ColumnMap) -> None:
        self.layout = settle(table, columns)
        self._tickets = _Tickets(table, self.layout)

    def read(self, row: FileRow) -> Iterator[Entry]:
        if not isinstance(row.value, Mapping):
            yield row
            return
        value: dict[str, Any] = {}
        cells: Cells = {}
        for label, cell in row.value.items():
            meaning = self.layout.get(label)
            if meaning in _PERSON_FIELDS:
                value.setdefault("names", [])
                if _SPOILT.fullmatch(str(cell).strip()):
                    raise ReadError(
                        f"{row.where}: {label!r} holds {cell}, which a spreadsheet put in place of its value"
                    )
                if meaning and _is_filled(cell):
                    cells.setdefault(meaning, []).append((label, cell))
            elif label not in self.layout or (meaning in _FIELDS and meaning == field_of(label)):
                value[label] = cell
            elif meaning in _FIELDS:
                value[f"{meaning} ({' '.join(re.split(r'[][()]', label))})"] = cell  # brackets do not change a heading
            elif meaning != "ignore" and _is_filled(cell):
                yield IgnoredField(label)
        if cells:
            try:
                names = _names(cells)
                value["names"] = names + _contacts(cells)
            except ValueError as error:
                raise ReadError(f"{row.where}: {error}") from error
            yield from self._tickets.label(row.where, cells, names, value)
        yield replace(row, value=value)


class _Tickets:
    """Gives each person an id of their own, though one ticket may be about several."""

    def __init__(self, table: HeadedRows, layout: Layout) -> None:
        self._label = next((label for label, meaning in layout.items() if meaning == "id"), None)
        rows = [row.value for row in table.rows if self._label and isinstance(row.value, Mapping)]
        self._taken = {_id(row.get(self._label)) for row in rows}
        self._ids: dict[str, dict[frozenset[str], str]] = {}  # by ticket, and then by the words of a name
        self._latest: dict[str, str] = {}

    def label(self, where: str, cells: Cells, names: list[str], value: dict[str, Any]) -> Iterator[Omission]:
        if self._label is None:
            return
        if not (ticket := _id(cells["id"][0][1]) if "id" in cells else ""):
            yield Omission(f"has no {self._label!r}, so the name is the id", where)
            return
        if "/" in str(cells["id"][0][1]):
            yield Omission("wrote '-' for '/', which an id cannot hold", where)
        has_example = any(field_of(label) in ("prompt", "messages") and cell for label, cell in value.items())
        if not (value["names"] or has_example or ticket in self._latest):
            raise ReadError(f"{where}: {self._label!r} {ticket} names nobody. Add the name, or remove the row")
        if names:
            people, person = self._ids.setdefault(ticket, {}), frozenset(words(names[0]))
            if people and person not in people:
                people[person] = next(
                    own for n in count(len(people) + 1) if (own := f"{ticket}-{n}") not in self._taken
                )
                yield Omission("is a further person on one ticket, so a number is added to the id", where)
            self._latest[ticket] = people.setdefault(person, ticket)
        elif not has_example and ticket not in self._latest:
            yield Omission("has no name, so only the email address or phone number is listed", where)
        value["topic"] = self._latest.setdefault(ticket, ticket)  # unlike a subject, it is never taken for a name


def _names(cells: Cells) -> list[str]:
    names = [name for _, cell in cells.get("name", []) for name in split_names(cell) if not _is_placeholder(name)]
    first, middle, last = (_part(cells, part) for part in ("first-name", "middle-name", "last-name"))
    if _NO_NAME.fullmatch(first) and _NO_NAME.fullmatch(last):  # either alone may be a name, as Null is
        first = last = ""
    if first and last:
        is_reversed = _FAMILY_NAME_FIRST.fullmatch(first + last)
        joined = [last + first] if is_reversed else [f"{first} {last}"] + [f"{first} {middle} {last}"] * bool(middle)
        listed = list(map(words, names))
        names += [name for whole in joined if words(whole) not in listed for name in split_names(whole)]
    elif (first or last) and not names:
        raise ValueError(
            f"has only the {'first' if first else 'last'} name {first or last!r}. Add the other half, or put a name "
            "that is to be listed alone in a 'Full name' column"
        )
    aliases = [cell for _, cell in cells.get("alias", []) if not _is_placeholder(str(cell).strip())]
    return names + [name for cell in aliases for name in split_names(cell, are_several=True)]


def _part(cells: Cells, meaning: Meaning) -> str:
    ordered = sorted(cells.get(meaning, []), key=lambda pair: keyword(pair[0]) != "tussenvoegsel")  # the Dutch "van"
    parts = [" ".join(str(cell).split()) for _, cell in ordered]
    if unclear := next((part for part in parts if len(split_names(part)) > 1), None):
        raise ValueError(f"{unclear!r} holds several names, where a part of one is expected. Use an 'Aliases' column")
    return " ".join(part for part in parts if not _NOTHING.fullmatch(part))


def _contacts(cells: Cells) -> list[str]:
    contacts: list[str] = []
    kinds: list[tuple[Meaning, str]] = [("email", "an email address"), ("phone", "a whole phone number")]
    for meaning, noun in kinds:
        for label, cell in cells.get(meaning, []):
            text = "; ".join(map(_digits, cell if isinstance(cell, list) else [cell]))
            found = _EMAIL.findall(text) if meaning == "email" else _phones(text)
            if not (found or _NOTHING.fullmatch(text) or _NO_CONTACT.fullmatch(text)):
                raise ValueError(f"{text[:60]!r} is not {noun}. Correct it, or give {flag(label, 'ignore')}")
            contacts += found
    return contacts


def _phones(text: str) -> list[str]:
    return [number for run in _PHONE.findall(text) for number in _apart(run) if _count_digits(number) in _PHONE_DIGITS]


def _apart(run: str) -> list[str]:
    """A slash or a space may stand inside one number, or between two."""
    for parts in (run.split("/"), run.split()):
        if all(_count_digits(part) in _PHONE_DIGITS for part in parts):
            return [part.strip() for part in parts]
    return [run]


def _count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def _id(cell: Any) -> str:
    text = " ".join(unicodedata.normalize("NFKC", _digits(cell)).split()).removeprefix("#").strip()
    if _NOTHING.fullmatch(text) or _NO_ID.fullmatch(text):
        return ""
    return re.sub(r"\D", "", text) if _IN_THOUSANDS.fullmatch(text) else text.replace("/", "-")


def _digits(cell: Any) -> str:
    """A spreadsheet or pandas may have turned 4711 into 4711.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(cell).replace("\xa0", " ").strip())


def _is_placeholder(name: str) -> bool:
    return bool(words(name) and (_NOTHING.fullmatch(name) or _NO_NAME.fullmatch(name)))


def _is_filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())
