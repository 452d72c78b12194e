"""Tables, and delimited text. The header row says what the columns are, and what separates them."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from lethegate.formats.reader.columns import ColumnMap, unnamed
from lethegate.formats.reader.entries import Entry, FileRow, HeadedRows, Omission, ReadError
from lethegate.formats.reader.fields import field_of
from lethegate.formats.reader.header import (
    HEADER_WITHIN,
    Header,
    TableRow,
    find_header,
    header_index,
    likeliest,
    no_header,
)
from lethegate.formats.reader.headings import suggested

_ONE_COLUMN = "\x1f"  # no text holds it, so a one-column file keeps its commas
_SEPARATORS = (_ONE_COLUMN, ",", "\t", ";", "|")


def read_delimited(text: str, columns: ColumnMap) -> Iterator[Entry | HeadedRows]:
    tops = _tops(text)
    separator = _by_header(tops, columns)[0] or _by_numbers(tops, columns) or _by_widths(tops, columns)
    if separator is None:
        raise no_header([], columns)
    left_out: list[str] = []
    rows = list(_rows(text, separator, strict=True, left_out=None if columns.header == "known" else left_out))
    if left_out and not any(row.cells for row in rows):
        raise ReadError(left_out[0])
    return (
        replace(part, left_out=left_out + part.left_out) if isinstance(part, HeadedRows) else part
        for part in read_table(rows, columns)
    )


def is_delimited(text: str, columns: ColumnMap) -> bool:
    """For text that may as well be prose."""
    header = _by_header(_tops(text), columns)[1]
    has_columns = max(columns.numbers, default=1) > 1 or (columns.header != "known" and "\t" in text)
    return bool(header and header.is_certain) or has_columns


def read_table(rows: Sequence[TableRow], columns: ColumnMap, retain: bool = False) -> Iterator[Entry | HeadedRows]:
    rows = [row for row in rows if row.cells]
    if (index := header_index(rows, columns)) is not None:
        header, body = rows[index], rows[index + 1 :]
        yield from (Omission("ignored, as it is above the header", row.where) for row in rows[:index])
    elif rows and columns.header != "known":
        header, body = TableRow(rows[0].where, {}), rows
    elif rows and columns.numbers:
        header, body = TableRow(rows[0].where, {}), rows
        yield Omission(
            "read as data, since the columns are given by number. Map a header by its headings", header.where
        )
    else:
        raise no_header(rows, columns)
    headings = header.labels()
    named = max(headings or body[0].cells, default=0) if headings or not body[0].width else body[0].width
    labels = _labels(header, named, columns)
    if columns.header != "known":  # a column without a heading can be mapped too
        filled = {n for row in body for n in row.cells if row.width is None or n <= named}
        labels = {n: labels.get(n) or unnamed(n) for n in sorted({*labels, *filled})}
    known = {number for number, label in labels.items() if columns.meaning(label) or suggested(label)}
    needed = max((number for number in known if field_of(labels[number]) or columns.meaning(labels[number])), default=0)
    records, left_out = [], []
    for row in body:
        if row.labels() == headings:  # files joined end to end
            continue
        if row.width is not None and (row.width < needed or max(row.cells) > named):
            expected = f"the header names {named}" if headings else f"the first row has {named}"
            fault = (
                f"{row.where}: has {row.width} cells, and {expected}. "
                "Quote any text that holds the separator or a line break"
            )
            if columns.header == "known":
                raise ReadError(fault)
            left_out.append(fault)
            continue
        cells = {labels.get(n) or unnamed(n): row.cells.get(n) for n in sorted(known | row.cells.keys())}
        records.append(FileRow(row.where, cells, retain))
    yield HeadedRows(header.where, list(labels.values()), records, left_out)


def _labels(header: TableRow, named: int, columns: ColumnMap) -> dict[int, str]:
    """No two alike. An export may repeat a heading, as Jira does for each label and comment."""
    labels, seen = {}, set()
    headings = header.labels()
    for number in sorted(headings.keys() | {number for number in columns.numbers if 0 < number <= named}):
        label = unnamed(number) if number in columns.numbers else headings[number]
        is_read = (columns.meaning(label) or field_of(label)) not in (None, "split", "ignore")
        if label in seen and is_read and columns.header == "known":
            raise ReadError(
                f"{header.where}: two columns are named {label!r}. Rename one, or give --column {number}=FIELD"
            )
        is_repeat = label in seen and not columns.meaning(label)
        labels[number] = f"{label} ({unnamed(number)})" if is_repeat else label
        seen.add(label)
    return labels


def _tops(text: str) -> dict[str, list[TableRow]]:
    """The first rows, as each separator would cut them."""
    top = text.lstrip()[:20_000]
    return {separator: list(islice(_filled(_rows(top, separator)), HEADER_WITHIN)) for separator in _SEPARATORS}


def _by_header(tops: dict[str, list[TableRow]], columns: ColumnMap) -> tuple[str | None, Header | None]:
    headers = {separator: header for separator, rows in tops.items() if (header := find_header(rows, columns))}
    titles = {own for own, header in headers.items() if _is_title(tops[own][header.index])}
    headers = {own: header for own, header in headers.items() if own not in titles} or headers
    best = likeliest(headers.values())
    return next((separator for separator, header in headers.items() if header is best), None), best


def _is_title(row: TableRow) -> bool:
    """One cell and then empty ones, when cut at the wrong separator."""
    return row.width == 1 and row.cells[1].endswith(_SEPARATORS)


def _by_numbers(tops: dict[str, list[TableRow]], columns: ColumnMap) -> str | None:
    """With no header, the first separator that gives the first row every mapped column. Names hold commas."""
    if not columns.numbers:
        return None
    order = ("\t", ";", "|", ",") if max(columns.numbers) > 1 else ("\t",)
    wide = (own for own in order if tops[own] and (tops[own][0].width or 0) >= max(2, *columns.numbers))
    return next(wide, _ONE_COLUMN)


def _by_widths(tops: dict[str, list[TableRow]], columns: ColumnMap) -> str | None:
    """With no known header, the separator that cuts the most rows into the same number of cells."""

    def agreement(separator: str) -> tuple[int, int]:
        widths = Counter(row.width for row in tops[separator] if row.width and row.width > 1)
        return max(((rows, width) for width, rows in widths.items() if 2 * rows > len(tops[separator])), default=(0, 0))

    return None if columns.header == "known" else max(_SEPARATORS, key=agreement)


def _filled(rows: Iterable[TableRow]) -> Iterator[TableRow]:
    return (row for row in rows if row.cells)


def _rows(text: str, separator: str, strict: bool = False, left_out: list[str] | None = None) -> Iterator[TableRow]:
    """With `left_out`, a row that cannot be cut into cells goes there, and does not stop the reading."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            too_long = f"a cell is longer than the limit of {csv.field_size_limit():,} characters"
            cause = too_long if "field limit" in str(error) else error
            fault = f"{cause}. Close every quote, and double any quote inside a cell"
            if left_out is None or cause is too_long:
                raise ReadError(f"line {line}: {fault}") from error
            # An open quote takes the rows after it along.
            where = f"line {line}" if reader.line_num == line else f"lines {line} to {reader.line_num}"
            left_out.append(f"{where}: {fault}")
        else:
            yield TableRow.of(f"line {line}", dict(enumerate(cells, 1)), len(cells))
