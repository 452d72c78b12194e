"""Masks a mention in an answer, and lets the model go on from the mask.

The choice is cut before the mention and sent to the engine again, with the mask at its end. So the model never reads
the mention, and every head stays in force for the rest of the answer.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from lethegate.control.policy.rules import Mention, Terms
from lethegate.detectors.text.term_stream import TermStream
from lethegate.server.call import REFUSED
from lethegate.server.chat.context import MASK
from lethegate.server.streaming.choices import CONTEXT_TOKENS, Choices
from lethegate.vllm_backend.frontend import continuations
from lethegate.vllm_backend.frontend.detokenizer import Detokenizer
from lethegate.vllm_backend.frontend.outputs import with_pieces
from lethegate.vllm_backend.messages import Stop

MAX_MASKS = 16  # in one choice. Each costs the engine a new request, so the next mention refuses it.


@dataclass
class _Answer:
    """One choice so far. All its tokens were scored clean, but for the masks."""

    tokens: list[int] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)
    released: int = 0  # of its tokens
    text: str = ""  # that has been released
    masks: int = 0
    resumed_at: int = 0  # its tokens up to here are in the prompt of the request that is running
    last_piece: Any = None  # that has been released


class MaskingChoices(Choices):
    def __init__(self, *arguments: Any, context_length: int) -> None:
        super().__init__(*arguments)
        self._most_tokens = min(self._params.max_tokens, context_length - len(self._prompt))
        self._answers: dict[int, _Answer] = defaultdict(_Answer)
        self._waiting: deque[int] = deque()  # masked choices that have yet to go on
        self._resumed: int | None = None
        self._first: Any = None  # the engine's first output, which describes the caller's own prompt
        self._has_masked = False

    def screen(self, output: Any, terms: Terms) -> list[Any]:
        self._first = self._first or output
        if self._resumed is not None:
            output = with_pieces(self._first, [continuations.renumbered(output.outputs[0], self._resumed)])
        for piece in output.outputs:
            if piece.index in self.open:
                self._answers[piece.index].tokens += piece.token_ids
                self._answers[piece.index].logprobs += piece.logprobs or ()
        released = super().screen(output, terms)
        for piece in (piece for cleared in released for piece in cleared.outputs):
            answer = self._answers[piece.index]
            answer.released += len(piece.token_ids)
            answer.text += piece.text
            answer.last_piece = piece
        if self._has_masked and not self._streaming:
            return [] if self.open or self._waiting else [self._whole()]
        if released and self._waiting:
            released[-1].finished = False
        return released

    def next_request(self, prompt: dict[str, Any]) -> tuple[dict[str, Any], Any] | None:
        if not self._waiting:
            return None
        self._resumed = index = self._waiting.popleft()
        self.open.add(index)
        said = self._answers[index].tokens
        return continuations.request(prompt, self._params, index, said, self._most_tokens - len(said))

    def _context(self, index: int) -> list[int]:
        answer = self._answers[index]
        return (self._prompt[-CONTEXT_TOKENS:] + answer.tokens[: answer.resumed_at])[-CONTEXT_TOKENS:]

    def _end(self, output: Any, index: int, terms: Terms, detector: str, stop: Stop | None) -> list[Any]:
        answer = self._answers[index]
        if terms.policies.of(detector).action != "mask" or answer.masks == MAX_MASKS:
            return super()._end(output, index, terms, detector, stop)
        context = self._prompt[-CONTEXT_TOKENS:]
        detokenizer = Detokenizer(self._tokenizer, context)
        spelled = [detokenizer.spell([token]) for token in answer.tokens]
        before, text = self._tokenizer.decode(context), "".join(spelled)
        mentions = self._mentions(before, text, terms)
        if refusing := next((mention for mention in mentions if mention.action == "refuse"), None):
            return super()._end(output, index, terms, refusing.detector, None)
        sent = sum(map(len, spelled[: answer.released]))
        is_in_prompt = stop is not None and stop.position < len(self._prompt) + answer.resumed_at
        if is_in_prompt or any(mention.end <= sent for mention in mentions):  # too late to mask
            return super()._end(output, index, terms, detector, stop)

        first = min(mentions, key=lambda mention: mention.start, default=None)
        if first:
            start, most = first.start, len(spelled)
        else:  # a head does not say where the mention began, so all that a stream would have withheld goes
            stream = TermStream(before)
            stream.feed(terms.matcher, text)
            start, most = len(text) - stream.undecided if stop else 0, len(spelled) - self._held_tokens(terms)
        kept = max(answer.released, self._tokens_before(answer.tokens, spelled, start, most))
        said = "".join(spelled[:kept])
        lead = text[len(said) : start] if first and start >= len(said) else " " * bool((before + said)[-1:].strip())
        if not (piece := self._with_mask(index, kept, lead + MASK)):
            return super()._end(output, index, terms, detector, stop)
        if first:
            self._call.act("masked", first.detector, "term", "output")
        else:
            self._call.act("masked", detector, "head" if stop else "term", "output", stop.margin if stop else None)
        self._call.masked_mentions += 1
        return [with_pieces(self._first, [piece])]

    def _mentions(self, before: str, text: str, terms: Terms) -> list[Mention]:
        """A name may have begun in the prompt, and then starts below 0."""
        audience, shift = self._call.audience, len(before)
        joined = [own for own in terms.mentions(before + text, audience) if own.start < shift < own.end]
        shifted = [own._replace(start=own.start - shift, end=own.end - shift) for own in joined]
        return shifted + terms.mentions(text, audience)

    def _tokens_before(self, tokens: list[int], spelled: list[str], character: int, most: int) -> int:
        count = min(most, bisect_right(list(accumulate(map(len, spelled))), character))
        special = self._tokenizer.all_special_ids
        while count > 0 and not spelled[count - 1] and tokens[count - 1] not in special:  # part of a character
            count -= 1
        return count

    def _with_mask(self, index: int, kept: int, mask: str) -> Any:
        """Puts `mask` after the choice's first `kept` tokens, and gives all that is unreleased. None if it cannot."""
        answer, params = self._answers[index], self._params
        added = self._tokenizer.encode(mask, add_special_tokens=False)[: self._most_tokens - kept]
        tokens = answer.tokens[:kept] + added
        detokenizer = Detokenizer(self._tokenizer, self._prompt[-CONTEXT_TOKENS:], not params.skip_special_tokens)
        text = detokenizer.spell(tokens)
        if not text.startswith(answer.text):  # vLLM spelled it otherwise
            return None
        answer.tokens, answer.resumed_at = tokens, len(tokens)
        answer.logprobs = answer.logprobs[:kept] + continuations.certain(added, self._tokenizer)
        answer.masks += 1
        self._has_masked = True
        self._forget(index)
        is_full = len(tokens) >= self._most_tokens
        if not is_full:
            self._waiting.append(index)
        unreleased = slice(answer.released, None)
        return continuations.piece(
            params, index, text[len(answer.text) :], tokens[unreleased], answer.logprobs[unreleased], is_full
        )

    def _whole(self) -> Any:
        pieces = []
        for index, answer in sorted(self._answers.items()):
            piece = last = answer.last_piece
            if answer.masks and last.finish_reason != REFUSED:
                piece = continuations.piece(self._params, index, answer.text, answer.tokens, answer.logprobs, False)
                piece.finish_reason, piece.stop_reason = last.finish_reason, last.stop_reason
            pieces.append(piece)
        whole = with_pieces(self._first, pieces)
        whole.finished = True
        return whole
