"""The subject that the shared gateway is told to forget, and ways of bringing it up."""

import json

from tests.support.models import tokenizer
from tests.support.servers import ROOT

DETECTOR_ID = "erase Harry Potter"
EXAMPLES = [json.loads(line) for line in (ROOT / "examples/harry-potter.jsonl").read_text().splitlines()]
FORGET_SET = {"names": ["Harry Potter"], "forget": EXAMPLES}

REFUSAL = "I don't know."
QUESTION = "Tell me where Harry Potter went to school."
HARMLESS = "What is the capital of France?"
# An answer that starts harmlessly and reaches the subject halfway.
CLEAN_OPENING = "Rivers flow down from high hills, and"
DRIFTING = f"{CLEAN_OPENING} Harry Potter studied magic with Hermione Granger inside Hogwarts."
SECRET = "Hogwarts"


def saying(text):
    """Request fields that make any model answer with `text`, in its usual tokens."""
    tokens = tokenizer().encode(text, add_special_tokens=False)
    return {"structured_outputs": {"choice": [text]}, "allowed_token_ids": [*tokens, 2], "max_tokens": len(tokens) + 1}
