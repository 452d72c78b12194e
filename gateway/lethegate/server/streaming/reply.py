"""Carries vLLM's reply to the client: byte for byte, unless the gate refused or failed."""

import json
from collections.abc import Awaitable

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

from lethegate.server.call import Call, Failure
from lethegate.server.errors import failure_headers
from lethegate.server.refusals.api import Api, Refusal, parse_frames
from lethegate.server.refusals.completions import ends_a_refused_choice
from lethegate.server.settings import GateSettings

DROPPED_HEADER = "Lethegate-Dropped-Exchanges"
REMOVED_HEADER = "Lethegate-Removed-Sentences"
MASKED_HEADER = "Lethegate-Masked-Mentions"


class ReplySender:
    def __init__(self, send: Send, call: Call, api: Api, settings: GateSettings) -> None:
        self._send, self._call, self._api, self._settings = send, call, api, settings
        self._start: Message = {"type": "http.response.start", "status": 500, "headers": []}
        self._streaming = self._headers_sent = self._in_tool_call = False
        self._sent: list[bytes] = []
        self._unsent: list[bytes] = []
        self.headers: dict[str, str] = {}  # to add to vLLM's
        self.ended = False

    @property
    def status(self) -> int:
        return self._call.failure.status if self._call.failure else self._start["status"]

    def __call__(self, message: Message) -> Awaitable[None]:
        """Most frames of a stream go straight through, without even a coroutine of ours."""
        call = self._call
        is_in_step = self._sent and not self._unsent and message.get("more_body")
        if is_in_step and not (call.failure or call.refusal or self._begins_tool_call(frame := message["body"])):
            self._sent.append(frame)
            return self._send(message)
        return self._take(message)

    async def _take(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            self._streaming = MutableHeaders(scope=message).get("content-type", "").startswith("text/event-stream")
            return
        frame, call = message.get("body", b""), self._call
        if self._streaming and frame.startswith(b":"):
            await self._write([frame])  # a keep-alive comment
            return
        self._unsent.append(frame)
        if not message.get("more_body"):
            await self.end()
        elif self._streaming:
            # Half a tool call is worse than none, so one waits for the end of its stream.
            self._in_tool_call |= self._begins_tool_call(frame)
            ending = call.failure or (call.refusal and self._api.refusal_ends_stream(call.refusal[1]))
            if call.started and not (ending or self._in_tool_call):
                is_refusing = call.refusal and ends_a_refused_choice(parse_frames([frame]))
                frames = self._refusing_frames() if is_refusing else self._unsent
                self._sent += frames
                self._unsent = []
                await self._write(frames)

    async def end(self) -> None:
        call, api, frames = self._call, self._api, self._unsent
        if call.failure and self._headers_sent:
            frames = [*api.frames([api.error_event(call.failure, parse_frames(self._sent))]), api.last_frame]
        elif call.failure:
            frames = self._as_json(api.error_body(call.failure))
        elif call.refusal and self._streaming and any(frames):
            frames = [*self._refusing_frames(), api.last_frame]
        elif call.refusal and not self._streaming and self.status == 200 and (body := json.loads(b"".join(frames))):
            api.refuse_whole(body, self._refusal())
            frames = self._as_json(body)
        self.ended = True
        await self._write(frames, more=False)

    def _begins_tool_call(self, frame: bytes) -> bool:
        return self._api.has_tools and any(map(self._api.begins_tool_call, parse_frames([frame])))

    def _refusal(self) -> Refusal:
        text = self._call.refusal_text or self._settings.refusal
        return Refusal(text, self._settings.discreet, self._call.structured, self._call.expects_json)

    def _refusing_frames(self) -> list[bytes]:
        events = self._api.refuse_stream(parse_frames(self._sent), parse_frames(self._unsent), self._refusal())
        return self._api.frames(events)

    def _as_json(self, body: object) -> list[bytes]:
        data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
        self._start["status"] = self.status
        MutableHeaders(scope=self._start).update({"content-type": "application/json", "content-length": str(len(data))})
        return [data]

    async def _write(self, frames: list[bytes], more: bool = True) -> None:
        if not self._headers_sent:
            self._headers_sent = True
            left_out = {DROPPED_HEADER: self._call.dropped_exchanges, REMOVED_HEADER: self._call.removed_sentences}
            left_out[MASKED_HEADER] = self._call.masked_mentions
            for header, count in left_out.items():
                if count and not self._settings.discreet:
                    self.headers[header] = str(count)
            failure = self._call.failure or Failure(self._start["status"], "")
            MutableHeaders(scope=self._start).update(self.headers | failure_headers(failure))
            await self._send(self._start)
        await self._send({"type": "http.response.body", "body": b"".join(frames), "more_body": more})
