"""Holds each request's newest output, whose last token is not scored until the request's next step."""

from typing import Any, NamedTuple

import numpy as np
from vllm.v1.outputs import LogprobsLists


class _Output(NamedTuple):
    output: Any
    logprobs: Any  # its rows of the bundle's log-probabilities, where vLLM packs them together


class HeldOutputs:
    def __init__(self) -> None:
        self._held: dict[str, _Output] = {}

    def __len__(self) -> int:
        return len(self._held)

    def drop(self, request_id: str) -> None:
        self._held.pop(request_id, None)

    def exchange(self, bundle: Any) -> None:
        """Replaces the bundle's outputs, which came with a clean verdict, by those that this verdict clears."""
        packed, released = getattr(bundle, "packed_logprobs", None), []
        for index, output in enumerate(bundle.outputs):
            newest = _Output(output, packed and packed.slice_request(index))
            if earlier := self._held.pop(output.request_id, None):
                released.append(earlier)
            if output.finish_reason is None:
                self._held[output.request_id] = newest
            elif earlier and not output.new_token_ids:  # only the extra step: a client must not see it as a chunk
                for name in ("finish_reason", "stop_reason", "kv_transfer_params", "spec_decode_metrics"):
                    setattr(earlier.output, name, getattr(output, name))
            else:
                released.append(newest)
        bundle.outputs = [one.output for one in released]
        if hasattr(bundle, "packed_logprobs"):
            bundle.packed_logprobs = _packed([one.logprobs for one in released])


def append_output(bundle: Any, output: Any) -> None:
    """Adds one that has no log-probabilities."""
    bundle.outputs.append(output)
    if packed := getattr(bundle, "packed_logprobs", None):
        packed.cu_num_generated_tokens.append(len(packed.logprobs))


def prepend_output(bundle: Any, output: Any) -> None:
    """The same, before all others."""
    bundle.outputs.insert(0, output)
    if packed := getattr(bundle, "packed_logprobs", None):
        packed.cu_num_generated_tokens.insert(0, 0)


def _packed(parts: list[Any]) -> Any:
    """Steps differ in how many candidates they list. A request reads only as many as it asked for."""
    present = [part for part in parts if part is not None]
    if not present:
        return None
    width = max(part.logprobs.shape[1] for part in present)
    ids, logprobs = (
        np.concatenate([np.pad(part[field], ((0, 0), (0, width - part[field].shape[1]))) for part in present])
        for field in range(2)
    )
    sizes = [0 if part is None else len(part.logprobs) for part in parts]
    ranks = np.concatenate([part.sampled_token_ranks for part in present])
    return LogprobsLists(ids, logprobs, ranks, np.cumsum([0, *sizes[:-1]]).tolist())
