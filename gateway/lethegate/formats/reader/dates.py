"""A column of due dates, as help desks and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Any

from dateutil import parser

from lethegate.formats.imports import DateOrder
from lethegate.formats.spelling import normalise

_HEADING = re.compile(
    r"\b(?:due|duedate|dueat|dueby|deadline|frist|fristende|fallig\w*|echeance|date limite|fecha limite|plazo"
    r"|vencimiento|scadenza|prazo|vervaldatum|einddatum|respond by|target date)\b"
)
_NOT_A_DATE = re.compile(r"\b(?:days?|status|diligence|amount|met|missed|breached)\b")
_DAY_AND_MONTH = re.compile(r"(?<![\d/.-])(\d\d?) ?([/.-]) ?(\d\d?) ?\2 ?(?:\d\d){1,2}(?!\d)")
_SERIAL = re.compile(r"\d{5}(?:[.,]\d+)?")  # a spreadsheet's date that has lost its format
_SERIAL_START = date(1899, 12, 30)
_YEARS = range(2000, 2100)
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 2)  # what differs between the two results was not in the text


def is_due_date_heading(label: str) -> bool:
    plain = normalise(label)
    return bool(_HEADING.search(plain)) and not _NOT_A_DATE.search(plain)


def orders_shown(cells: Iterable[Any]) -> set[DateOrder]:
    """Those that some cell proves, as 31/01/2027 does. Nobody puts the month first before a dot."""
    orders: set[DateOrder] = set()
    for found in filter(None, map(_day_and_month, cells)):
        first, second = int(found[1]), int(found[3])
        if first > 12 >= second or (found[2] == "." and second <= 12):
            orders.add("day_first")
        elif second > 12 >= first:
            orders.add("month_first")
    return orders


def is_ambiguous(cell: Any) -> bool:
    found = _day_and_month(cell)
    return bool(found and int(found[1]) != int(found[3]) and max(int(found[1]), int(found[3])) <= 12)


def read_date(cell: Any, order: DateOrder | None) -> date | None:
    """The day as it is written, whatever the time and its zone. None unless the cell gives a whole, likely date."""
    if isinstance(cell, date):
        days = {cell.date() if isinstance(cell, datetime) else cell}
    elif _SERIAL.fullmatch(text := _text(cell)):
        days = {_SERIAL_START + timedelta(days=int(text[:5]))}
    else:
        day_first = order == "day_first" and bool(_day_and_month(cell))  # or it would read 2027-01-02 as February
        try:
            days = {parser.parse(text, default=own, dayfirst=day_first, ignoretz=True).date() for own in _DEFAULTS}
        except (ValueError, OverflowError):
            return None
    day = days.pop()
    return day if not days and day.year in _YEARS else None


def _day_and_month(cell: Any) -> re.Match[str] | None:
    return _DAY_AND_MONTH.search(_text(cell))


def _text(cell: Any) -> str:
    return unicodedata.normalize("NFKC", str(cell)).strip().removeprefix("'")
