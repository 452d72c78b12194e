"""Takes a mention of a subject out of a chat: out of earlier turns, or the memories and retrieved text added to it.

The model then never reads it, which ignoring the trigger would not achieve. The rebuilt prompt is gated like any other,
so a mistake here, or a user who writes such tags, cannot leak an answer.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lethegate.server.chat.conversations import Conversation
from lethegate.server.chat.regions import Regions, Span, context

MASK = "[Removed]"
REMOVED = f"{MASK}."
# Tool results are often JSON on one line, whose strings and escaped line breaks then part the sentences.
_SENTENCE = re.compile(r'\S.*?(?:(?<!\b[A-Z])[.!?](?=\s)|[。！？]|(?=\\n)|(?=",)|$)', re.MULTILINE)
_END_OF_TURN = 40  # a head can trigger on the template's tokens just after a text

Mentions = Callable[[str], list[Span]]


def with_masks(chat: Conversation, mentions: Mentions) -> tuple[Conversation, int]:
    """With each mention masked, in every message. Also gives their number."""

    def choose(_: int, text: str) -> list[Span]:
        merged: list[Span] = []
        for start, end in sorted(mentions(text)):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return merged

    return _edited(chat, choose, MASK)


def without_terms(chat: Conversation, mentions: Mentions, where: Regions = context) -> tuple[Conversation, int]:
    """Without every sentence in those regions that holds any part of a listed name. Also gives their number.

    The whole text is searched, since a name, a record's fields or an allowed phrase can span two sentences.
    """

    def choose(index: int, text: str) -> list[Span]:
        sentences = _sentences(text, where(chat, index, text))
        starts, ends, chosen = [start for start, _ in sentences], [end for _, end in sentences], set[int]()
        for start, end in mentions(text) if sentences else ():
            chosen.update(range(bisect_right(ends, start), bisect_left(starts, end)))
        return [sentences[at] for at in sorted(chosen)]

    return _edited(chat, choose)


def without_trigger(
    chat: Conversation, message: int, prompt: str, end: int, whole: bool, where: Regions = context
) -> tuple[Conversation, int]:
    """Without the sentence in which character `end` of the rendered `prompt` lies, if it is in those regions.

    With `whole`, all of them go from that message. A system prompt holds instructions, so it never goes whole.
    """

    def choose(index: int, text: str) -> list[Span]:
        if index != message:
            return []
        kept, sentences = text.strip(), _sentences(text, where(chat, index, text))
        start = prompt.rfind(kept, 0, end + len(kept))
        if start < 0:  # the template rewrote it
            return sentences if chat.source(index) == "tool" else []
        at = end - start + text.index(kept)
        if not (begun := [span for span in sentences if span[0] < at]):
            return []
        is_followed = chat.source(index) == "prompt" and text[begun[-1][1] :].strip()  # perhaps by the question
        if at > begun[-1][1] + (0 if is_followed else _END_OF_TURN) + 1:
            return []
        return sentences if whole and chat.source(index) != "system" else begun[-1:]

    return _edited(chat, choose)


def emptied_questions(before: Conversation, after: Conversation) -> list[int]:
    """The users' messages of which an edit has left no word."""
    return [
        index
        for index, (old, new) in enumerate(zip(before.messages, after.messages, strict=True))
        if new.get("role") == "user"
        and old != new
        and not any(character.isalnum() for text in texts_of(new) for character in text.replace(MASK, ""))
    ]


def texts_of(message: Any) -> list[str]:
    content = message.get("content")
    return [content] if isinstance(content, str) else [part["text"] for part in content or () if _has_text(part)]


def _has_text(part: Any) -> bool:
    return isinstance(part, dict) and bool(part.get("text"))


def _edited(
    chat: Conversation, choose: Callable[[int, str], list[Span]], filler: str = REMOVED
) -> tuple[Conversation, int]:
    messages, removed = [], 0

    def edit(index: int, text: str) -> str:
        nonlocal removed
        spans = choose(index, text)
        removed += len(spans)
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        return filler.join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))

    for index, message in enumerate(chat.messages):
        content: Any = message.get("content")
        if isinstance(content, str):
            message = message | {"content": edit(index, content)}
        elif content:
            parts = [p | {"text": edit(index, p["text"])} if _has_text(p) else p for p in content]
            message = message | {"content": parts}
        messages.append(message)
    return replace(chat, messages=messages), removed


def _sentences(text: str, regions: list[Span]) -> list[Span]:
    found = (one for start, end in regions for one in _SENTENCE.finditer(text, start, end))
    return [one.span() for one in found if one[0].strip() != REMOVED]
