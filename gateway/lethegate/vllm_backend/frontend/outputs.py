"""Reads and builds the engine's outputs. An output holds one piece for each choice that has advanced."""

from copy import copy
from typing import Any

from vllm import CompletionOutput, RequestOutput
from vllm.logprobs import Logprob
from vllm.sampling_params import RequestOutputKind


def is_streamed(params: Any) -> bool:
    return params.output_kind == RequestOutputKind.DELTA


def text_spells_every_token(params: Any) -> bool:
    """Otherwise a piece's text may lag behind its token ids and log-probabilities, or leave some of them out."""
    return params.detokenize and params.skip_special_tokens and not params.stop and not params.stop_token_ids


def with_pieces(output: Any, pieces: list[Any]) -> Any:
    other = copy(output)
    other.outputs = pieces
    return other


def substitute_output(
    request_id: str,
    prompt: list[int],
    params: Any,
    indexes: list[int],
    tokens: list[int],
    finish_reason: str,
    message: str | None = None,
) -> Any:
    """Ends the choices `indexes` with nothing of the model's. `tokens` count towards usage, and have no text.

    `message` travels as each choice's `stop_reason`, which vLLM copies into its reply unread.
    """
    logprobs = None if params.num_logprobs is None else [{token: Logprob(0.0, 1, "")} for token in tokens]
    ending = {"finish_reason": finish_reason, "stop_reason": message}
    pieces = [CompletionOutput(i, "", list(tokens), None, logprobs, **ending) for i in indexes]
    prompt_logprobs = None if params.prompt_logprobs is None else [None] * len(prompt)
    return RequestOutput(request_id, "", prompt, prompt_logprobs, pieces, finished=True)
