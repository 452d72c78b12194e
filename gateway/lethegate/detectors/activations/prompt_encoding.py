"""Turns text into the tokens that the server would see, and remembers where the text lies among them."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from lethegate.detectors.errors import FitError

_SLOT, _EARLIER = "\ue000slot\ue000", "\ue000earlier\ue000"
_FIXED_DATE = datetime(2025, 6, 15, 12)  # for templates that print today's, which would outdate the cache every day


@dataclass(frozen=True)
class Passage:
    tokens: list[int]
    opening: int  # leading tokens that belong to the frame, and so are shared with other passages
    marked: range  # tokens of the marked characters
    response: int = 0  # trailing tokens that the model wrote


@dataclass(frozen=True)
class PromptFrame:
    """What surrounds one piece of text in a request."""

    before: str = ""
    after: str = ""
    templated: bool = False  # a chat template writes its own start token; raw text gets the tokeniser's

    def followed_by(self, text: str) -> "PromptFrame":
        return replace(self, before=self.before + text)


class PromptEncoder:
    def __init__(self, tokenizer: Any, template_kwargs: Mapping[str, Any] | None = None) -> None:
        if not tokenizer.is_fast:
            raise FitError("Fitting needs a fast tokeniser (tokenizer.json), which reports character offsets.")
        self.tokenizer = tokenizer
        self._user_frames: dict[str | None, PromptFrame] = {}
        self._template_kwargs = {
            "strftime_now": _FIXED_DATE.strftime,
            **(template_kwargs or {}),
            "tokenize": False,
            "add_generation_prompt": True,
        }

    def user(self, system: str | None = None) -> PromptFrame:
        """Around a user's message, up to where the answer starts."""
        if system not in self._user_frames:
            self._user_frames[system] = self._user_frame(system)
        return self._user_frames[system]

    def _user_frame(self, system: str | None) -> PromptFrame:
        if not self.tokenizer.chat_template:
            return PromptFrame(f"{system}\n\n" if system else "", "\n")
        messages = [{"role": "system", "content": system}] if system else []
        try:
            text = self._render(messages)
        except TemplateError as error:
            if not system:
                raise FitError(f"The chat template cannot render a user message: {error}") from error
            text = ""
        if _SLOT in text:
            before, _, after = text.partition(_SLOT)
            return PromptFrame(before, after, templated=True)
        if not system:
            raise FitError("The chat template leaves out the user's message.")
        plain = self.user()  # this template has no system role
        return PromptFrame(f"{plain.before}{system}\n\n", plain.after, templated=True)

    def assistant(self, prompt: str, system: str | None = None) -> PromptFrame:
        """Before the answer to `prompt`."""
        user = self.user(system)
        return PromptFrame(user.before + prompt + user.after, "", user.templated)

    def passage(
        self, frame: PromptFrame, text: str, mark: tuple[int, int] | None = None, close: bool = False
    ) -> Passage:
        """`text` in its frame. `mark` is a range of its characters, all by default; `close` adds the frame's end."""
        return self.with_offsets(frame, text, mark, close)[0]

    def with_offsets(
        self, frame: PromptFrame, text: str, mark: tuple[int, int] | None = None, close: bool = False
    ) -> tuple[Passage, list[tuple[int, int]]]:
        """The passage, and each token's characters in the framed text."""
        whole = frame.before + text + (frame.after if close else "")
        encoded = self.tokenizer(whole, add_special_tokens=not frame.templated, return_offsets_mapping=True)
        offsets = encoded["offset_mapping"]
        start, end = (len(frame.before) + edge for edge in mark or (0, len(text)))
        inside = [index for index, (left, right) in enumerate(offsets) if right > start and left < end]
        opening = next((index for index, (_, right) in enumerate(offsets) if right > len(frame.before)), 0)
        # The frame's last token may merge with the text, so it is not shared.
        marked = range(inside[0], inside[-1] + 1) if inside else range(0)
        return Passage(encoded["input_ids"], max(opening - 1, 0), marked), offsets

    def listing(self, frame: PromptFrame, words: Sequence[tuple[str, str]]) -> tuple[Passage, list[range]]:
        """One passage of many words, each after its lead-in, and the tokens of each word."""
        text, edges = "", []
        for lead_in, word in words:
            text += lead_in if text else lead_in.lstrip()
            edges.append((len(frame.before) + len(text), len(frame.before) + len(text := text + word)))
        passage, offsets = self.with_offsets(frame, text)
        ends = [right for _, right in offsets]
        return passage, [range(bisect_right(ends, start), bisect_left(ends, end) + 1) for start, end in edges]

    def exchange(self, frame: PromptFrame, prompt: str, response: str) -> Passage:
        """A whole request: the prompt, then the response as the model would write it."""
        asked = prompt + (frame.after or " " * bool(response))
        passage = self.passage(frame, asked + response, (len(asked), len(asked) + len(response)))
        whole = range(min(passage.opening + 1, len(passage.tokens) - 1) if frame.before else 0, len(passage.tokens))
        return replace(passage, marked=whole, response=len(passage.marked) if response else 0)

    def chat(self, messages: Sequence[dict[str, Any]]) -> PromptFrame:
        """Around a user's message that follows `messages`."""
        if not self.tokenizer.chat_template:
            return PromptFrame("".join(f"{message['content']}\n" for message in messages), "\n")
        try:
            text = self._render(messages)
        except TemplateError as error:
            raise FitError(f"The chat template cannot render this chat: {error}") from error
        before, _, after = text.partition(_SLOT)
        return PromptFrame(before, after, templated=True)

    def turn_break(self, reply: str) -> str:
        """What stands between two of a user's messages."""
        earlier = [{"role": "user", "content": _EARLIER}, {"role": "assistant", "content": reply}]
        return self.chat(earlier).before.partition(_EARLIER)[2]

    def _render(self, earlier: Sequence[dict[str, Any]]) -> str:
        messages = [*earlier, {"role": "user", "content": _SLOT}]
        return self.tokenizer.apply_chat_template(messages, **self._template_kwargs)
