"""Where vLLM turns a chat into a prompt."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from jinja2 import TemplateError
from pydantic import ValidationError
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.exceptions import VLLMClientError

from lethegate.vllm_backend import patches

# (messages, whole): the engine's prompt under one request's options, or only its opening when not `whole`.
Render = Callable[[list[Any], bool], Awaitable[dict[str, Any]]]

_CHAT = "lethegate_chat"  # the chat's key in the prompt that vLLM hands to `generate`
_UNFINISHED = {"add_generation_prompt": False, "continue_final_message": False}


class UnrenderableChatError(ValueError):
    pass


def attach_chats(renderer: Any, check: Callable[[list[Any]], None] | None) -> None:
    """From now on each chat's prompt carries its messages, for `take_chat`. `check` sees them first, and may raise."""

    async def render_and_attach(original: Any, chats: list[Any], params: Any, *args: Any, **kwargs: Any) -> Any:
        async def render(messages: list[Any], whole: bool) -> dict[str, Any]:
            used = params if whole else replace(params, chat_template_kwargs=params.chat_template_kwargs | _UNFINISHED)
            _, (prompt,) = await original([messages], used, *args, **kwargs)
            return prompt

        if check:
            for messages in chats:
                check(messages)
        conversations, prompts = await original(chats, params, *args, **kwargs)
        for messages, prompt in zip(chats, prompts, strict=True):
            prompt[_CHAT] = messages, render
        return conversations, prompts

    patches.RENDER_CHAT.wrap(renderer, render_and_attach)


def take_chat(prompt: dict[str, Any]) -> tuple[list[Any], Render] | None:
    return prompt.pop(_CHAT, None)


async def chat_tokens(app: Any, messages: list[Any]) -> list[int]:
    """The prompt that `app`'s chat route would give the model. Raises UnrenderableChatError."""
    try:
        request = ChatCompletionRequest(messages=messages, max_completion_tokens=1)
        rendered = await app.state.online_renderer.render_chat(request)
    except ValidationError:
        raise UnrenderableChatError("these are not chat messages, each with a role and a content") from None
    except (VLLMClientError, ValueError, TemplateError) as error:
        raise UnrenderableChatError(str(error)) from None
    if isinstance(rendered, ErrorResponse):
        raise UnrenderableChatError(rendered.error.message)
    if (prompt := rendered[1][0])["type"] != "token":
        raise UnrenderableChatError("only text can be scored")
    return prompt["prompt_token_ids"]
