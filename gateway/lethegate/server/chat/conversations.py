"""Finds the message behind a trigger, and rebuilds a chat without the exchange that holds it.

A mistake here costs an answer and cannot leak one: the rebuilt prompt is gated like any other.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from lethegate.server.call import Source
from lethegate.vllm_backend.frontend.chats import Render, take_chat
from lethegate.vllm_backend.frontend.continuations import with_tokens

_INSTRUCTIONS = ("system", "developer")


@dataclass(frozen=True)
class Conversation:
    messages: list[Any]
    render: Render

    @staticmethod
    def take(prompt: dict[str, Any]) -> "Conversation | None":
        chat = take_chat(prompt)
        return Conversation(*chat) if chat else None

    @staticmethod
    def of_text(prompt: dict[str, Any], tokenizer: Any) -> "Conversation | None":
        """A plain prompt as one message of a user's. None if it is not all text."""
        if prompt["type"] != "token":
            return None
        tokens, special = prompt["prompt_token_ids"], set(tokenizer.all_special_ids)
        opening = list(takewhile(special.__contains__, tokens))

        async def render(messages: list[Any], whole: bool) -> dict[str, Any]:
            text = messages[0]["content"]
            return with_tokens(prompt, opening + tokenizer.encode(text, add_special_tokens=False), text)

        return Conversation([{"role": "user", "content": tokenizer.decode(tokens[len(opening) :])}], render)

    async def message_at(self, position: int, tokens: list[int]) -> int:
        """The first message that renders past `position`."""
        low, high = 0, len(self.messages) - 1
        while low < high:
            middle = (low + high) // 2
            messages = self.messages[: middle + 1]
            # Templates may write a reply differently when it comes last, or a system prompt only with a user's turn.
            closing = [] if messages[-1].get("role") == "user" else [{"role": "user", "content": ""}]
            try:
                opening = (await self.render(messages + closing, False))["prompt_token_ids"]
            except Exception:  # some templates reject a chat that stops here
                opening = []
            if opening[: position + 1] == tokens[: position + 1]:
                high = middle
            else:
                low = middle + 1
        return low

    def source(self, index: int) -> Source:
        role = self.messages[index].get("role")
        return "system" if role in _INSTRUCTIONS else "tool" if role in ("tool", "function") else "prompt"

    def is_earlier(self, index: int) -> bool:
        """Whether it belongs to an exchange before the last. An instruction belongs to none."""
        return bool(self._openings) and index < self._openings[-1] and self.source(index) != "system"

    def without_exchanges(self, indexes: list[int], and_all_earlier_ones: bool) -> "tuple[Conversation, int] | None":
        """Without those that hold these messages, and with their number. None unless all are earlier ones."""
        if not all(map(self.is_earlier, indexes)):
            return None
        openings = self._openings
        gone = set(range(len(openings))) if and_all_earlier_ones else {bisect_right(openings, at) for at in indexes}
        kept = [
            message
            for at, message in enumerate(self.messages)
            if bisect_right(openings, at) not in gone or self.source(at) == "system"
        ]
        return replace(self, messages=kept), max(1, len(gone - {0}))  # 0 is what comes before any user's message

    @cached_property
    def _openings(self) -> list[int]:
        return [at for at, message in enumerate(self.messages) if message.get("role") == "user"]
