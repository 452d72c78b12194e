"""The outermost middleware. A request goes further only with a key that may use its route, and a body within limits."""

import asyncio
import hashlib
from contextlib import nullcontext
from dataclasses import replace

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lethegate.formats.access import INFERENCE_ROLES, STAFF_ROLES, Role
from lethegate.server import routes
from lethegate.server.access.caller import ANONYMOUS, current_caller, current_demand
from lethegate.server.access.limits import Limits
from lethegate.server.call import Call, Failure, NotAdmittedError
from lethegate.server.errors import NOT_SERVED, error_body, failure_headers
from lethegate.server.request_control import RequestControl

_INLINE_BYTES = 2**16  # a larger body is checked in a thread


class AccessMiddleware:
    def __init__(
        self, app: ASGIApp, control: RequestControl, limits: Limits, admin_port: int | None, is_secondary: bool
    ) -> None:
        self._is_secondary = is_secondary
        self._app, self._control, self._limits, self._admin_port = app, control, limits, admin_port
        self._large_body = asyncio.Lock()  # so that many at once take neither every thread nor the interpreter
        self._long_text = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (self._is_secondary and not routes.generation_api(scope)):
            # A secondary passes such a request to the primary, which must be the only one to count it.
            return await self._app(scope, receive, send)
        path, caller = routes.path_of(scope), ANONYMOUS
        current_caller.set(caller)  # a connection's requests can share one context
        try:
            self._check_port(path, scope)
            if roles := roles_for(path, scope["method"]):
                caller = await self._control.enter(_secrets(Headers(scope=scope)), roles)
                current_caller.set(caller)
            body = await self._read(path, Request(scope, receive))
            if len(body) <= _INLINE_BYTES:
                demand = self._limits.check(path, body)
            else:
                async with self._large_body:
                    demand = await asyncio.to_thread(self._limits.check, path, body)
            current_demand.set(replace(demand, address=_address(scope)) if caller == ANONYMOUS else demand)
        except NotAdmittedError as error:
            self._count_if_generation(path, "error" if error.failure.status >= 500 else "rejected")
            return await _denial(path, error.failure)(scope, receive, send)
        except ClientDisconnect:
            return self._count_if_generation(path, "disconnected")
        # These take no turn at the engine, but share its tokeniser with every chat.
        is_long_text = path in routes.HARMLESS and len(body) > _INLINE_BYTES
        async with self._long_text if is_long_text else nullcontext():
            await self._app(scope, _replaying(body, receive), send)

    def _check_port(self, path: str, scope: Scope) -> None:
        if self._admin_port and path not in routes.PROBES:
            is_for_staff = routes.is_admin(path) or routes.is_console(path) or path == routes.METRICS
            if is_for_staff != ((scope.get("server") or (None, None))[1] == self._admin_port):
                raise NotAdmittedError(Failure(404, f"{NOT_SERVED.removesuffix('.')} on this port."))

    async def _read(self, path: str, request: Request) -> bytes:
        """All of it, before the request holds anything that others wait for."""
        most, seconds = self._limits.body_bytes(path), self._limits.seconds(path)
        too_large = Failure(413, f"The request body is larger than this route's limit of {most:,} bytes.")
        if int(request.headers.get("content-length", 0)) > most:
            raise NotAdmittedError(too_large)
        body = bytearray()
        try:
            async with asyncio.timeout(seconds):
                async for part in request.stream():
                    body += part
                    if len(body) > most:
                        raise NotAdmittedError(too_large)
        except TimeoutError:
            raise NotAdmittedError(Failure(408, f"The request body did not arrive within {seconds:g} s.")) from None
        return bytes(body)

    def _count_if_generation(self, path: str, outcome: str) -> None:
        if api := routes.GENERATION.get(path):
            self._control.count(api.name, outcome, Call())


def roles_for(path: str, method: str) -> tuple[Role, ...]:
    """None at all for a public route. One that is not named here needs a caller's key."""
    if routes.is_admin(path):
        return STAFF_ROLES  # of which each route states its own
    if path in routes.PROBES or path == routes.METRICS or routes.is_console(path):
        return ()
    if method == "OPTIONS":  # a browser sends no key with its preflight request
        return ()
    return INFERENCE_ROLES if path == routes.MODERATIONS else ("caller",)


def _secrets(headers: Headers) -> list[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
    # Starlette reads a header as Latin-1, and a key is compared by its bytes.
    return [one.encode("latin-1").strip().decode(errors="surrogateescape") for one in given if one]


def _address(scope: Scope) -> str:
    host, _ = scope.get("client") or ("", 0)
    return hashlib.sha256(host.encode()).hexdigest()[:16]


def _denial(path: str, failure: Failure) -> Response:
    api = routes.GENERATION.get(path.removesuffix("/count_tokens"))
    return JSONResponse(
        api.error_body(failure) if api else error_body(failure), failure.status, failure_headers(failure)
    )


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
