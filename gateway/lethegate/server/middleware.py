"""Inside `AccessMiddleware`: admits and counts each generation request, and sends every other where it belongs."""

from starlette.datastructures import MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lethegate.control.fleet.admission import CutShortError
from lethegate.control.plane import ControlPlane
from lethegate.server import routes
from lethegate.server.call import Call, Failure, NotAdmittedError, current_call
from lethegate.server.call_decisions import CallDecisions
from lethegate.server.console import serve_console
from lethegate.server.errors import NOT_SERVED, RETRY_HEADERS, error_response
from lethegate.server.refusals.api import Api
from lethegate.server.request_control import RequestControl
from lethegate.server.settings import GateSettings
from lethegate.server.streaming.reply import ReplySender


class GateMiddleware:
    def __init__(self, vllm_app: ASGIApp, others: ASGIApp, control: RequestControl, settings: GateSettings) -> None:
        self._vllm_app, self._others, self._control, self._settings = vllm_app, others, control, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._vllm_app(scope, receive, send)
        elif api := routes.generation_api(scope):
            await self._generate(api, scope, receive, send)
        else:
            await self._others(scope, receive, send)

    async def _generate(self, api: Api, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(decisions=CallDecisions.of(scope, api.name))
        reply, token = ReplySender(send, call, api, self._settings), current_call.set(call)
        reply.headers |= call.decisions.id_headers
        outcome = "error"
        try:
            try:
                async with self._control.admit() as headers:
                    reply.headers |= headers
                    call.decisions.admission = headers
                    await self._vllm_app(scope, receive, reply)  # which calls `GatedEngine.generate`
            except NotAdmittedError as error:
                call.failure = error.failure
            except CutShortError as error:
                call.stop_readers()
                call.failure = call.failure if reply.ended else Failure(503, str(error))
            except Exception:
                # vLLM's Responses stream cannot put an error into an event, and raises instead.
                if call.failure is None or reply.ended:
                    raise
            if call.failure and not reply.ended:
                await reply.end()
            outcome = _outcome(call, reply)
        finally:
            current_call.reset(token)
            self._control.count(api.name, outcome, call)


class OtherRoutes:
    """Every request that does not generate. Of vLLM's routes, only the listed ones can be reached."""

    def __init__(self, vllm_app: ASGIApp, admin: ASGIApp, moderations: ASGIApp, plane: ControlPlane) -> None:
        self._vllm_app, self._admin, self._moderations, self._plane = vllm_app, admin, moderations, plane

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, send = routes.path_of(scope), _with_retry_headers(send)
        if routes.is_admin(path) or f"{path}/".startswith(f"{routes.SIGN_IN}/"):
            await self._admin(scope, receive, send)
        elif routes.is_console(path):
            await serve_console(path.removeprefix(routes.CONSOLE), scope, receive, send)
        elif path == routes.MODERATIONS:
            await self._moderations(scope, receive, send)
        elif path == routes.LIVE:
            await Response(status_code=503 if self._plane.engine_client.engine.errored else 200)(scope, receive, send)
        elif path in routes.HEALTH and (obstacle := self._plane.fleet.obstacle()):
            await error_response(503, obstacle)(scope, receive, send)
        elif path in routes.HARMLESS or path in routes.GENERATION:  # the latter with a method other than POST
            await self._vllm_app(scope, receive, send)
        else:
            await error_response(404, NOT_SERVED)(scope, receive, send)


def _with_retry_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            for name, value in RETRY_HEADERS.get(message["status"], {}).items():
                MutableHeaders(scope=message).setdefault(name, value)
        await send(message)

    return send_with_headers


def _outcome(call: Call, reply: ReplySender) -> str:
    if call.failure or (reply.ended and reply.status >= 400):
        return "error" if reply.status >= 500 else "rejected"
    if call.refusal:
        return "refused"
    return "answered" if reply.ended and call.finished else "disconnected"
