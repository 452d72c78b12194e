"""A LiteLLM guardrail that has Lethegate check each prompt and answer. See docs/how-to/check-other-models.md.

Keep this file beside LiteLLM's config.yaml. It needs only what LiteLLM's proxy installs.

LiteLLM's own extraction of text leaves out reasoning, and lets unknown routes through. So this file reads every string
of a reply that is not known to be structure, and rejects the routes that it cannot read.
"""

import json
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

import httpx
from fastapi import HTTPException
from litellm.exceptions import ModifyResponseException
from litellm.integrations.custom_guardrail import CustomGuardrail, log_guardrail_information
from litellm.proxy.guardrails.guardrail_hooks.unified_guardrail.unified_guardrail import resolve_endpoint_translation
from pydantic import BaseModel

# LiteLLM's call types.
CHECKED_CALLS = ("acompletion", "atext_completion", "aresponses", "anthropic_messages")
UNCHECKED_CALLS = ("aembedding", "moderation", "rerank")  # these write no text

_MOST_TEXTS, _MOST_CHARACTERS = 128, 20_000  # in one request: within the server's limits, and within the timeout
_CONTEXT = 400  # characters that are checked again with what follows them, so that no cut hides a mention
_STRUCTURE = {
    *("type", "object", "role", "model", "status", "finish_reason", "stop_reason", "service_tier", "media_type"),
    *("system_fingerprint", "obfuscation", "usage", "logprobs", "cache_control", "id", "signature"),
    *("image_url", "file_data", "encrypted_content", "partial_image_b64"),
}
_ECHOED = (
    "instructions",
    "tools",
    "tool_choice",
    "text",
    "reasoning",
    "truncation",
    "metadata",
    "user",
)  # by Responses
_PROSE = ("content", "text", "delta", "thinking", "reasoning_content")
_TOOL_CALL = re.compile(r"_call|tool_use|partial_json")
_REFUSED_PROMPT = "lethegate_refusal"  # in the request's data
_LAST_WORD = re.compile(r"\w{1,40}\Z")

Place = tuple[Any, ...]


class LethegateGuardrail(CustomGuardrail):
    def __init__(
        self,
        api_base: str | None = None,
        api_key: str | None = None,
        timeout: float = 60,
        stream_window: int = 200,
        show_request_id: bool = False,
        unchecked_calls: Sequence[str] = UNCHECKED_CALLS,
        **kwargs: Any,
    ) -> None:
        """A stream is checked every `stream_window` characters and runs that far behind; 0 holds it to its end."""
        if not api_base or not api_base.startswith(("http://", "https://")):
            raise ValueError("The Lethegate guardrail needs api_base, such as http://lethegate:8000.")
        if not {"pre_call", "post_call"} <= set(kwargs.get("event_hook") or ()):
            raise ValueError("The Lethegate guardrail needs mode: [pre_call, post_call].")
        if stream_window != 0 and stream_window < 100:
            raise ValueError("The Lethegate guardrail's stream_window must be 0, or at least 100 to hold a whole name.")
        super().__init__(**kwargs)
        self._url = api_base.rstrip("/").removesuffix("/v1") + "/v1/moderations"
        self._http = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {}, timeout=timeout
        )
        self._window, self._unchecked_calls = stream_window, unchecked_calls
        self._show_request_id = show_request_id

    @log_guardrail_information
    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: dict, call_type: str) -> dict:
        """An earlier exchange that triggers is left out, or one refusal would end a chat for good."""
        if call_type in self._unchecked_calls:
            return data
        if call_type not in CHECKED_CALLS or data.get("background"):
            what = "a background response" if data.get("background") else f"calls of type {call_type}"
            raise HTTPException(400, f"The Lethegate guardrail cannot check {what}.")
        field = "messages" if data.get("messages") else "input"
        turns = data[field] if isinstance(data.get(field), list) else [data.get(field)]
        others = [data.get(name) for name in ("system", "instructions", "prompt", "suffix", "tools", "functions")]
        texts = ["\n".join(text for _, text in _strings(part)) for part in (*turns, *others)]
        refusals, earlier = await self._refusals(texts, "prompt", data), _earlier_exchanges(turns)
        if final := [message for index, message in refusals.items() if index not in earlier]:
            data[_REFUSED_PROMPT] = final[0]
            raise self._refused(final[0], data)
        if dropped := {earlier[index] for index in refusals}:
            data[field] = [turn for index, turn in enumerate(turns) if earlier.get(index) not in dropped]
        return data

    @log_guardrail_information
    async def async_post_call_success_hook(self, data: dict, user_api_key_dict: Any, response: Any) -> Any:
        # LiteLLM names a call with or without an "a" for async, by where it asks.
        call_type = str(getattr(data.get("litellm_logging_obj"), "call_type", None))
        if not {call_type, call_type.removeprefix("a")} & set(self._unchecked_calls):
            await self._check_output([text for _, text in _strings(response)], data, response)
        return response

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: dict
    ) -> AsyncIterator[Any]:
        # Several choices advance unevenly, so text that follows a chunk may not be its own.
        is_single = request_data.get("n") in (None, 1) and not isinstance(request_data.get("prompt"), list)
        stream = _HeldStream(self._window if is_single else 0)
        try:
            if _REFUSED_PROMPT in request_data:  # LiteLLM's own stream for it is malformed on two of the APIs
                raise self._refused(str(request_data[_REFUSED_PROMPT]), request_data)
            async for chunk in response:
                if stream.add(chunk):
                    await self._check_output(stream.unchecked(), request_data, stream.chunks)
                    for cleared in stream.release():
                        yield cleared
            await self._check_output(stream.unchecked(ended=True), request_data, stream.chunks)
        except ModifyResponseException as refusal:
            ending = _refusing_frames(refusal, user_api_key_dict, stream.chunks[: stream.sent])
        except HTTPException as error:  # LiteLLM would only drop the connection
            ending = _error_frames(error, user_api_key_dict, stream.chunks[: stream.sent])
        else:
            ending = stream.chunks[stream.sent :]
        for frame in ending:
            yield frame

    async def _check_output(self, texts: list[str], data: dict, original: Any) -> None:
        for message in (await self._refusals(texts, "output", data)).values():
            raise self._refused(message, data, original)

    async def _refusals(self, texts: list[str], source: str, data: dict) -> dict[int, str]:
        """What to say for each flagged text, by its index. If Lethegate gives no verdict, the request fails."""
        pieces = [_pieces(text) for text in texts]
        headers, messages = {b"X-Request-Id": str(data.get("litellm_call_id", "")).encode()}, dict[str, str]()
        for batch in _batches(dict.fromkeys(piece for own in pieces for piece in own)):
            try:
                reply = await self._http.post(self._url, json={"input": batch, "source": source}, headers=headers)
                results = zip(batch, reply.raise_for_status().json()["results"], strict=True)
                messages |= {piece: result["message"] for piece, result in results if result["flagged"]}
            except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
                cause = (
                    f"HTTP {reply.status_code}" if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
                )
                raise HTTPException(503, f"Lethegate could not check this request ({cause}).") from error
        return {index: messages[piece] for index, own in enumerate(pieces) for piece in own if piece in messages}

    def _refused(self, message: str, data: dict, original: Any = None) -> ModifyResponseException:
        """LiteLLM answers it in the API's own form, with the usage of the `original` reply."""
        if self._show_request_id:  # LiteLLM leaves its header off most refusals
            message += f" (Request {data.get('litellm_call_id')})"
        return ModifyResponseException(message, data.get("model", ""), data, self.guardrail_name, None, original)


class _HeldStream:
    """A stream's chunks. One is released only when a window of text after it has been checked too."""

    def __init__(self, window: int) -> None:
        self.chunks: list[Any] = []
        self.sent = 0
        self._window = window
        self._due = 0  # chunks that the next check will clear
        self._texts: dict[Place, str] = defaultdict(str)
        self._checked: dict[Place, int] = defaultdict(int)
        self._growth: dict[Place, int] = defaultdict(int)  # of prose, since the last check
        self._open_line = b""

    def add(self, chunk: Any) -> bool:
        """Whether it is time for a check."""
        self.chunks.append(chunk)
        self._read(chunk)
        return 0 < self._window <= max(self._growth.values(), default=0)

    def unchecked(self, ended: bool = False) -> list[str]:
        """The texts to check now. Half a word waits, since "Quell" may yet become "Quellbach"."""
        if ended:
            self._read(b"\n")
        found = []
        for place, text in self._texts.items():
            if not ended and self._growth.get(place, 0) >= self._window and (word := _LAST_WORD.search(text[-40:])):
                text = text[: -len(word[0])]
            if len(text) > self._checked[place]:
                found.append(text[max(self._checked[place] - _CONTEXT, 0) :])
                self._checked[place] = len(text)
        self._growth.clear()
        return found

    def release(self) -> list[Any]:
        """Call it once `unchecked` has passed."""
        cleared = self.chunks[self.sent : self._due]
        self.sent, self._due = self._due, len(self.chunks)
        return cleared

    def _read(self, chunk: Any) -> None:
        events = [chunk]
        if isinstance(chunk, str | bytes):  # server-sent events, cut anywhere
            *lines, self._open_line = (self._open_line + (chunk.encode() if isinstance(chunk, str) else chunk)).split(
                b"\n"
            )
            events = [_event(line) for line in lines]
        for place, text in (found for event in events for found in _strings(event)):
            if _TOOL_CALL.search(str(place)):
                self._window = 0  # half a tool call is worse than none
            if place in self._texts and place[-1:] and place[-1] in _PROSE:
                self._growth[place] += len(text)
            self._texts[place] += text


def _event(line: bytes) -> Any:
    text = line.decode(errors="replace").strip()
    if text.startswith(("event:", ":")) or (text := text.removeprefix("data:").strip()) == "[DONE]":
        return None
    try:
        return json.loads(text)
    except ValueError:
        return text


def _strings(value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    """Each string that could be text. In a stream, those with the same place continue one another."""
    if isinstance(value, BaseModel):
        value = value.model_dump(warnings=False)
    if isinstance(value, str) and value:
        yield place, value
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _strings(item, place if isinstance(item, dict) and "index" in item else (*place, position))
    elif isinstance(value, dict):
        place += tuple(own for name, own in value.items() if name.endswith("index") and isinstance(own, int))
        if (kind := str(value.get("type"))).startswith("response.") or _TOOL_CALL.search(kind):
            place += (kind,)
        for name, own in value.items():
            if name == "input" and isinstance(own, dict):  # a tool's arguments, where any name is the tool's own
                yield (*place, name), json.dumps(own, ensure_ascii=False)
            elif not _is_structure(name, value):
                yield from _strings(own, (*place, name))


def _is_structure(name: str, parent: dict) -> bool:
    is_media = (name == "data" and parent.get("type") != "text") or parent.get("type") == "image_generation_call"
    is_echo = name in _ECHOED and parent.get("object") == "response"
    return name in _STRUCTURE or name.endswith("_id") or is_media or is_echo


def _earlier_exchanges(turns: list[Any]) -> dict[int, int]:
    """The exchange of each turn that may be left out: none of the last exchange, and no instruction."""
    numbers, number = {}, 0
    for index, turn in enumerate(turns):
        role, content = (turn.get("role"), turn.get("content")) if isinstance(turn, dict) else (None, None)
        kinds = [part.get("type") for part in content if isinstance(part, dict)] if isinstance(content, list) else []
        number += role == "user" and "tool_result" not in kinds
        if role not in ("system", "developer"):
            numbers[index] = number
    return {index: own for index, own in numbers.items() if own < number}


def _pieces(text: str) -> list[str]:
    """A lone surrogate, which JSON can carry and UTF-8 cannot, becomes a question mark."""
    text, starts = (
        text.encode(errors="replace").decode(),
        range(0, max(len(text) - _CONTEXT, 1), _MOST_CHARACTERS - _CONTEXT),
    )
    return [text[start : start + _MOST_CHARACTERS] for start in starts if text.strip()]


def _batches(pieces: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    for piece in pieces:
        if len(batch) == _MOST_TEXTS or sum(map(len, batch)) + len(piece) > _MOST_CHARACTERS:
            yield batch
            batch = []
        batch.append(piece)
    if batch:
        yield batch


def _refusing_frames(refusal: ModifyResponseException, caller: Any, sent: list[Any]) -> Sequence[Any]:
    """They end the stream in its API's own form. LiteLLM builds them for all but text completions."""
    refusal.message = "\n\n" * bool(sent) + refusal.message
    translation = resolve_endpoint_translation(caller, None)
    if frames := translation and translation[1].build_block_sse_chunks(refusal, bool(sent), sent):
        return frames
    choice = {"index": 0, "text": refusal.message, "finish_reason": "content_filter"}
    reply_id = sent[0].id if sent else f"cmpl-{refusal.request_data.get('litellm_call_id')}"
    chunk = {"id": reply_id, "object": "text_completion", "created": int(time.time()), "model": refusal.model}
    return [_frame(chunk | {"choices": [choice]})]


def _error_frames(error: HTTPException, caller: Any, sent: list[Any]) -> Sequence[Any]:
    translation = resolve_endpoint_translation(caller, None)
    frames = translation and translation[1].build_stream_error_items(error, sent)
    return frames or [_frame({"error": {"message": error.detail, "code": str(error.status_code)}})]


def _frame(event: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(event)}\n\n".encode()
