"""The outermost middleware: sends each request to the admin API, to vLLM through the gate, or away."""

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lethegate.control.registry import Registry
from lethegate.formats.admin import MAX_BODY_BYTES
from lethegate.server import routes
from lethegate.server.call import Call, Failure, current_call
from lethegate.server.console import serve_console
from lethegate.server.errors import error_response
from lethegate.server.metrics import Metrics
from lethegate.server.refusals.api import Api
from lethegate.server.reply import Reply
from lethegate.server.settings import Settings

NOT_READY = "Detectors fitted for another model, SAE or chat template are not in force yet. The admin API lists them."
TOO_LARGE = f"The request body is larger than {MAX_BODY_BYTES // 2**20} MiB."


class FrontDoor:
    def __init__(self, app: ASGIApp, admin: ASGIApp, registry: Registry, settings: Settings, metrics: Metrics) -> None:
        self._app, self._admin = app, admin
        self._registry, self._settings, self._metrics = registry, settings, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        receive = _limited(scope, receive)
        if path.startswith(f"{routes.ADMIN}/"):
            await self._admin(scope, receive, send)
        elif path == routes.CONSOLE or path.startswith(f"{routes.CONSOLE}/"):
            await serve_console(path.removeprefix(routes.CONSOLE), scope, receive, send)
        elif path in routes.GENERATION and scope["method"] == "POST":
            await self._generate(routes.GENERATION[path], scope, receive, send)
        elif path in routes.HEALTH and not self._registry.ready:
            await error_response(503, NOT_READY)(scope, receive, send)
        elif path in routes.GENERATION or path in routes.HARMLESS:
            await self._app(scope, receive, send)
        else:
            await error_response(404, "Lethegate does not serve this route.")(scope, receive, send)

    async def _generate(self, api: Api, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call()
        if not self._registry.ready:
            self._metrics.count(api.name, "error", call)
            unready = JSONResponse(api.error_body(Failure(503, NOT_READY)), 503, {"Retry-After": "10"})
            return await unready(scope, receive, send)
        reply, token = Reply(send, call, api, self._settings), current_call.set(call)
        outcome = "error"
        try:
            await self._app(scope, receive, reply)
            outcome = _outcome(call, reply)
        except Exception:
            # vLLM's Responses stream cannot put an error into an event, and raises instead.
            if call.failure is None or reply.ended:
                raise
            await reply.end()
        finally:
            current_call.reset(token)
            self._metrics.count(api.name, outcome, call)


def _outcome(call: Call, reply: Reply) -> str:
    if call.failure or (reply.ended and reply.status >= 400):
        return "error" if reply.status >= 500 else "rejected"
    if call.refusal:
        return "refused"
    return "answered" if reply.ended and call.finished else "disconnected"


def _limited(scope: Scope, receive: Receive) -> Receive:
    declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

    async def receive_within_limit() -> Message:
        nonlocal received
        if declared <= MAX_BODY_BYTES:
            message = await receive()
            received += len(message.get("body", b""))
            if received <= MAX_BODY_BYTES:
                return message
        raise HTTPException(413, TOO_LARGE)

    return receive_within_limit
