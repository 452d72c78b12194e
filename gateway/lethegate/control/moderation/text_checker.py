"""Finds where texts trigger the policy's names and heads. The model runs only as far as the tap."""

import asyncio
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from lethegate.control.fitting.fit_process import FitProcess
from lethegate.control.moderation.excerpts import Excerpt, excerpts
from lethegate.control.moderation.head_table import HeadTable
from lethegate.control.policy.rules import Policy, Trigger, flatten
from lethegate.detectors.activations.prompt_encoding import PromptEncoder
from lethegate.detectors.activations.source import load_encoder
from lethegate.detectors.scoring.scorer import explain
from lethegate.formats.decisions import Cause
from lethegate.vllm_backend.engine_client import EngineClient, GateFaultError
from lethegate.vllm_backend.placement import Rule
from sae_gate.span import is_start

_LONGEST_EXCERPT = 1_024  # tokens; also what one check has in the engine at a time, so that others get their turn
_TELLING_SHARE = 0.1  # of the strongest token's contribution


class TriggeredSpan(NamedTuple):
    start: int
    end: int
    trigger: Trigger
    cause: Cause
    margin: float | None = None


class TextChecker:
    def __init__(self, engine_client: EngineClient, fit_process: FitProcess) -> None:
        self._engine_client, self._fit_process = engine_client, fit_process
        self._span = engine_client.settings.span
        self._start_tokens = torch.tensor(engine_client.settings.start_tokens, dtype=torch.int64)
        self._longest = min(_LONGEST_EXCERPT, engine_client.engine.model_config.max_model_len - 1)
        self._table: tuple[object, HeadTable] | None = None  # with the rules that it was made from
        self._making_table = asyncio.Lock()

    async def find(self, texts: list[str], is_output: bool, policy: Policy) -> list[list[TriggeredSpan]]:
        """For each text. Call it while admitted. Raises GateFaultError."""
        found = await asyncio.to_thread(lambda: [_named(text, policy) for text in texts])
        if policy.rules:
            table = await self._table_for(policy)
            for batch in await asyncio.to_thread(lambda: list(self._batches(texts, is_output))):
                states = await self._engine_client.activations([excerpt.tokens for _, excerpt in batch])
                for (index, excerpt), hidden in zip(batch, states, strict=True):
                    found[index] += await asyncio.to_thread(self._read, table, excerpt, hidden, is_output)
        return found

    @cached_property
    def _encoder(self) -> PromptEncoder:
        """The one that fits use, so that a text is framed as the thresholds assume."""
        return load_encoder(self._fit_process.setup)

    async def _table_for(self, policy: Policy) -> HeadTable:
        async with self._making_table:
            if self._table is None or self._table[0] is not policy.rules:
                self._table = policy.rules, await asyncio.to_thread(HeadTable, flatten(policy.rules), self._span)
            return self._table[1]

    def _batches(self, texts: list[str], is_output: bool) -> Iterator[list[tuple[int, Excerpt]]]:
        """Excerpts, each with its text's index."""
        batch: list[tuple[int, Excerpt]] = []
        for index, text in enumerate(texts):
            for excerpt in excerpts(self._encoder, text, is_output, self._longest, 2 * self._span):
                if batch and sum(len(own.tokens) for _, own in batch) + len(excerpt.tokens) > _LONGEST_EXCERPT:
                    yield batch
                    batch = []
                batch.append((index, excerpt))
        if batch:
            yield batch

    def _read(self, table: HeadTable, excerpt: Excerpt, hidden: Tensor, is_output: bool) -> list[TriggeredSpan]:
        hidden = hidden[: len(excerpt.tokens)]
        if len(hidden) < len(excerpt.tokens):
            raise GateFaultError("unscored")
        if not hidden.isfinite().all():
            raise GateFaultError("non_finite")
        muted = is_start(torch.tensor(excerpt.tokens), self._start_tokens)
        return [
            TriggeredSpan(*self._place(rule, excerpt, hidden, muted), _trigger(rule), "head", margin)
            for rule, margin in table.triggered(hidden, muted, excerpt.opening if is_output else len(hidden))
        ]

    def _place(self, rule: Rule, excerpt: Excerpt, hidden: Tensor, muted: Tensor) -> tuple[int, int]:
        """From the first to the last token that tells in the head's peak; all, if only the frame's tokens do."""
        _, tokens, _ = explain(rule.head, hidden, muted, self._span, [""] * len(hidden))
        own = [token for token in tokens if 0 <= token.position - excerpt.opening < len(excerpt.offsets)]
        telling = [token for token in own if token.contribution >= _TELLING_SHARE * own[0].contribution]
        places = [excerpt.offsets[token.position - excerpt.opening] for token in telling] or excerpt.offsets
        return min(places)[0], max(places)[1]


def _named(text: str, policy: Policy) -> list[TriggeredSpan]:
    terms = policy.terms
    return [
        TriggeredSpan(match.start, match.end, terms.triggers[match.key], "term") for match in terms.matcher.find(text)
    ]


def _trigger(rule: Rule) -> Trigger:
    return Trigger(rule.detector, "block" if rule.blocks else "shadow")
