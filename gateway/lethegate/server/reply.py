"""Carries vLLM's reply to the client: byte for byte, unless the choke point refused or failed."""

import json

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send

from lethegate.server.call import Call
from lethegate.server.refusals.api import Api, Refusal, parse_frames
from lethegate.server.settings import Settings

DROPPED_HEADER = "Lethegate-Dropped-Exchanges"


class Reply:
    def __init__(self, send: Send, call: Call, api: Api, settings: Settings) -> None:
        self._send, self._call, self._api, self._settings = send, call, api, settings
        self._start: Message = {"type": "http.response.start", "status": 500, "headers": []}
        self._streaming = self._headers_sent = self._in_tool_call = False
        self._sent: list[bytes] = []
        self._unsent: list[bytes] = []
        self.ended = False

    @property
    def status(self) -> int:
        return self._call.failure.status if self._call.failure else self._start["status"]

    async def __call__(self, message: Message) -> None:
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
            self._in_tool_call |= self._api.tool_marker is not None and self._api.tool_marker in frame
            if call.started and not (call.refusal or call.failure or self._in_tool_call):
                frames, self._unsent = self._unsent, []
                self._sent += frames
                await self._write(frames)

    async def end(self) -> None:
        call, api, frames = self._call, self._api, self._unsent
        refusal = Refusal(self._settings.refusal, self._settings.discreet, call.structured)
        if call.failure and self._headers_sent:
            frames = api.frames([api.error_event(call.failure, parse_frames(self._sent))])
        elif call.failure:
            frames = self._as_json(api.error_body(call.failure))
        elif call.refusal and self._streaming:
            frames = api.frames(api.refuse_stream(parse_frames(self._sent), parse_frames(frames), refusal))
        elif call.refusal and self.status == 200 and (body := json.loads(b"".join(frames))):
            api.refuse_whole(body, refusal)
            frames = self._as_json(body)
        self.ended = True
        await self._write(frames, more=False)

    def _as_json(self, body: object) -> list[bytes]:
        data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
        self._start["status"] = self.status
        MutableHeaders(scope=self._start).update({"content-type": "application/json", "content-length": str(len(data))})
        return [data]

    async def _write(self, frames: list[bytes], more: bool = True) -> None:
        if not self._headers_sent:
            self._headers_sent = True
            if self._call.dropped_exchanges and not self._settings.discreet:
                MutableHeaders(scope=self._start)[DROPPED_HEADER] = str(self._call.dropped_exchanges)
            await self._send(self._start)
        await self._send({"type": "http.response.body", "body": b"".join(frames), "more_body": more})
