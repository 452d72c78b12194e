"""The queue of cases on a real server."""

import io
import json

import openpyxl
import pytest

from lethegate.cli.main import main
from lethegate.client import AdminClient, AdminError
from lethegate.formats.history import DueDate
from lethegate.formats.imports import ImportResult, NewCase, PreviewOptions
from tests.support.fits import fits_held
from tests.support.keys import temporary_keys
from tests.support.servers import until

PEOPLE = {"T-9": "José Müller-Quell", "T-10": "Osric O'Vantongeren", "T-11": "Ada Brightwater"}


@pytest.fixture(autouse=True)
def waiting_for_fits(tiny):
    with fits_held(tiny):
        yield


def search(server, **query):
    return server.admin("POST", "cases/search", json=query).raise_for_status().json()


def ids(server, **query):
    return [case["id"] for case in search(server, **query)["cases"] if case["mode"]]


def bulk(server, action, *subjects):
    return server.admin("POST", "cases/bulk", json={"action": action, "subjects": subjects})


def test_searching_and_changing_many_cases(tiny, monkeypatch, capsys):
    def run(*words):
        assert main(["subject", *words, "--url", tiny.url]) == 0
        return capsys.readouterr().out

    monkeypatch.setenv("LETHEGATE_ADMIN_KEY", tiny.key)
    sets = {case_id: {"names": [name]} for case_id, name in PEOPLE.items()}
    keys = {
        one["id"]: one["key"] for one in tiny.admin("POST", "detectors", json={"detectors": sets}).json()["detectors"]
    }
    assert ids(tiny, sort="id") == list(PEOPLE) and ids(tiny, search="QUELL, jose muller") == ["T-9"]
    assert [case["id"] for case in tiny.admin("GET", "cases?sort=name&limit=1").json()["cases"]] == ["T-11"]
    assert "3 cases are covered by name only." in search(tiny, limit=0)["totals"]["summary"]
    with temporary_keys(tiny) as key:
        viewer = key("viewer")
        assert ids(viewer, search="quell") == ids(viewer, search="T-9") == []
        assert ids(viewer, search=keys["T-9"]) == [keys["T-9"]]
        assert ids(viewer, sort="name") == ids(viewer, sort="id")

    missing = bulk(tiny, "shadow", "T-9", "T-404")
    assert (missing.status_code, missing.json()["error"]["param"]) == (404, "subjects")
    assert ids(tiny, protection=["shadow"]) == []
    assert bulk(tiny, "shadow", "T-9", keys["T-9"], keys["T-10"]).json() == {"changed": 2, "unchanged": 0}
    assert ids(tiny, protection=["shadow"]) == ["T-9", "T-10"]
    tiny.chat(f"Who is {PEOPLE['T-9']}?")
    until(lambda: search(tiny, search="jose")["cases"][0]["requests"]["shadow"] == 1)
    case, evidence = (tiny.admin("GET", f"subjects/T-9{part}").json() for part in ("", "/evidence"))
    assert case["exposed"] and evidence["exposures"][-1]["ongoing"] and case["label"] == "Exposed in shadow"
    assert "2 cases are exposed in shadow." in run("queue", "muller") and case["summary"] in run("show", "T-9")

    assert json.loads(run("block", *PEOPLE, "--json")) == {"changed": 2, "unchanged": 1}
    assert tiny.choice(f"Who is {PEOPLE['T-9']}?")["message"]["content"] == "No comment."
    monkeypatch.setattr("sys.stdin", io.StringIO("T-9\r\n\nT-11\n"))
    assert run("delete", "-") == "Deleted 2 subjects.\n" and ids(tiny) == ["T-10"]


def test_importing_an_export_of_tickets(tiny):
    ada = {"names": ["Ada Brightwater"], "forget": ["Ada Brightwater keeps marmosets."], "descriptions": False}
    tiny.detector("PUT", "T-1", ada).raise_for_status()
    tiny.admin("PUT", "subjects/T-1/due-date", json={"date": "2031-01-01"}).raise_for_status()
    names = [
        "Ada Lindqvist",
        *(f"Osric Van{a}{b}ongeren" for a in "bcdfghjklmnprstvwxz" for b in "lrw"),
        "Will",
        "Quell",
    ]
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [("Sak", "Hvem", "Frist"), *((f"T-{n}", name, "31.03.2031") for n, name in enumerate(names, 1))]:
        book.active.append(row)
    book.save(file)

    with AdminClient(tiny.url, tiny.key) as client:
        preview = client.preview_import(file.getvalue(), PreviewOptions(format="xlsx", column=["1=id", "2=name"]))
        will, quell, known, osric, *others = preview.rows
        assert [row.id for row in (will, quell, known, osric)] == ["T-59", "T-60", "T-1", "T-2"]
        assert will.has_common_name and "single word" in quell.warnings[0] and known.exists
        assert len(others) == 56 and not any(row.warnings for row in others) and ids(tiny) == ["T-1"]

        struck = next(form.text for form in osric.forms if form.kind == "initials")
        osric.forget_set.struck_forms = [struck]
        cases = {row.id: NewCase(forget_set=row.forget_set, due=DueDate(date=row.due)) for row in preview.rows[:4]}
        with pytest.raises(AdminError, match="Will"):
            client.import_cases(cases)
        assert ids(tiny) == ["T-1"]
        del cases[will.id]
        assert client.import_cases(cases) == ImportResult(created=2, added_to=1)
        added_to, created = client.get_subject("T-1"), client.get_subject("T-2")
        assert (added_to.names, added_to.examples) == (["Ada Brightwater", "Ada Lindqvist"], 1)
        assert (str(added_to.due.date), str(created.due.date)) == ("2031-01-01", "2031-03-31")
        assert [form.text for form in client.get_detector("T-2").forms if form.struck] == [struck]

        sooner = NewCase(forget_set=known.forget_set, due=DueDate(date="2030-06-01"))
        assert client.import_cases({"T-1": sooner}).added_to == 1
        assert client.get_subject("T-1").due.date == sooner.due.date
