"""The console: static files that talk to the admin API from the browser."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from lethegate.server.errors import error_response

_STATIC = Path(__file__).parent / "static"
# Named here, as the host's own table may call a module plain text, which a browser will not run.
_ASSET_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_REPORT_FRAME = "/erasure/report-frame.html"
_HEADERS = {
    # With Trusted Types and no policy, the browser itself refuses to turn any string into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # modules of two releases must not mix after an upgrade
}
# The console fills this empty page with an uploaded report, which has styles and a chart of its own and runs nothing.
_REPORT_HEADERS = _HEADERS | {
    "Content-Security-Policy": "sandbox allow-same-origin; default-src 'none'; style-src 'unsafe-inline'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
}


class _File(NamedTuple):
    content: bytes
    media_type: str
    headers: dict[str, str]


def _load(file: Path, media_type: str, headers: dict[str, str] = _HEADERS) -> _File:
    content = file.read_bytes()
    tag = hashlib.sha256(content + repr(headers).encode()).hexdigest()[:32]
    return _File(content, media_type, headers | {"ETag": f'"{tag}"'})


# In memory, as a visit asks for every module, and as an upgrade of the files must not reach a running server.
_FILES = {
    "": _load(_STATIC / "index.html", "text/html"),
    _REPORT_FRAME: _load(_STATIC / _REPORT_FRAME[1:], "text/html", _REPORT_HEADERS),
} | {
    f"/{path.relative_to(_STATIC).as_posix()}": _load(path, _ASSET_TYPES[path.suffix])
    for path in _STATIC.rglob("*")
    if path.suffix in _ASSET_TYPES
}


async def serve_console(path: str, scope: Scope, receive: Receive, send: Send) -> None:
    """`path` is what follows /console."""
    await _response(path, scope.get("method"), Headers(scope=scope).get("If-None-Match", ""))(scope, receive, send)


def _response(path: str, method: str | None, known_tags: str) -> Response:
    if method not in ("GET", "HEAD"):
        response = error_response(405, "The console's files can only be read.")
        response.headers["Allow"] = "GET, HEAD"
        return response
    if path == "/":  # the page's links are relative, so that it works under a proxy's prefix
        return RedirectResponse("../console")
    if path not in _FILES:
        return error_response(404, "The console has no such file.")
    content, media_type, headers = _FILES[path]
    if headers["ETag"] in known_tags:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=media_type)
