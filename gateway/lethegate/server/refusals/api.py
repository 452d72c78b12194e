"""What an API's adapter provides."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from lethegate.server.call import Failure, Source
from lethegate.server.errors import error_body

Json = dict[str, Any]


@dataclass(frozen=True)
class Refusal:
    text: str
    discreet: bool  # looks like an ordinary answer
    structured: bool  # the answer had to follow a grammar, such as a forced tool call's
    expects_json: bool = False  # client libraries will parse any text as JSON, and raise if it is not

    @property
    def has_own_field(self) -> bool:
        """Whether to use the API's `refusal` field. In place of JSON, not even a discreet one passes for an answer."""
        return self.expects_json or (self.structured and not self.discreet)

    def after(self, text_was_sent: bool) -> str:
        return f"\n\n{self.text}" if text_was_sent else self.text


class Api(ABC):
    name: ClassVar[str]
    has_tools: ClassVar[bool] = True
    last_frame: ClassVar[bytes] = b""

    @abstractmethod
    def begins_tool_call(self, event: Json) -> bool:
        """Whether a streamed event opens a tool call."""

    def refusal_ends_stream(self, source: Source) -> bool:
        """If so, the rest of the stream is collected and rewritten as a whole. If not, other choices stream on."""
        return True

    @abstractmethod
    def refuse_whole(self, body: Json, refusal: Refusal) -> None:
        """Edit a complete reply in place."""

    @abstractmethod
    def refuse_stream(self, sent: list[Json], unsent: list[Json], refusal: Refusal) -> list[Json]:
        """What to send in place of vLLM's `unsent` events, given those that the client has."""

    def error_body(self, failure: Failure) -> Json:
        return error_body(failure)

    def error_event(self, failure: Failure, sent: list[Json]) -> Json:
        return self.error_body(failure)

    def frames(self, events: list[Json]) -> list[bytes]:
        return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def parse_frames(frames: list[bytes]) -> list[Json]:
    """The JSON events in server-sent frames."""
    data = [line[5:].strip() for frame in frames for line in frame.split(b"\n") if line.startswith(b"data:")]
    return [json.loads(one) for one in data if one != b"[DONE]"]
