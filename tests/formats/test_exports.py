"""Exports of tickets as people save them, from the file to the rows of a preview."""

import io
from datetime import date, datetime

import openpyxl
import pytest

from lethegate.formats.imports import PreviewOptions
from lethegate.server.export_reader import read_export

TICKETS = """Ticket ID,Subject,First name,Last name,Aliases,Status,Due date
4711,Please erase my data,José,Quell,Pepe Quell; J. Quell,open,2031-01-02
4712,GDPR request,Ada,Brightwater,,open,2031-03-31
"""
PEOPLE = {"4711": ["José Quell", "Pepe Quell", "J. Quell"], "4712": ["Ada Brightwater"]}
DAYS = [date(2031, 1, 2), date(2031, 3, 31)]


@pytest.fixture
def preview(tmp_path):
    def read(content, format="csv", **options):
        path = tmp_path / f"upload.{format}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        found = read_export(path, PreviewOptions(format=format, **options))
        said = found if isinstance(found, str) else found.model_dump_json(exclude={"columns"})
        assert "--" not in said and "`" not in said
        return found

    return read


def people(found):
    assert found.problem is None
    return {row.id: row.forget_set.names for row in found.rows}


def fields(found):
    return [column.field for column in found.columns]


def with_dates(*cells):
    return "Ticket;Full name;Deadline\n" + "".join(f"T-{n};Ada Quell;{cell}\n" for n, cell in enumerate(cells))


def test_the_suggested_mapping_reads_the_same_when_it_is_sent_back(preview):
    found = preview(f"Export of 3 March\n\n{TICKETS}")
    assert fields(found) == ["id", "ignore", "first-name", "last-name", "alias", "ignore", "due"]
    assert found.columns[2].samples == ["José", "Ada"] and people(found) == PEOPLE
    assert [row.due for row in found.rows] == DAYS and found.notes == ["Line 1: ignored, as it is above the header."]
    mapping = [f"{column.number}={column.field}" for column in found.columns]
    assert preview(f"Export of 3 March\n\n{TICKETS}", column=mapping) == found


def test_a_workbook(preview):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for line in TICKETS.splitlines():
        *cells, due = line.split(",")
        book.active.append([*cells, due if due == "Due date" else datetime.fromisoformat(due)])
    book.save(data)
    found = preview(data.getvalue(), "xlsx")
    assert people(found) == PEOPLE and [row.due for row in found.rows] == DAYS


@pytest.mark.parametrize("header", ["Sak;Hvem;Innen\n", "Uttrekk\nSak;Hvem;Innen\n", ""])
def test_unknown_headings_or_none_are_shown_for_the_user_to_map(preview, header):
    text = f"{header}17;Quell, Mira;31.03.2031\n18;Ada Brightwater;02.01.2031\n"
    found = preview(text)
    assert found.header == bool(header) and found.columns[0].samples == ["17", "18"]
    assert found.problem == "No column names the person. Give one the meaning 'Full name'."
    found = preview(text, column=["1=id", "2=name", "3=due"])
    assert people(found) == {"17": ["Quell, Mira"], "18": ["Ada Brightwater"]}
    assert [row.due for row in found.rows] == DAYS[::-1]


def test_a_first_row_that_only_looks_like_headings(preview):
    found = preview("Mira,Quell\nAda,Brightwater\n", header=False, column=["1=first-name", "2=last-name"])
    assert list(people(found)) == ["Mira Quell", "Ada Brightwater"]


@pytest.mark.parametrize("format", ["csv", "txt"])
def test_a_bare_list_of_names(preview, format):
    assert list(people(preview("Mira Quell\nAda Brightwater\n", format))) == ["Mira Quell", "Ada Brightwater"]


def test_a_doubt_names_the_choice_to_make(preview):
    text = "Ticket ID,Subject,Requester's name\n4711,Erase my data,Mira Quell\n"
    assert preview(text).problem.endswith("""give the column "Requester's name" the meaning 'Full name'.""")
    assert people(preview(text, column=["3=name"])) == {"4711": ["Mira Quell"]}


def test_a_bad_row_is_named_and_the_others_are_read(preview):
    found = preview(f"{TICKETS}4713,Erase,Osric,,,open,\n,Erase,Bo,Voldane,,open,soon\n4715,Erase,,,,open,\n")
    assert people(found) == PEOPLE | {"Bo Voldane": ["Bo Voldane"]}
    assert [text[:7] for text in found.left_out] == ["Line 4:", "Line 6:"]
    assert ["is the id" in text or "'soon' cannot be read" in text for text in found.rows[-1].warnings] == [True, True]


@pytest.mark.parametrize(
    ("bad", "where"),
    [
        ("4713,Erase, please,Osric,Venn,,open,2031-01-02", "Line 4: has 8 cells"),
        ("4713,Erase", "Line 4: has 2 cells"),
        ('4713,"Erase" me,Osric,Venn,,open,', "Line 4: "),
        ('4713,"Erase,Osric,Venn,,open,\n4714,"Erase",Ilse,Marrow,,open,', "Lines 4 to 5: "),
    ],
    ids=["too wide", "too narrow", "a stray quote", "an open quote"],
)
def test_a_row_that_cannot_be_cut_into_its_cells_is_left_out_alone(preview, bad, where):
    found = preview(f"{TICKETS}{bad}\n4715,Erase,Bo,Voldane,,open,\n")
    assert people(found) == PEOPLE | {"4715": ["Bo Voldane"]} and len(found.columns) == 7
    assert [text[: len(where)] for text in found.left_out] == [where]


def test_a_file_without_a_column_of_names_says_that_none_is_blocked(preview):
    found = preview("Sak;Hvem\n17;mira@example.org\n", column=["1=id", "2=email"])
    assert people(found) == {"17": ["mira@example.org"]}
    assert found.notes == ["No column gives the person's name, so that will not be blocked."]


@pytest.mark.parametrize(
    "cells",
    [
        ("02/01/2031", "31/03/2031"),
        ("1/2/31 5:00 PM", "3/31/31 9:00 AM"),
        ("2.1.2031", "31.3.2031"),
        ("2031-01-02", "31/03/2031"),
        ("02/Jan/31 5:00 PM", "March 31, 2031"),
        ("2031-01-02T23:30:00-08:00", "20310331"),
        ("47850", "47938"),
    ],
    ids=lambda cells: cells[0],
)
def test_due_dates_in_any_spelling(preview, cells):
    assert [row.due for row in preview(with_dates(*cells)).rows] == DAYS


def test_no_due_date_is_guessed(preview):
    found = preview(with_dates("02/01/2031"))
    assert found.asks_for_dates and found.problem.endswith("Choose the order of dates.") and not found.rows
    assert preview(with_dates("02/01/2031"), dates="month_first").rows[0].due == date(2031, 2, 1)
    rows = preview(with_dates("30", "March 2031", "31/02/2031", "1970-01-01")).rows
    assert [(row.due, len(row.warnings)) for row in rows] == [(None, 1)] * 4


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "The file is empty."),
        (TICKETS.encode("cp1252"), {}, "or choose its encoding"),
        ("%PDF", {"format": "pdf"}, "Save it as csv"),
        (TICKETS, {"column": ["8=name"]}, "has no column 8"),
    ],
    ids=["empty", "encoding", "format", "column"],
)
def test_a_file_that_cannot_be_shown(preview, content, options, message):
    assert message in preview(content, **options)
