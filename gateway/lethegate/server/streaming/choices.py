"""Screens the engine's outputs for one prompt: each of its `n` choices is released, withheld or refused."""

from typing import Any

from lethegate.control.policy.rules import Terms
from lethegate.server.call import REFUSED, Call, Cause
from lethegate.server.streaming.hold_back import HoldBack
from lethegate.vllm_backend.engine_client import GateFaultError
from lethegate.vllm_backend.frontend.detokenizer import Detokenizer
from lethegate.vllm_backend.frontend.errors import generation_failed
from lethegate.vllm_backend.frontend.outputs import is_streamed, substitute_output, text_spells_every_token, with_pieces
from lethegate.vllm_backend.messages import Stop

# Enough of the prompt to hold the first part of the longest name.
CONTEXT_TOKENS = 128
# With a hundred names listed, one token in seven may begin one ("the", "a", "and"), and the next nearly always settles
# it. A stream that runs one token behind throughout does not stall for those.
SMOOTHING_TOKENS = 1


class PromptTrigger(Exception):
    """A trigger before any output, at a token of the prompt."""

    def __init__(self, detector: str, position: int, cause: Cause, margin: float | None = None) -> None:
        self.detector, self.position, self.cause, self.margin = detector, position, cause, margin


class Choices:
    def __init__(
        self,
        call: Call,
        prompt: list[int],
        params: Any,
        tokenizer: Any,
        refusal: list[int],
        extra_tokens: int | None,
        refusal_text: str | None = None,
    ) -> None:
        self._call, self._prompt, self._params = call, prompt, params
        self._tokenizer, self._refusal, self._extra_tokens = tokenizer, refusal, extra_tokens
        self._refusal_text = refusal_text
        self._streaming = is_streamed(params)
        self._hold_backs: dict[int, HoldBack[Any]] = {}
        self._detokenizers: dict[int, Detokenizer] = {}  # where vLLM's own text will not do
        self._steady: HoldBack[Any] | None = None  # of the only choice, while it can take the short cut
        self._any_released = False
        self.open = set(range(params.n))

    def screen(self, output: Any, terms: Terms) -> list[Any]:
        """What may go to the client now. Raises PromptTrigger or GateFaultError."""
        if self._steady:
            (piece,) = output.outputs
            is_ordinary = piece.finish_reason is None and len(piece.token_ids) == 1
            if is_ordinary and (earlier := self._steady.exchange(output, piece.text, terms)):
                return [earlier]
            self._steady = None
        released = []
        for piece in output.outputs:
            if piece.index in self.open:
                released += self._screen_piece(output, piece, terms)
        if not self._streaming and released:
            released = [with_pieces(released[0], [cleared.outputs[0] for cleared in released])]
        elif self._streaming and self._call.held_back_tokens is None:
            self._call.held_back_tokens = 0
        for cleared in released:
            cleared.finished = not self.open and cleared is released[-1]
            self._any_released = True
        return released

    def next_request(self, prompt: dict[str, Any]) -> tuple[dict[str, Any], Any] | None:
        """Once no choice is open: a further prompt and its parameters, whose outputs belong to this reply too."""
        return None

    def refuse_all(self, request_id: str, message: str | None = None) -> Any:
        return self._refused(request_id, list(range(self._params.n)), message)

    def _screen_piece(self, output: Any, piece: Any, terms: Terms) -> list[Any]:
        final = piece.finish_reason is not None
        if final:
            self.open.remove(piece.index)
            if piece.finish_reason == "error":
                raise generation_failed()
            if stop := Stop.read(piece.finish_reason, piece.stop_reason):
                if stop.fault or stop.detector is None:
                    raise GateFaultError(stop.fault or "unscored")
                if stop.position < len(self._prompt) and not self._any_released:
                    raise PromptTrigger(stop.detector, stop.position, "head", stop.margin)
                return self._end(output, piece.index, terms, stop.detector, stop)

        own = output if len(output.outputs) == 1 else with_pieces(output, [piece])
        hold_back = self._hold_backs.get(piece.index)
        if hold_back is None:
            if not (terms.matcher or self._extra_tokens):
                return [own]
            hold_back = self._hold_backs[piece.index] = self._new_hold_back(piece.index, terms)
        detokenizer = self._detokenizers.get(piece.index)
        text = detokenizer.spell(piece.token_ids) if detokenizer else piece.text
        matched = hold_back.add(own, text, len(piece.token_ids), terms, final)
        if matched and (trigger := self._call.enforced(matched, terms.policies, "term", "output")):
            return self._end(output, piece.index, terms, trigger.detector, None)
        released = hold_back.release(final)
        if hold_back.held_tokens > (self._call.held_back_tokens or 0):
            self._call.held_back_tokens = hold_back.held_tokens
        if released and self._params.n == 1 and not detokenizer and hold_back.is_one_token_behind:
            self._steady = hold_back
        return released

    def _end(self, output: Any, index: int, terms: Terms, detector: str, stop: Stop | None) -> list[Any]:
        """Acts on a trigger in the answer: a head's `stop`, or else a listed term."""
        self._forget(index)
        message = terms.policies.of(detector).message
        self._call.refuse(detector, "head" if stop else "term", "output", stop.margin if stop else None, message)
        return [self._refused(output.request_id, [index], message)]

    def _forget(self, index: int) -> None:
        self.open.discard(index)
        self._hold_backs.pop(index, None)

    def _refused(self, request_id: str, indexes: list[int], message: str | None) -> Any:
        """The API's adapter adds the refusal's text later, so that it skips vLLM's parsers."""
        tokens = self._tokenizer.encode(message, add_special_tokens=False) if message else self._refusal
        text = message or self._refusal_text
        return substitute_output(request_id, self._prompt, self._params, indexes, tokens, REFUSED, text)

    def _new_hold_back(self, index: int, terms: Terms) -> HoldBack[Any]:
        context = self._context(index)
        if not text_spells_every_token(self._params):
            self._detokenizers[index] = Detokenizer(self._tokenizer, context)
        return HoldBack(self._tokenizer.decode(context), self._held_tokens(terms))

    def _context(self, index: int) -> list[int]:
        return self._prompt[-CONTEXT_TOKENS:]

    def _held_tokens(self, terms: Terms) -> int:
        return SMOOTHING_TOKENS * bool(terms.matcher) if self._extra_tokens is None else self._extra_tokens
