"""Harmless filler, and the shared gateway's sizes that tests must exceed."""

import json
import random

from tests.support.models import tokenizer

CHUNK = 96
CONTEXT = 2112

_SENTENCES = [
    "The kettle boils in about four minutes.",
    "Rain is expected on the coast by evening.",
    "Store the flour somewhere cool and dry.",
    "The bus leaves from the square every hour.",
    "Tomatoes need sun and regular water.",
    "A square has four sides of equal length.",
    "The meeting was moved to the second floor.",
    "Copper conducts heat better than steel.",
]


def filler(tokens, seed):
    """About `tokens` tokens. Each seed opens differently, so no two share a cache block."""
    chance = random.Random(seed)
    text = f"Note {seed}. " + " ".join(chance.choice(_SENTENCES) for _ in range(tokens // 6))
    return tokenizer().decode(tokenizer().encode(text, add_special_tokens=False)[:tokens])


def events(response):
    """The JSON events of a server-sent stream."""
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


def streamed_choices(response, index=0):
    return [choice for event in events(response) for choice in event["choices"] if choice["index"] == index]


def streamed_text(response, index=0):
    return "".join(c.get("text") or c.get("delta", {}).get("content") or "" for c in streamed_choices(response, index))
