"""A second port for the admin API. It serves the same app, and `AccessMiddleware` tells the two apart."""

import asyncio
import socket
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy

import uvicorn
from uvicorn.lifespan.off import LifespanOff


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


@contextmanager
def bind_admin_port(args: Namespace) -> Iterator[socket.socket | None]:
    """Takes the port before the model loads, without listening yet."""
    if not args.admin_port:
        yield None
        return
    host = args.admin_host or args.host or ""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((host, args.admin_port))
        except OSError as error:
            raise OSError(f"--admin-port {args.admin_port} cannot be used on {host}: {error.strerror}.") from None
        yield listener


class AdminPort:
    """Serves until `stop`, with the settings of the `main` server, its certificates included."""

    def __init__(self, listener: socket.socket | None, main: uvicorn.Server) -> None:
        config = copy(main.config)
        config.lifespan_class = LifespanOff  # the app has been started once
        self._server = _Server(config)
        self._serving = asyncio.create_task(self._server.serve([listener])) if listener else None

    async def stop(self) -> None:
        self._server.should_exit = True
        if self._serving:
            await self._serving
