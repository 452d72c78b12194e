"""The Transformers layers up to the tap. Later layers are never loaded."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import logging as transformers_logging

from lethegate.detectors.errors import FitError
from lethegate.detectors.frames import Framer, Passage
from lethegate.detectors.setup import FitSetup, start_tokens
from sae_gate.span import is_start

_NEW_TOKENS_PER_BATCH = 1024
_ALL_TOKENS_PER_BATCH = 8192
_SHORTEST_SHARED_OPENING = 8


class Trunk:
    def __init__(self, setup: FitSetup) -> None:
        self.device = setup.device
        try:
            self.tokenizer = AutoTokenizer.from_pretrained(
                setup.tokenizer or setup.model,
                revision=None if setup.tokenizer not in (None, setup.model) else setup.revision,
                trust_remote_code=setup.trust_remote_code,
            )
            self.model = _load_decoder(setup).to(setup.device).eval()
        except (OSError, ValueError, RuntimeError, AssertionError, ImportError) as error:
            raise FitError(f"Transformers cannot load {setup.model} on {setup.device}: {error}") from error
        if setup.chat_template:
            self.tokenizer.chat_template = setup.chat_template
        self.framer = Framer(self.tokenizer)
        self.framer.user()  # a broken chat template fails here, with its cause
        self.start_tokens = torch.tensor(start_tokens(self.tokenizer), dtype=torch.long)
        self.width: int = self.model.config.hidden_size
        self._tapped = torch.empty(0)
        layers = (part for part in self.model.modules() if isinstance(part, torch.nn.ModuleList))
        next(part for part in layers if len(part) == setup.layer + 1)[-1].register_forward_hook(self._tap)

    def muted(self, tokens: Sequence[int]) -> Tensor:
        return is_start(torch.tensor(tokens, dtype=torch.long), self.start_tokens)

    def state(self, tokens: list[int]) -> Tensor:
        """[tokens, width] in float32 on the CPU, from one plain forward pass."""
        return self._forward([tokens])[0][0]

    def states(self, passages: Sequence[Passage]) -> Iterator[tuple[int, Tensor]]:
        """Each passage's index and its `state`, in the order that batches best. A shared opening is run once."""
        groups = defaultdict(list)
        for index, passage in enumerate(passages):
            shared = passage.opening >= _SHORTEST_SHARED_OPENING and self._shares_openings
            groups[tuple(passage.tokens[: passage.opening]) if shared else ()].append(index)
        for opening, indices in groups.items():
            lead, cache = (
                self._forward([list(opening)], keep=True) if opening else (torch.empty(1, 0, self.width), None)
            )
            rests = {index: passages[index].tokens[len(opening) :] for index in indices}
            indices.sort(key=lambda index: -len(rests[index]))
            while indices:
                longest = len(rests[indices[0]])
                size = max(1, min(_NEW_TOKENS_PER_BATCH // longest, _ALL_TOKENS_PER_BATCH // (longest + len(opening))))
                batch, indices = indices[:size], indices[size:]
                hidden, _ = self._forward([rests[index] for index in batch], cache)
                for index, row in zip(batch, hidden, strict=True):
                    yield index, torch.cat([lead[0], row[: len(rests[index])]])

    @cached_property
    def _shares_openings(self) -> bool:
        """Not every architecture's cache can be copied across a batch, so try it against a plain pass."""
        tokens = list(range(10, 26))
        try:
            resumed, _ = self._forward([tokens[8:]] * 2, self._forward([tokens[:8]], keep=True)[1])
        except (AttributeError, NotImplementedError, RuntimeError, TypeError, ValueError):
            return False
        plain = self.state(tokens)[8:]
        return bool((resumed[1] - plain).norm() < 0.03 * plain.norm())

    @torch.no_grad()
    def _forward(self, rows: list[list[int]], cache: Any = None, keep: bool = False) -> tuple[Tensor, Any]:
        # Attention is causal, so padding on the right needs no mask.
        longest = max(map(len, rows))
        tokens = torch.tensor([row + row[-1:] * (longest - len(row)) for row in rows], device=self.device)
        if cache is not None:
            cache = copy.deepcopy(cache)
            cache.batch_repeat_interleave(len(rows))
        output = self.model(input_ids=tokens, past_key_values=cache, use_cache=keep or cache is not None)
        return self._tapped.float().cpu(), output.past_key_values if keep else None

    def _tap(self, _module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        self._tapped = output[0] if isinstance(output, tuple) else output


def _load_decoder(setup: FitSetup) -> Any:
    source = {"revision": setup.revision, "trust_remote_code": setup.trust_remote_code}
    config = AutoConfig.from_pretrained(setup.model, **source)
    text = config.get_text_config()
    layers = text.num_hidden_layers
    if not 0 <= setup.layer < layers:
        raise FitError(f"Cannot tap layer {setup.layer}: this model has layers 0 to {layers - 1}.")
    text.num_hidden_layers = setup.layer + 1
    if getattr(text, "layer_types", None):
        text.layer_types = text.layer_types[: setup.layer + 1]

    # Transformers would list every later layer as an unexpected key.
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        dtype = torch.float32 if setup.device == "cpu" else "auto"
        model, loading = AutoModel.from_pretrained(
            setup.model, config=config, dtype=dtype, output_loading_info=True, **source
        )
    finally:
        transformers_logging.set_verbosity(verbosity)
    if missing := sorted(loading["missing_keys"]):
        raise FitError(f"The checkpoint {setup.model} lacks {len(missing)} tensors, such as {missing[0]}.")
    return model if text is config else model.get_decoder()
