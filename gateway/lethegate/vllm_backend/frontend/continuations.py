"""Requests for a prompt that the gate has changed, and their outputs as parts of the caller's own request."""

from copy import copy
from typing import Any

from vllm import CompletionOutput
from vllm.inputs import tokens_input
from vllm.logprobs import Logprob


def with_tokens(prompt: dict[str, Any], tokens: list[int], text: str | None = None) -> dict[str, Any]:
    """vLLM echoes `text`."""
    return dict(tokens_input(tokens, prompt=text, cache_salt=prompt.get("cache_salt")))


def can_continue(prompt: dict[str, Any], params: Any) -> bool:
    """A grammar cannot start halfway, and a prompt's log-probabilities come with an output that may be cut."""
    return prompt["type"] == "token" and params.structured_outputs is None and params.prompt_logprobs is None


def request(prompt: dict[str, Any], params: Any, index: int, said: list[int], most: int) -> tuple[dict[str, Any], Any]:
    """Asks for at most `most` more tokens of one choice."""
    own = copy(params)
    own.n, own.max_tokens, own.min_tokens = 1, most, min(most, max(0, params.min_tokens - len(said)))
    own.seed = None if params.seed is None else params.seed + index  # as vLLM seeds a request's choices
    return with_tokens(prompt, prompt["prompt_token_ids"] + said), own


def renumbered(piece: Any, index: int) -> Any:
    other = copy(piece)
    other.index = index
    return other


def certain(tokens: list[int], tokenizer: Any) -> list[Any]:
    """Log-probabilities for tokens that the gate put in."""
    return [{token: Logprob(0.0, 1, tokenizer.decode([token]))} for token in tokens]


def piece(params: Any, index: int, text: str, tokens: list[int], logprobs: list[Any], at_length: bool) -> Any:
    wanted = None if params.num_logprobs is None else logprobs
    return CompletionOutput(index, text, tokens, None, wanted, finish_reason="length" if at_length else None)
