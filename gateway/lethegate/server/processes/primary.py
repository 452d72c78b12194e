"""The primary's side: starts the secondary API servers, keeps their policy current, and admits their requests."""

import asyncio
import logging
import multiprocessing
import socket
import time
from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from starlette.types import ASGIApp, Message

from lethegate.control.fleet.admission import CutShortError
from lethegate.control.policy.rules import Policy, Terms
from lethegate.server.access.caller import current_caller, current_demand
from lethegate.server.call import NotAdmittedError
from lethegate.server.processes import secondary
from lethegate.server.processes.channel import (
    Admit,
    Admitted,
    Channel,
    CheckAdapter,
    CutShort,
    Enforce,
    Enter,
    Finished,
    Forward,
    Join,
    Read,
    RecordNow,
)
from lethegate.server.request_control import LocalControl
from lethegate.vllm_backend.frontend.engines import EngineAccess
from lethegate.vllm_backend.frontend.http_server import Listener

logger = logging.getLogger(f"vllm.{__name__}")

ANSWER_SECONDS = 20  # a secondary that takes longer to confirm an order is killed, since it may not have obeyed
_BACKLOG = 4096


class Secondaries:
    """There may be none. If one dies the whole server stops, as stock vLLM does."""

    def __init__(self, args: Namespace, listener: Listener) -> None:
        self._args, self._listener = args, listener
        self._cleanup = ExitStack()
        self._processes: list[BaseProcess] = []
        self._joined: list[Channel] = []
        self._confirmations: asyncio.Queue[object] = asyncio.Queue()
        self._terms: Terms | None = None  # those that they hold
        self.died: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def spawn(self, access: EngineAccess) -> BaseProcess:
        arguments = self._args, access, self._listener, self._socket.getsockname()
        process = multiprocessing.get_context("spawn").Process(
            target=secondary.run, name=f"APIServer_{access.index}", args=arguments
        )
        process.start()
        self._processes.append(process)
        asyncio.get_running_loop().add_reader(process.sentinel, self._on_death, process)
        return process

    async def connect(self, control: LocalControl, app: ASGIApp) -> None:
        """Returns once each enforces the policy. No later change takes effect before they have confirmed it."""
        if not self._processes:
            return
        self._control, self._app = control, app
        self._server = await asyncio.start_unix_server(self._answer, sock=self._socket, backlog=_BACKLOG)
        while len(self._joined) < len(self._processes):
            if self.died.done():
                raise ChildProcessError("An API server could not start. The log above says why.")
            await asyncio.sleep(0.05)
        await self._enforce(control.plane.registry.policy)
        control.plane.registry.enforcers.append(self._enforce)

    async def stop(self) -> None:
        """Each finishes sending its replies first."""
        for channel in self._joined:
            channel.close()
        for process in self._processes:
            await asyncio.to_thread(process.join, ANSWER_SECONDS)

    def close(self) -> None:
        self._kill()
        self._cleanup.close()

    @cached_property
    def _socket(self) -> socket.socket:
        folder = self._cleanup.enter_context(TemporaryDirectory(prefix="lethegate-"))
        listening = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listening.bind(str(Path(folder, "primary")))
        listening.listen(_BACKLOG)
        return listening

    async def _enforce(self, policy: Policy) -> None:
        order = Enforce(self._control.plane.engine_client.epoch, None if policy.terms is self._terms else policy.terms)
        self._terms = policy.terms
        for channel in self._joined:
            channel.send(order)
        for _ in self._joined:
            await self._await_or_kill(self._confirmations.get())

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(Channel(reader, writer)) as channel:
            match await channel.receive():
                case Join():
                    await self._follow(channel)
                case Enter(secrets, roles):
                    try:
                        channel.send(await self._control.enter(secrets, roles))
                    except NotAdmittedError as error:
                        channel.send(error.failure)
                case Admit() as request:
                    _act_for(request)
                    await self._hold_admission(channel)
                case CheckAdapter(adapter):
                    await self._check_adapter(channel, adapter)
                case RecordNow(decisions):
                    channel.send(await self._control.record_now(decisions))
                case Forward(scope):
                    await self._answer_forwarded(channel, scope)

    async def _follow(self, channel: Channel) -> None:
        self._joined.append(channel)
        while message := await channel.receive():
            if isinstance(message, Finished):
                _act_for(message)
                self._control.count(message.api, message.outcome, message.call)
            else:
                self._confirmations.put_nowait(message)

    async def _hold_admission(self, channel: Channel) -> None:
        """The request counts as this process's own, so a swap or a shutdown waits for it and can end it."""
        plane, ended = self._control.plane, asyncio.ensure_future(channel.receive())
        try:
            async with self._control.admit() as headers:
                try:
                    while not ended.done():
                        left = plane.fleet.lease_left
                        channel.send(Admitted(headers, None if left is None else time.monotonic() + left))
                        await asyncio.wait([ended], timeout=None if left is None else max(left / 4, 0.05))
                except asyncio.CancelledError:
                    channel.send(CutShort(plane.admission.last_reason))
                    await self._await_or_kill(ended)
                    raise
        except NotAdmittedError as error:
            channel.send(error.failure)
        except CutShortError:
            pass

    async def _check_adapter(self, channel: Channel, adapter: Any) -> None:
        """Stops when the request does, so that no check outlasts a swap's drain."""
        checking, ended = map(asyncio.ensure_future, (self._control.adapter_refusal(adapter), channel.receive()))
        await asyncio.wait([checking, ended], return_when=asyncio.FIRST_COMPLETED)
        ended.cancel()
        if not checking.cancel():
            channel.send(checking.result() or "")

    async def _answer_forwarded(self, channel: Channel, scope: dict[str, Any]) -> None:
        async def receive() -> Message:
            channel.send(Read())
            return await channel.receive() or {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            channel.send(message)

        await self._app(scope, receive, send)

    async def _await_or_kill(self, confirmation: Any) -> None:
        waiting = asyncio.ensure_future(confirmation)
        await asyncio.wait([waiting, self.died], timeout=ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if waiting.cancel():
            logger.error("An API server has died or does not answer, so all are stopped.")
            self._kill()

    def _kill(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    def _on_death(self, process: BaseProcess) -> None:
        asyncio.get_running_loop().remove_reader(process.sentinel)
        with suppress(asyncio.InvalidStateError):
            self.died.set_result(None)


def _act_for(request: Admit | Finished) -> None:
    current_caller.set(request.caller)
    current_demand.set(request.demand)
