"""Runs the Fitter in a subprocess, so that neither its compute nor its crashes touch serving."""

import asyncio
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from lethegate.detectors.errors import FitError
from lethegate.detectors.setup import FitSetup
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.traffic import Traffic

# Told (stage, fraction done). Returning False abandons the work.
Watcher = Callable[[str, float], bool]


class AbandonedError(Exception):
    pass


def explain_failure(error: Exception, *safe: type[Exception]) -> str:
    """The cause, fit for a log. An unexpected error's message may quote an example, so it is left out."""
    if isinstance(error, (FitError, *safe)):
        return str(error)
    traceback.print_tb(error.__traceback__)
    return f"Fitting failed with {type(error).__name__}. The server's log shows where."


class FitProcess:
    """Starts loading at once. Methods raise FitError, must not overlap, and restart a process that has died."""

    def __init__(self, setup: FitSetup) -> None:
        self.setup = setup
        self._closed = False
        self._start()

    async def describe(self) -> tuple[str, list[int]]:
        """The fingerprint of what fits are valid for, and the tokens of a harmless probe."""
        return await self._call("describe")

    async def verify(self, tokens: list[int], served: Tensor) -> None:
        await self._call("verify", tokens, served.numpy())

    async def prepare(self, traffic: Traffic, watcher: Watcher) -> None:
        await self._call("prepare", traffic, watcher=watcher)

    async def fit(self, forget_set: ForgetSet, traffic: Traffic, watcher: Watcher) -> Fit:
        return Fit.from_bytes(await self._call("fit", forget_set, traffic, watcher=watcher))

    async def recalibrate(self, fit: Fit, traffic: Traffic, watcher: Watcher) -> Fit:
        return Fit.from_bytes(await self._call("recalibrate", fit.to_bytes(), traffic, watcher=watcher))

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self.setup, theirs), name="Fitter", daemon=True)
        self._process.start()
        theirs.close()

    async def _call(self, *request: Any, watcher: Watcher = lambda stage, fraction: True) -> Any:
        if not self._closed and not self._process.is_alive():
            self._start()
        return await asyncio.to_thread(self._converse, request, watcher)

    def _converse(self, request: tuple[Any, ...], watcher: Watcher) -> Any:
        try:
            self._pipe.send(request)
            while (reply := self._pipe.recv())[0] == "progress":
                self._pipe.send(watcher(*reply[1]))
        except (EOFError, OSError):
            self._process.join(5)
            raise FitError("The fitting process died, perhaps for lack of memory. Submit the set again.") from None
        if reply[0] == "error":
            raise reply[1]
        return reply[1]


def _serve(setup: FitSetup, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    session = _Session(setup, pipe)
    try:
        session.attempt("describe")  # loads the model while vLLM starts
        while True:
            pipe.send(session.attempt(*pipe.recv()))
    except (EOFError, OSError):
        return  # the server is gone


class _Session:
    def __init__(self, setup: FitSetup, pipe: Connection) -> None:
        self._setup, self._pipe = setup, pipe
        self._fitter: Any = None

    def attempt(self, method: str, *arguments: Any) -> tuple[str, Any]:
        from lethegate.detectors.fitter import Fitter  # only this process needs Transformers' models

        try:
            self._fitter = self._fitter or Fitter(self._setup)
            return "done", getattr(self, method)(*arguments)
        except AbandonedError as error:
            return "error", error
        except Exception as error:
            return "error", FitError(explain_failure(error, OSError))

    def describe(self) -> tuple[str, list[int]]:
        return self._fitter.fingerprint, self._fitter.probe_tokens()

    def verify(self, tokens: list[int], served: Any) -> None:
        self._fitter.verify(tokens, torch.from_numpy(served))

    def prepare(self, traffic: Traffic) -> None:
        self._fitter.prepare(self._report, traffic)

    def fit(self, forget_set: ForgetSet, traffic: Traffic) -> bytes:
        return self._fitter.fit(forget_set, self._report, traffic).to_bytes()

    def recalibrate(self, fit: bytes, traffic: Traffic) -> bytes:
        return self._fitter.recalibrate(Fit.from_bytes(fit), self._report, traffic).to_bytes()

    def _report(self, stage: str, fraction: float) -> None:
        self._pipe.send(("progress", (stage, float(fraction))))
        if not self._pipe.recv():
            raise AbandonedError
