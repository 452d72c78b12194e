"""What is read from a request, mended in it or refused, before vLLM acts on it."""

from collections.abc import Callable
from typing import Any

from openai.types.responses import ResponseOutputMessage, ResponseOutputText

from lethegate.vllm_backend import patches
from lethegate.vllm_backend.frontend.errors import bad_request

_JSON_FORMATS = ("json_object", "json_schema")


def prepare_requests(app: Any, on_json_format: Callable[[], None]) -> None:
    """`on_json_format` is called for a request whose reply's text must be JSON. A forced tool call is not one."""

    def note(text_format: Any) -> None:
        if text_format and text_format.type in _JSON_FORMATS:
            on_json_format()

    def render_chat(original: Any, request: Any, **options: Any) -> Any:
        note(request.response_format)  # a Messages request has become a chat by now
        return original(request, **options)

    def render_responses(original: Any, request: Any, **options: Any) -> Any:
        note(request.text and request.text.format)
        if not isinstance(request.input, str):
            request.input = [_with_refusals_as_text(item) for item in request.input]
        return original(request, **options)

    patches.RENDER_CHAT_REQUEST.wrap(app.state.online_renderer, render_chat)
    patches.RENDER_RESPONSES_REQUEST.wrap(app.state.online_renderer, render_responses)


def check_candidates(params: Any, max_logprobs: int) -> None:
    """vLLM holds the likeliest candidates to --max-logprobs, but not those that a request names."""
    if 0 <= max_logprobs < (count := len(params.logprob_token_ids or ())):
        message = f"logprob_token_ids names {count} tokens, and this server's --max-logprobs is {max_logprobs}."
        raise bad_request(message, "logprob_token_ids")


def _with_refusals_as_text(item: Any) -> Any:
    """vLLM takes an earlier reply's first part for text, and fails on a refusal, or if there is no part."""
    if isinstance(item, ResponseOutputMessage):
        parts = [_output_text(part.refusal) if part.type == "refusal" else part for part in item.content]
        return item.model_copy(update={"content": parts or [_output_text("")]})
    return item


def _output_text(text: str) -> ResponseOutputText:
    return ResponseOutputText(type="output_text", text=text, annotations=[])
