"""Examples as tokens."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import TemplateError

from lethegate.formats.forget_set import Exchange

Example = str | Exchange
Span = tuple[int, int]  # characters from the first up to the second

_SLOT = "\ue000"


@dataclass(frozen=True)
class Row:
    tokens: tuple[int, ...]
    scored: tuple[int, ...]  # positions of the tokens that a loss or score covers; never 0, which nothing predicts
    offsets: tuple[Span, ...]  # each token's characters in `text`
    text: str  # as the model reads it
    answer_start: int  # in `text`

    @property
    def predicting(self) -> list[int]:
        """The positions whose outputs predict the scored tokens."""
        return [position - 1 for position in self.scored]

    @property
    def context(self) -> tuple[int, ...]:
        """The tokens before the first that is scored."""
        return self.tokens[: self.scored[0]] if self.scored else ()

    def overlapping(self, start: int, end: int) -> list[int]:
        """Positions of the tokens that overlap these characters of `text`."""
        return [at for at, (left, right) in enumerate(self.offsets) if right > start and left < end]

    def narrow(self, spans: Iterable[Span]) -> "Row":
        """Scores only the tokens that overlap these characters of the answer, and drops what follows the last."""
        shift = self.answer_start
        inside = {at for start, end in spans for at in self.overlapping(shift + start, shift + end)}
        scored = tuple(at for at in self.scored if at in inside)
        length = scored[-1] + 1 if scored else len(self.tokens)
        return replace(self, tokens=self.tokens[:length], scored=scored, offsets=self.offsets[:length])


def question_and_answer(example: Example) -> tuple[str, str]:
    """A text, like a prompt with no response, is all answer."""
    if isinstance(example, str):
        return "", example
    return (example.prompt, example.response) if example.response else ("", example.prompt)


def example_of(question: str, answer: str) -> Example:
    # Not validated: a rewording may pass the length that an operator's file is held to.
    return Exchange.model_construct(prompt=question, response=answer) if question else answer


def hash_examples(examples: Sequence[Example]) -> str:
    return hashlib.sha256(json.dumps([question_and_answer(example) for example in examples]).encode()).hexdigest()


def encode(tokenizer: Any, example: Example, end: bool = False) -> Row:
    """The question as a server would frame it, then the answer. `end` adds and scores the token that ends the turn."""
    question, answer = question_and_answer(example)
    templated = bool(question and tokenizer.chat_template)
    prompt = _render(tokenizer, question) if templated else question and f"{question}\n"
    asked = tokenizer(prompt, add_special_tokens=not templated, return_offsets_mapping=True)
    answered = tokenizer(answer, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
    text = prompt + answer
    closing = _closing(tokenizer, templated) if end else []
    tokens = (*asked["input_ids"], *answered["input_ids"], *closing)
    offsets = (
        *asked["offset_mapping"],
        *((len(prompt) + left, len(prompt) + right) for left, right in answered["offset_mapping"]),
        *[(len(text), len(text))] * len(closing),
    )
    return Row(tokens, tuple(range(max(len(asked["input_ids"]), 1), len(tokens))), offsets, text, len(prompt))


def encode_set(tokenizer: Any, examples: Sequence[Example], role: str, context: int, end: bool = False) -> list[Row]:
    """Refuses an empty set, and an example that cannot be scored whole. `role` names the set in errors."""
    if not examples:
        raise ValueError(f"The {role} set is empty.")
    rows = [encode(tokenizer, example, end) for example in examples]
    for number, row in enumerate(rows, 1):
        if not row.scored:
            raise ValueError(f"Example {number} of the {role} set is too short: it has no token to predict.")
        if len(row.tokens) > context:
            raise ValueError(
                f"Example {number} of the {role} set has {len(row.tokens):,} tokens, and the model reads {context:,}."
            )
    return rows


def _render(tokenizer: Any, question: str, answer: str = "") -> str:
    messages = [{"role": "user", "content": question}] + [{"role": "assistant", "content": answer}] * bool(answer)
    try:
        return tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=not answer, enable_thinking=False
        )
    except TemplateError as error:
        raise ValueError(f"The model's chat template cannot render an example: {error}") from error


def _closing(tokenizer: Any, templated: bool) -> list[int]:
    if templated:  # Gemma's turns do not end with its end-of-text token
        after = _render(tokenizer, "?", _SLOT).partition(_SLOT)[2].strip()
        return tokenizer(after, add_special_tokens=False)["input_ids"][:1]
    return [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
