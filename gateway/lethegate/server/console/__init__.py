"""The console: static files that talk to the admin API from the browser."""

from pathlib import Path

from starlette.responses import FileResponse
from starlette.types import Receive, Scope, Send

from lethegate.server.errors import error_response

_FILES = {f"/{path.name}": path for path in (Path(__file__).parent / "static").iterdir()}


async def serve_console(path: str, scope: Scope, receive: Receive, send: Send) -> None:
    """`path` is what follows /console."""
    file = _FILES.get(path if path.strip("/") else "/index.html")
    await (FileResponse(file) if file else error_response(404, "The console has no such file."))(scope, receive, send)
