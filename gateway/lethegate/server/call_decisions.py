"""Collects the decisions about one request, and gives the request the id by which they are found."""

import re
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.types import Scope

from lethegate.formats.decisions import Cause, Decision, Outcome, Source
from lethegate.server.access import ANONYMOUS, Caller, current_caller
from lethegate.store.decisions import id_digest

CHECKPOINT_HEADER, POLICY_HEADER = "Lethegate-Checkpoint", "Lethegate-Policy-Version"
UNRECORDED = "This key's exemption could not be recorded, so it does not apply. Try again."

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")
# vLLM numbers the prompts of these APIs, after the id that the reply will have.
_PROMPT_NUMBER = {"completions": re.compile(r"-\d+\Z"), "responses": re.compile(r"_\d+\Z")}


def _new_id() -> str:
    """It begins with the time, so that ids sort, and a batch of them changes few pages of an index."""
    return f"{time.time_ns():016x}{secrets.token_hex(8)}"


class _Finding(NamedTuple):
    id: str
    at: datetime
    cause: Cause | None
    source: Source | None
    margin: float | None


@dataclass
class CallDecisions:
    api: str = ""
    caller: Caller = ANONYMOUS
    caller_id: str | None = None  # the X-Request-Id that the caller sent
    traceparent: str = ""
    request_id: str = field(default_factory=lambda: f"req_{_new_id()}")
    engine_id: str | None = None  # what vLLM calls the request, from which it makes the reply's `id`
    admission: dict[str, str] = field(default_factory=dict)  # the headers that `RequestControl.admit` gave
    has_unstored_exemption: bool = False  # if so, no output may leave before `store_exemptions` has succeeded
    _findings: dict[tuple[Outcome, str], _Finding] = field(default_factory=dict)

    @staticmethod
    def of(scope: Scope, api: str) -> "CallDecisions":
        headers = Headers(scope=scope)
        return CallDecisions(api, current_caller.get(), headers.get("x-request-id"), headers.get("traceparent", ""))

    @property
    def id_headers(self) -> dict[str, str]:
        """OpenAI's client shows the first, and Anthropic's the second."""
        return {"X-Request-Id": self.caller_id or self.request_id, "Request-Id": self.request_id}

    def record(
        self,
        outcome: Outcome,
        detector: str,
        cause: Cause | None = None,
        source: Source | None = None,
        margin: float | None = None,
    ) -> None:
        """Never blocks and never raises. Of the same outcome and detector, a request keeps only the first."""
        if (outcome, detector) not in self._findings:
            self._findings[outcome, detector] = _Finding(_new_id(), datetime.now(UTC), cause, source, margin)
            self.has_unstored_exemption |= outcome == "exempt"

    def records(self) -> list[Decision]:
        return [self._decision(*about, finding) for about, finding in self._findings.items()]

    async def store_exemptions(self, record_now: Callable[[list[Decision]], Awaitable[bool]]) -> bool:
        """Whether every exemption so far is on disk."""
        while self.has_unstored_exemption:
            if not await record_now(records := self.records()):
                return False
            self.has_unstored_exemption = len(self._findings) > len(records)  # the engine goes on meanwhile
        return True

    def _decision(self, outcome: Outcome, detector: str, finding: _Finding) -> Decision:
        reply_id, trace = self.engine_id, _TRACEPARENT.fullmatch(self.traceparent)
        if reply_id is not None and self.api in _PROMPT_NUMBER:
            reply_id = _PROMPT_NUMBER[self.api].sub("", reply_id)
        return Decision(
            id=finding.id,
            at=finding.at,
            request_id=self.request_id,
            api=self.api,
            key=self.caller.key_id,
            team=self.caller.team,
            outcome=outcome,
            detector=detector,
            cause=finding.cause,
            source=finding.source,
            margin=finding.margin,
            policy_version=int(self.admission[POLICY_HEADER]),
            checkpoint=self.admission[CHECKPOINT_HEADER],
            reply_id_sha256=id_digest(reply_id) if reply_id else None,
            caller_id_sha256=id_digest(self.caller_id) if self.caller_id else None,
            trace_id=trace[1] if trace else None,
            parent_span_id=trace[2] if trace else None,
        )
