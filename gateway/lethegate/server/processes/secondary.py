"""A further API server. It generates only while the primary admits the request, and passes all else to the primary."""

import asyncio
import signal
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from typing import Any

import uvloop
from starlette.types import Receive, Scope, Send

from lethegate.control.fleet.admission import Admission
from lethegate.control.fleet.membership import CUT_OFF, STOPPING
from lethegate.control.policy.rules import Terms
from lethegate.formats.access import Role
from lethegate.formats.decisions import Decision
from lethegate.server import app
from lethegate.server.access.caller import Caller, current_caller, current_demand
from lethegate.server.call import Call, Failure, NotAdmittedError
from lethegate.server.errors import error_response
from lethegate.server.processes.channel import (
    Admit,
    Admitted,
    Channel,
    CheckAdapter,
    Enforce,
    Enforced,
    Enter,
    Finished,
    Forward,
    Join,
    Read,
    RecordNow,
)
from lethegate.vllm_backend.engine_client import EngineClient
from lethegate.vllm_backend.frontend import engines, flags, http_server
from lethegate.vllm_backend.scheduler.parent_watch import exit_with_parent

_SCOPE = ("type", "asgi", "http_version", "method", "scheme", "path", "raw_path", "root_path", "query_string")


def run(args: Namespace, access: engines.EngineAccess, listener: http_server.Listener, primary_path: str) -> None:
    exit_with_parent()
    for number in (signal.SIGINT, signal.SIGTERM):  # a whole process group may get them, and the primary decides
        signal.signal(number, signal.SIG_IGN)
    flags.configure_secondary_process(args, access.index)
    uvloop.run(_serve(args, access, listener, primary_path))


async def _serve(args: Namespace, access: engines.EngineAccess, listener: http_server.Listener, path: str) -> None:
    with engines.connected_engine(args, access) as engine:
        engine_client = EngineClient(engine, client_index=access.index, client_count=access.count)
        control = RemoteControl(path, engine_client)
        application = await app.generation_app(args, engine_client, control)
        app.guard(args, application, control, lambda vllm_routes: control.forward, is_secondary=True)
        following = await control.join()
        http = await http_server.HttpServer.start(args, application, listener, access.index)
        await asyncio.wait([following, http.serving], return_when=asyncio.FIRST_COMPLETED)
        await http.stop()


class RemoteControl:
    """The `RequestControl` of a secondary."""

    def __init__(self, path: str, engine_client: EngineClient) -> None:
        self._path, self._engine_client = path, engine_client
        self.terms = Terms()

    async def join(self) -> asyncio.Task[None]:
        """Returns once the policy has come, with a task that applies each change until the primary hangs up."""
        self._primary = await self._open(Join())
        self._apply(await self._primary.receive())
        return asyncio.create_task(self._follow())

    async def enter(self, secrets: Sequence[str], roles: tuple[Role, ...]) -> Caller:
        answer = None
        with suppress(OSError), closing(await self._open(Enter(secrets, roles))) as channel:
            answer = await channel.receive()
        if not isinstance(answer, Caller):
            raise NotAdmittedError(answer or Failure(503, STOPPING))
        return answer

    @asynccontextmanager
    async def admit(self) -> AsyncIterator[dict[str, str]]:
        try:
            channel = await self._open(Admit(current_caller.get(), current_demand.get()))
        except OSError:
            raise NotAdmittedError(Failure(503, STOPPING)) from None
        with closing(channel):
            answer = await channel.receive()
            if not isinstance(answer, Admitted):
                raise NotAdmittedError(answer or Failure(503, STOPPING))
            admission = Admission()
            watching = asyncio.create_task(_cut_short_when_due(admission, channel, answer))
            try:
                async with admission.admit():
                    yield answer.headers
            finally:
                watching.cancel()

    async def adapter_refusal(self, adapter: Any) -> str | None:
        with closing(await self._open(CheckAdapter(adapter))) as channel:
            reason = await channel.receive()
        return "The adapter could not be checked." if reason is None else reason or None

    async def record_now(self, decisions: list[Decision]) -> bool:
        with closing(await self._open(RecordNow(decisions))) as channel:
            return bool(await channel.receive())

    def count(self, api: str, outcome: str, call: Call) -> None:
        self._primary.send(
            Finished(api, outcome, replace(call, readers=set()), current_caller.get(), current_demand.get())
        )

    async def forward(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            channel = await self._open(Forward({key: scope[key] for key in (*_SCOPE, "headers", "client", "server")}))
        except OSError:
            return await error_response(503, STOPPING)(scope, receive, send)

        async def pass_on_body() -> None:
            channel.send(await receive())

        reads = []  # the last may only wait for the client to hang up, which must not hold back the reply
        with closing(channel):
            while message := await channel.receive():
                if isinstance(message, Read):
                    reads.append(asyncio.create_task(pass_on_body()))
                else:
                    await send(message)
        for read in reads:
            read.cancel()

    async def _follow(self) -> None:
        while order := await self._primary.receive():
            self._apply(order)

    def _apply(self, order: Enforce) -> None:
        self._engine_client.epoch, self.terms = order.epoch, order.terms or self.terms
        self._primary.send(Enforced())

    async def _open(self, purpose: object) -> Channel:
        channel = Channel(*await asyncio.open_unix_connection(self._path))
        channel.send(purpose)
        return channel


async def _cut_short_when_due(admission: Admission, channel: Channel, message: Admitted) -> None:
    """The lease is kept here too, so that it lapses even if the primary is frozen."""
    try:
        while isinstance(message, Admitted):
            async with asyncio.timeout(None if message.until is None else message.until - time.monotonic()):
                message = await channel.receive()
        admission.cut_short(message.reason if message else STOPPING)
    except TimeoutError:
        admission.cut_short(CUT_OFF)
