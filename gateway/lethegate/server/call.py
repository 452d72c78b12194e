"""The record of one HTTP generation request, shared by `GatedEngine` and the reply that it belongs to."""

import asyncio
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from lethegate.control.policy.effects import Policies
from lethegate.control.policy.rules import Trigger
from lethegate.formats.decisions import Cause, Outcome, Source
from lethegate.server.call_decisions import CallDecisions
from lethegate.vllm_backend.messages import Audience, Fault

# What `GatedEngine` gives vLLM as a refused choice's finish reason. The API's adapter writes the rest.
REFUSED = "content_filter"


@dataclass(frozen=True)
class Failure:
    status: int
    message: str
    param: str | None = None
    retry_after: int | None = None  # seconds, if not the usual for its status


class NotAdmittedError(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass
class Call:
    started: bool = False  # the prompt's fate is settled, so the headers may go out
    finished: bool = False
    structured: bool = False
    expects_json: bool = False
    refusal: tuple[Cause, Source] | None = None  # the first one
    refusal_text: str | None = None  # its detector's own message, in place of --refusal
    failure: Failure | None = None
    faults: list[Fault] = field(default_factory=list)  # one for each prompt that the gate could not score
    dropped_exchanges: int = 0
    removed_sentences: int = 0
    masked_mentions: int = 0
    triggers: set[Trigger] = field(default_factory=set)
    held_back_tokens: int | None = None  # the most that one choice had withheld at once; None unless it streamed
    decisions: CallDecisions = field(default_factory=CallDecisions)
    readers: set[asyncio.Task[Any] | None] = field(default_factory=set)  # vLLM's tasks that wait for the engine

    @property
    def audience(self) -> Audience:
        return self.decisions.caller.audience

    def act(self, outcome: Outcome, detector: str, cause: Cause, source: Source, margin: float | None = None) -> None:
        """Records what a blocking detector did to the request."""
        self.triggers.add(Trigger(detector, "block"))
        self.decisions.record(outcome, detector, cause, source, margin)

    def refuse(
        self, detector: str, cause: Cause, source: Source, margin: float | None = None, message: str | None = None
    ) -> None:
        self.act("refused", detector, cause, source, margin)
        if not self.refusal:
            self.refusal, self.refusal_text = (cause, source), message

    def enforced(
        self,
        triggers: Iterable[Trigger],
        policies: Policies,
        cause: Cause,
        source: Source | None = None,
        margin: float | None = None,
    ) -> Trigger | None:
        """Records the triggers that pass for this caller. Of the others, gives the first that refuses or else masks."""
        first: dict[str, Trigger] = {}
        for trigger in triggers:
            effect = policies.effect(trigger, self.audience)
            if effect == "shadow":
                self.triggers.add(trigger)
            if effect == "shadow" or effect == "exempt":
                self.decisions.record(effect, trigger.detector, cause, source, margin)
            elif effect:
                first.setdefault(effect, trigger)
        return first.get("refuse") or first.get("mask")

    def stop_readers(self) -> None:
        """vLLM leaves the task of an unstreamed reply running when its route is cancelled."""
        for reader in self.readers:
            if reader and reader is not asyncio.current_task():
                reader.cancel()


current_call: ContextVar[Call] = ContextVar("current_call")


def expect_json() -> None:
    if call := current_call.get(None):  # counting a request's tokens renders it too
        call.expects_json = True
