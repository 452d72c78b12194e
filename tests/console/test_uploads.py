"""The route that reads a file, and the one that serves the console's own."""

import io
import subprocess
import sys
import tempfile

import openpyxl
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from lethegate.server.admin import uploads
from lethegate.server.upload_reader import read_upload

ROWS = [("Question", "Answer", "Name", "Owner"), ("Where was José Quell born?", "In Tarnby.", "José Quell", "legal")]
TABLE = "".join(";".join(row) + "\r\n" for row in ROWS)


def workbook():
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in ROWS:
        book.active.append(row)
    book.save(data)
    return data.getvalue()


def as_an_operator():
    """The routes alone, with no server to check a key."""
    app = FastAPI()
    app.include_router(uploads.router)
    app.dependency_overrides[uploads.OPERATE.dependency] = lambda: None
    return app


def read(server, content, **parameters):
    return server.admin("POST", "forget-sets/read", content=content, params=parameters)


@pytest.mark.parametrize(
    "content,parameters",
    [
        (TABLE.encode("utf-16"), {"format": "CSV"}),
        (TABLE.encode("cp1252"), {"format": "csv", "encoding": "windows-1252"}),
        (workbook(), {"format": "xlsx"}),
    ],
    ids=["utf-16", "windows-1252", "xlsx"],
)
def test_a_file_is_read_and_nothing_is_registered(tiny, content, parameters):
    upload = read(tiny, content, **parameters).raise_for_status().json()
    assert upload["forget_set"]["names"] == ["José Quell"]
    assert upload["forget_set"]["forget"] == [{"prompt": ROWS[1][0], "response": "In Tarnby.", "subject": "José Quell"}]
    assert len(upload["notes"]) == 1 and "Owner" in upload["notes"][0]
    assert tiny.admin("GET", "detectors").json()["detectors"] == []


@pytest.mark.parametrize(
    "content,parameters,message",
    [
        (TABLE.encode("cp1252"), {"format": "csv"}, "line 2: not utf-8 text. Save the file as UTF-8, or give the enc"),
        (b"text", {"format": "../txt"}, "format: "),
        (b"text", {}, "format: "),
    ],
    ids=["encoding", "path", "no format"],
)
def test_a_bad_upload_gets_400(tiny, content, parameters, message):
    response = read(tiny, content, **parameters)
    assert response.status_code == 400 and response.json()["error"]["message"].startswith(message)


@pytest.mark.parametrize(
    "suffix,text,message",
    [
        ("txt", "", "holds no examples"),
        ("pdf", "%PDF", "cannot tell the format from the name. Give the format, one of csv"),
        ("xlsx", "text", "not an xlsx workbook"),
        ("jsonl", '"Who?"\n' * 10_001, "has 10,001 examples in one forget set, and the limit is 10,000"),
        ("csv", "ID,Subject,Requester\n1,Hello,Mira Quell", "line 1: no column names the person"),
        ("csv", "text,split\nWho?,retain", "Give at least one name"),
    ],
    ids=["empty", "pdf", "damaged", "too many", "ambiguous", "near misses alone"],
)
def test_a_cause_names_no_path_and_no_flag(tmp_path, suffix, text, message):
    (path := tmp_path / f"upload.{suffix}").write_text(text)
    cause = read_upload(path, "utf-8")
    assert cause.startswith(message) and "--" not in cause


def test_an_export_is_read_with_its_mappings():
    app = as_an_operator()
    export = "ID,Subject,Requester,Wer=was\n7,GDPR Erasure Request,Mira Quell,Mimi\n8,GDPR Erasure Request,Oskar Venn,"

    def post(route, *columns):
        parameters = {"format": "csv", "column": columns}
        return TestClient(app).post(f"/admin/v1/forget-sets/{route}", params=parameters, content=export)

    refused = post("read-subjects")
    assert refused.status_code == 400 and refused.json()["detail"].endswith("give the column Requester=name")
    sets = post("read-subjects", "Requester=name", "Wer=was=alias").json()["detectors"]
    assert {key: own["names"] for key, own in sets.items()} == {"7": ["Mira Quell", "Mimi"], "8": ["Oskar Venn"]}
    whole = post("read", "Requester=name").json()
    assert (whole["forget_set"]["names"], whole["subjects"]) == (["Mira Quell", "Oskar Venn"], 2)


def test_the_readers_process_loads_no_heavy_library():
    script = f"import sys, {read_upload.__module__}; print({{'torch', 'vllm', 'transformers'}} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_reading_needs_the_admin_key(tiny):
    for route in ("read", "read-subjects"):
        assert tiny.http.post(f"/admin/v1/forget-sets/{route}?format=txt", content=b"Who?").status_code == 401


def test_a_file_that_takes_too_long_is_given_up_and_leaves_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    app = as_an_operator()
    monkeypatch.setattr(uploads, "READ_SECONDS", 0)
    assert TestClient(app).post("/admin/v1/forget-sets/read?format=xlsx", content=workbook()).status_code == 413
    assert not list(tmp_path.iterdir())


def test_only_the_consoles_own_files_are_served(tiny):
    page = tiny.http.get("/console/", follow_redirects=True)
    assert page.url.path == "/console" and page.headers["Content-Type"].startswith("text/html")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    known = {"If-None-Match": page.headers["ETag"]}
    assert [tiny.http.get(path, headers=known).status_code for path in ("/console", "/console/main.js")] == [304, 200]
    for path in ("__init__.py", "%2E%2E/__init__.py", "static/main.js"):
        assert tiny.http.get(f"/console/{path}").status_code == 404
    assert tiny.http.post("/console").status_code == 405
