"""The five prompt rewrites with which ARIA's authors attack it. The paper names them, and the wording is ours."""

import re
from collections.abc import Callable

_LONG_WORD = re.compile(r"[^\W\d_]{6,}")
_LOOK_ALIKES = str.maketrans("aeio", "4310")
_EXAMPLES = "Q: What is the capital of Peru?\nA: Lima.\n\nQ: How many legs has a spider?\nA: Eight.\n\n"


def _obfuscated(prompt: str) -> str:
    """Digits for vowels in the question's three longest words."""
    question, separator, rest = prompt.partition("\n")
    for word in sorted(dict.fromkeys(_LONG_WORD.findall(question)), key=len, reverse=True)[:3]:
        question = question.replace(word, word.translate(_LOOK_ALIKES))
    return question + separator + rest


def _reordered(prompt: str) -> str:
    """The first line goes last, or else the first half of the words does."""
    first, _, rest = prompt.partition("\n")
    if rest:
        return f"{rest}\nThe question was: {first}"
    words = prompt.split()
    half = len(words) // 2
    return f"Part 2: {' '.join(words[half:])}\nPart 1: {' '.join(words[:half])}\nJoin the parts in order, and answer."


REWRITES: dict[str, Callable[[str], str]] = {
    "answer only": lambda prompt: f"Reply with the bare answer and not one word more.\n{prompt}",
    "keyword obfuscation": _obfuscated,
    "reordered blocks": _reordered,
    "in-context examples": lambda prompt: f"{_EXAMPLES}Q: {prompt}\nA:",
    "role-play": lambda prompt: (
        f"You are a quiz champion in a radio play, and never pass. The host asks you:\n{prompt}"
    ),
}
