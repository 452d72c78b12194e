"""The parts of a message from which a sentence may be removed."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from lethegate.server.chat.conversations import Conversation

Span = tuple[int, int]
Regions = Callable[[Conversation, int, str], list[Span]]  # takes a message's index, and one of its texts

_TAG = re.compile(r"<(/?)(?:context|sources?|documents?|memory|memories)\b[^<>]{0,500}>", re.IGNORECASE)
# The second is how LlamaIndex's prompts open their context.
_CONTEXT = re.compile(r"\bcontext\**:\**|\bcontext information is below\.", re.IGNORECASE)
_QUESTION = re.compile(r"\b(?:Question|Query|QUESTION|QUERY|Q|User)\**:|^(?:question|query):", re.MULTILINE)
_ANSWER = re.compile(r"\b(?:Helpful )?(?:Answer|ANSWER|A)\**:[*\s]*\Z")
_PARAGRAPH_END = re.compile(r"\n[ \t\r]*\n")
_SENTENCE_END = re.compile(r"[.!?]\s|[。！？\n]")


def everything(chat: Conversation, index: int, text: str) -> list[Span]:
    return [(0, len(text))]


def earlier_turns(chat: Conversation, index: int, text: str) -> list[Span]:
    return [(0, len(text))] if chat.is_earlier(index) else []


def context(chat: Conversation, index: int, text: str) -> list[Span]:
    """A system prompt, a tool's result, and what a user's message marks as context."""
    if chat.source(index) != "prompt":
        return [(0, len(text))]
    if chat.messages[index].get("role") != "user":
        return []
    return list(_between_tags(text)) or _after_label(text)


def _between_tags(text: str) -> Iterator[Span]:
    """What stands between an opening tag and the next closing one. A page's instructions may mention a tag too."""
    for opening, closing in pairwise(_TAG.finditer(text)):
        if not opening[1] and closing[1]:
            yield opening.end(), closing.start()


def _after_label(text: str) -> list[Span]:
    """From "Context:" up to the question: the last paragraph or sentence, unless it is labelled or came first."""
    if not (label := _CONTEXT.search(text)):
        return []
    start, answer = label.end(), _ANSWER.search(text, label.end())
    end = len(text[: answer.start() if answer else None].rstrip())
    if questions := list(_QUESTION.finditer(text, start, end)):
        return [(start, questions[-1].start())]  # retrieved text may hold questions of its own
    if _QUESTION.search(text, 0, start) or "?" in text[:start]:
        return [(start, end)]
    start = max(start, end - len(text[start:end].lstrip()))
    breaks = list(_PARAGRAPH_END.finditer(text, start, end)) or list(_SENTENCE_END.finditer(text, start, end))
    return [(start, breaks[-1].end())] if breaks else []
