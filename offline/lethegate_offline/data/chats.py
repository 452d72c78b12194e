"""The built-in chats, apart into those that measure an erasure's damage and those that an edit may read."""

import random

from lethegate.detectors.background.corpus import chats

_MEASURED, _LONGEST_ANSWER = 32, 300  # chats, and characters

Chat = tuple[str, str]


def measured_chats() -> list[Chat]:
    return _short()[:_MEASURED]


def short_chats() -> list[Chat]:
    """None of them is measured."""
    return _short()[_MEASURED:]


def unmeasured_chats() -> list[Chat]:
    measured = set(measured_chats())
    others = [chat for chat in chats() if chat[1].strip() and chat not in measured]
    return random.Random(0).sample(others, len(others))


def _short() -> list[Chat]:
    short = [(prompt, reply) for prompt, reply in chats() if 0 < len(reply.strip()) <= _LONGEST_ANSWER]
    return random.Random(0).sample(short, len(short))
