"""Reads an export of tickets for a preview: it shows every column, and goes on past a row that it cannot read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any, cast

from lethegate.formats.imports import FIELD_LABELS, Column, ColumnField, PreviewOptions
from lethegate.formats.reader import dates, for_parts, read_parts
from lethegate.formats.reader.columns import ColumnMap, is_unnamed
from lethegate.formats.reader.entries import Entry, HeadedRows, IgnoredField, Omission, ReadError
from lethegate.formats.reader.headings import Meaning, suggested
from lethegate.formats.reader.layout import Layout
from lethegate.formats.reader.people import RowReader
from lethegate.formats.reader.records import Contents, RowLog, collect
from lethegate.formats.reader.subjects import is_a_list_of_names

_SAMPLES, _SAMPLE_CHARACTERS = 3, 120
_MOST_COLUMNS = 1_000
_LIKELIEST: dict[Meaning | None, ColumnField] = {"name-or-half": "name", "person": "name", "subject": "ignore"}


class AmbiguousDatesError(ReadError):
    pass


@dataclass
class ExportContents:
    contents: Contents
    due_dates: dict[str, date] = field(default_factory=dict)  # by place, as the next is
    warnings: dict[str, list[str]] = field(default_factory=dict)


class Export:
    """Raises `ReadError` if the file has no tables to show."""

    def __init__(self, path: Path, options: PreviewOptions) -> None:
        shape = ColumnMap(header="guessed" if options.header is None else "present" if options.header else "absent")
        self._parts, self._order = read_parts(path, None, options.encoding, shape), options.dates
        self._tables = [part for part in self._parts if isinstance(part, HeadedRows)]
        self.has_header = any(not is_unnamed(label) for table in self._tables for label in table.labels)
        self._cells = _cells_by_label(self._tables)
        if not self._cells and not any(table.rows for table in self._tables) and len(self._parts) <= len(self._tables):
            raise ReadError("The file is empty")
        if len(self._cells) > _MOST_COLUMNS:
            raise ReadError(f"The file has {len(self._cells):,} columns, and the limit is {_MOST_COLUMNS:,}")
        self._given = self._mapping(options.column)
        self._layout: Layout | None = None
        self.log = RowLog(left_out=[fault for table in self._tables for fault in table.left_out])

    def columns(self) -> list[Column]:
        """With the fields that `read` settled on, or with a guess from the headings if it could not."""
        return [
            Column(number=number, heading=label, samples=_samples(cells), field=self._field(label))
            for number, (label, cells) in enumerate(self._cells.items(), 1)
        ]

    def read(self) -> ExportContents:
        """Raises `ReadError` where the user must settle something first."""
        meanings: dict[str, Meaning] = {label: "ignore" if own == "due" else own for label, own in self._given.items()}
        columns = for_parts(ColumnMap.by_label(meanings), self._parts)
        readers = [RowReader(table, columns) for table in self._tables]
        self._layout = {label: meaning for reader in readers for label, meaning in reader.layout.items()}
        used = {self._field(label) for label in self._cells} - {"ignore", "due", "id"}
        if self._cells and not used:
            raise ReadError(f"No column names the person. Give one the meaning {FIELD_LABELS['name']!r}")
        warnings: dict[str, list[str]] = {}
        entries = [part for part in self._parts if not isinstance(part, HeadedRows)]
        if used and used <= {"alias", "email", "phone"}:
            entries.append(Omission("no column gives the person's name, so that will not be blocked"))
        for table, reader in zip(self._tables, readers, strict=True):
            entries += self._entries(table, reader, warnings)
        due_dates = dict(self._due_dates(warnings))
        return ExportContents(collect(entries, self._cells, self.log), due_dates, warnings)

    def _entries(self, table: HeadedRows, reader: RowReader, warnings: dict[str, list[str]]) -> Iterator[Entry]:
        for row in table.rows:
            try:
                entries = list(reader.read(row))
            except ReadError as error:
                self.log.left_out.append(str(error))
                continue
            for entry in entries:
                if isinstance(entry, Omission):
                    warnings.setdefault(row.where, []).append(f"{row.where}: {entry.text}")
                elif not isinstance(entry, IgnoredField):  # the columns show that
                    yield entry

    def _due_dates(self, warnings: dict[str, list[str]]) -> Iterator[tuple[str, date]]:
        if len(labels := [label for label in self._cells if self._field(label) == "due"]) > 1:
            raise ReadError(f"{labels[0]!r} and {labels[1]!r} both have the meaning {FIELD_LABELS['due']!r}")
        cells = self._cells[labels[0]] if labels else {}
        orders = {self._order} if self._order else dates.orders_shown(cells.values())
        if len(orders) != 1 and (where := next((own for own in cells if dates.is_ambiguous(cells[own])), None)):
            raise AmbiguousDatesError(
                f"{where}: the due date {cells[where]!r} could have its day or its month first. Give --dates"
            )
        for where, cell in cells.items():
            if day := dates.read_date(cell, min(orders, default=None)):
                yield where, day
            elif any(map(str.isalnum, str(cell))):
                warnings.setdefault(where, []).append(
                    f"{where}: the due date {str(cell)[:60]!r} cannot be read, and is left out. Write it as 2027-01-31"
                )

    def _mapping(self, given: list[str]) -> dict[str, ColumnField]:
        labels, mapping = list(self._cells), dict[str, ColumnField]()
        for number, _, name in (own.partition("=") for own in given):
            if int(number) > len(labels):
                raise ReadError(f"The file has no column {number}")
            mapping[labels[int(number) - 1]] = cast(ColumnField, name)
        if not (mapping or self.has_header) and len(labels) == 1:
            values = list(self._cells[labels[0]].values())
            if 2 * sum(is_a_list_of_names([value]) for value in values) > len(values):
                mapping[labels[0]] = "name"
        return mapping

    def _field(self, label: str) -> ColumnField:
        if label in self._given:
            return self._given[label]
        if "due" not in self._given.values() and label == next(filter(dates.is_due_date_heading, self._cells), None):
            return "due"
        meaning = suggested(label)
        found = _LIKELIEST.get(meaning, meaning) if self._layout is None else self._layout.get(label, meaning)
        return cast(ColumnField, found) if found in FIELD_LABELS else "ignore"


def _cells_by_label(tables: list[HeadedRows]) -> dict[str, dict[str, Any]]:
    """The filled ones, by place."""
    found: dict[str, dict[str, Any]] = {label: {} for table in tables for label in table.labels}
    for row in (row for table in tables for row in table.rows if isinstance(row.value, Mapping)):
        for label, cell in row.value.items():
            if cell is not None and str(cell).strip():
                found.setdefault(label, {})[row.where] = cell
    return found


def _samples(cells: dict[str, Any]) -> list[str]:
    texts = dict.fromkeys(" ".join(str(cell).split()).removesuffix(" 00:00:00") for cell in islice(cells.values(), 50))
    return [text[:_SAMPLE_CHARACTERS] for text in islice(texts, _SAMPLES)]
