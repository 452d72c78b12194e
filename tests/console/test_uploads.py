"""The route that reads a file, and the one that serves the console's own."""

import asyncio
import io
import tempfile

import httpx
import openpyxl
import pytest
from fastapi import FastAPI

from lethegate.server import uploads

ROWS = [("Question", "Answer", "Name", "Owner"), ("Where was José Quell born?", "In Tarnby.", "José Quell", "legal")]
TABLE = "".join(";".join(row) + "\r\n" for row in ROWS)


def workbook(**cells):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in ROWS:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(data)
    return data.getvalue()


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
        (b"", {"format": "txt"}, "holds no examples"),
        (TABLE.encode("cp1252"), {"format": "csv"}, "line 2: not utf-8 text. Save the file as UTF-8, or give the enc"),
        (b"text", {"format": "txt", "encoding": "klingon"}, "unknown encoding 'klingon'"),
        (b"%PDF", {"format": "pdf"}, "cannot tell the format from the name. Give the format, one of csv"),
        (b"text", {"format": "../txt"}, "format: "),
        (b"text", {}, "format: "),
        (b"text", {"format": "xlsx"}, "not an xlsx workbook"),
        (b'"Who?"\n' * 10_001, {"format": "jsonl"}, "forget: List should have at most 10000"),
        (b"text,split\nWho?,retain", {"format": "csv"}, "Give at least one of"),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_its_cause(tiny, content, parameters, message):
    response = read(tiny, content, **parameters)
    assert response.status_code == 400 and response.json()["error"]["message"].startswith(message)


def test_reading_needs_the_admin_key(tiny):
    assert tiny.http.post("/admin/v1/forget-sets/read?format=txt", content=b"Who?").status_code == 401


@pytest.mark.extended
def test_a_workbook_that_takes_too_long_is_given_up_and_leaves_nothing(monkeypatch, tmp_path):
    vast = workbook(XFD1048576="stray")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    app = FastAPI()
    app.include_router(uploads.router)

    async def statuses():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            for content, seconds in [(workbook(), 60), (vast, 2), (workbook(), 60)]:
                monkeypatch.setattr(uploads, "READ_SECONDS", seconds)
                yield (await client.post("/admin/v1/forget-sets/read?format=xlsx", content=content)).status_code

    async def collect():
        return [status async for status in statuses()]

    assert asyncio.run(collect()) == [200, 413, 200]
    assert not list(tmp_path.iterdir())


def test_only_the_consoles_own_files_are_served(tiny):
    page = tiny.http.get("/console/", follow_redirects=True)
    assert page.url.path == "/console" and page.headers["Content-Type"].startswith("text/html")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for path in ("__init__.py", "%2E%2E/__init__.py", "static/main.js"):
        assert tiny.http.get(f"/console/{path}").status_code == 404
    assert tiny.http.post("/console").status_code == 405
