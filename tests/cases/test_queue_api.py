"""The queue of cases on a real server."""

import io
import json

from lethegate.cli.main import main
from tests.support.keys import temporary_keys
from tests.support.servers import until

PEOPLE = {"T-9": "José Müller-Quell", "T-10": "Osric O'Vantongeren", "T-11": "Ada Brightwater"}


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
    assert "2 cases are in shadow, and not blocked." in run("queue", "muller") and case["summary"] in run("show", "T-9")

    assert json.loads(run("block", *PEOPLE, "--json")) == {"changed": 2, "unchanged": 1}
    assert tiny.choice(f"Who is {PEOPLE['T-9']}?")["message"]["content"] == "No comment."
    monkeypatch.setattr("sys.stdin", io.StringIO("T-9\r\n\nT-11\n"))
    assert run("delete", "-") == "Deleted 2 subjects.\n" and ids(tiny) == ["T-10"]
