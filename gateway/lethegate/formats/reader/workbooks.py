"""Excel workbooks. Time and memory follow the cells that are filled, wherever on a sheet those are."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lethegate.formats.reader.columns import ColumnMap
from lethegate.formats.reader.entries import Entry, HeadedRows, Omission, ReadError
from lethegate.formats.reader.fields import keyword
from lethegate.formats.reader.header import TableRow, find_header, no_header
from lethegate.formats.reader.limits import MAX_WORKBOOK_BYTES, check_mebibytes
from lethegate.formats.reader.tables import read_table

_STRAY_AFTER = 1_000  # empty rows


@dataclass
class _Sheet:
    title: str
    is_visible: bool
    rows: list[TableRow] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)
    error: str | None = None


def read_workbook(data: bytes, columns: ColumnMap) -> Iterator[Entry | HeadedRows]:
    sheets = _sheets(data)
    tables = [sheet for sheet in sheets if find_header(sheet.rows, columns)]
    tables = tables or [sheet for sheet in sheets if sheet.rows and (columns.numbers or columns.header != "known")][:1]
    if not tables:
        raise no_header(next((sheet.rows for sheet in sheets if sheet.rows), []), columns)
    for sheet in sheets:
        if not sheet.is_visible:
            yield Omission(f"ignored the hidden sheet {sheet.title!r}")
        elif any(sheet is table for table in tables):
            if sheet.error:
                raise ReadError(sheet.error)
            yield from (Omission("ignored, as a stray cell far below the table", where) for where in sheet.strays)
            yield from read_table(sheet.rows, columns, retain=keyword(sheet.title).startswith("retain"))
        elif sheet.rows:
            yield Omission(f"ignored the sheet {sheet.title!r}, which has no header row")


def _sheets(data: bytes) -> list[_Sheet]:
    import openpyxl  # a quarter of a second that other commands need not pay

    try:
        _check_size(data)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it drops
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
            return list(map(_read_sheet, workbook.worksheets))
    except ReadError:
        raise
    except Exception as error:  # a damaged file raises whatever its zip, XML or cell parser does
        raise ReadError(f"not an xlsx workbook ({error})") from error


def _check_size(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(part.file_size for part in archive.infolist() if not part.filename.startswith("xl/media/"))
    check_mebibytes(size, "of sheets once it is unpacked", MAX_WORKBOOK_BYTES, "Save the sheet as CSV")


def _read_sheet(source: Any) -> _Sheet:
    from openpyxl.utils import get_column_letter

    sheet = _Sheet(source.title, source.sheet_state == "visible")
    last = 0
    for number, cells in _stored_rows(source) if sheet.is_visible else ():
        where = f"sheet {sheet.title!r}, row {number}"
        filled = {cell["column"]: cell["value"] for cell in cells if cell["value"] is not None}
        row = TableRow.of(where, filled)
        if sheet.rows and len(row.cells) == 1 and number - last > _STRAY_AFTER:
            sheet.strays.append(where)
        elif row.cells:
            sheet.rows.append(row)
            last = number
            if not sheet.error and (broken := next((cell for cell in cells if cell["data_type"] == "e"), None)):
                place = f"{get_column_letter(broken['column'])}{number}"
                sheet.error = f"sheet {sheet.title!r}, cell {place}: holds the error {broken['value']}"
    return sheet


def _stored_rows(sheet: Any) -> Iterator[tuple[int, list[dict[str, Any]]]]:
    """openpyxl's public iterators pad each row to its last styled cell, which may be the 16,384th."""
    from openpyxl.worksheet._reader import WorkSheetParser

    book = sheet.parent
    dates = {"epoch": book.epoch, "date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}
    with sheet._get_source() as source:
        yield from WorkSheetParser(source, sheet._shared_strings, data_only=True, **dates).parse()
