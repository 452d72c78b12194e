"""The record of one HTTP generation request, shared by `GatedEngine` and the reply that it belongs to."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from lethegate.control.policy.rules import Trigger
from lethegate.server.call_decisions import CallDecisions
from lethegate.vllm_backend.messages import Fault

Cause = Literal["head", "term"]
Source = Literal["prompt", "system", "tool", "output"]

# What `GatedEngine` gives vLLM as a refused choice's finish reason. The API's adapter writes the rest.
REFUSED = "content_filter"


@dataclass(frozen=True)
class Failure:
    status: int
    message: str
    param: str | None = None


class NotAdmittedError(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass
class Call:
    started: bool = False  # the prompt's fate is settled, so the headers may go out
    finished: bool = False
    structured: bool = False
    refusal: tuple[Cause, Source] | None = None  # the first one
    refusal_text: str | None = None  # its detector's own message, in place of --refusal
    failure: Failure | None = None
    faults: list[Fault] = field(default_factory=list)  # one for each prompt that the gate could not score
    dropped_exchanges: int = 0
    removed_sentences: int = 0
    triggers: set[Trigger] = field(default_factory=set)
    held_back_tokens: int | None = None  # the most that one choice had withheld at once; None unless it streamed
    decisions: CallDecisions = field(default_factory=CallDecisions)
    readers: set[asyncio.Task[Any] | None] = field(default_factory=set)  # vLLM's tasks that wait for the engine

    def refuse(self, detector: str, cause: Cause, source: Source) -> None:
        self.triggers.add(Trigger(detector, "block"))
        self.refusal = self.refusal or (cause, source)

    def stop_readers(self) -> None:
        """vLLM leaves the task of an unstreamed reply running when its route is cancelled."""
        for reader in self.readers:
            if reader and reader is not asyncio.current_task():
                reader.cancel()

    def add_shadows(self, detectors: list[str]) -> None:
        self.triggers.update(Trigger(detector, "shadow") for detector in detectors)


current_call: ContextVar[Call] = ContextVar("current_call")
