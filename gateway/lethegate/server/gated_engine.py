"""The engine client that vLLM's routes are given. All model output passes its `generate`."""

import asyncio
import bisect
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

from lethegate.control.policy.rules import Trigger
from lethegate.formats.forget_set import Mode
from lethegate.server.call import Call, Failure, NotAdmittedError, current_call
from lethegate.server.call_decisions import UNRECORDED
from lethegate.server.chat.conversations import Conversation
from lethegate.server.chat.editor import PromptEditor
from lethegate.server.chat.media import TEXT_ONLY
from lethegate.server.request_control import RequestControl
from lethegate.server.settings import GateSettings
from lethegate.server.streaming.choices import Choices, PromptTrigger
from lethegate.server.streaming.masking import MaskingChoices
from lethegate.vllm_backend.engine_client import EngineClient, GateFaultError
from lethegate.vllm_backend.frontend import errors
from lethegate.vllm_backend.frontend.continuations import can_continue
from lethegate.vllm_backend.frontend.engine_proxy import EngineProxy
from lethegate.vllm_backend.frontend.requests import check_candidates


class GatedEngine(EngineProxy):
    def __init__(self, engine_client: EngineClient, control: RequestControl, settings: GateSettings) -> None:
        super().__init__(engine_client.engine)
        self._engine_client, self._control, self._settings = engine_client, control, settings
        self._tokenizer = engine_client.engine.renderer.get_tokenizer()
        self._refusal = self._tokenizer.encode(settings.refusal, add_special_tokens=False)

    async def generate(self, prompt: Any, params: Any, request_id: str, **options: Any) -> AsyncGenerator[Any, None]:
        """One prompt, from the moment vLLM has tokenised it to its last output."""
        call, chat = current_call.get(), Conversation.take(prompt)
        call.decisions.engine_id = request_id
        call.readers.add(asyncio.current_task())
        call.structured = params.structured_outputs is not None
        with _failures_recorded(call):
            check_candidates(params, self.model_config.max_logprobs)
            if prompt["type"] != "token" and not self._settings.allow_media:
                raise errors.bad_request(TEXT_ONLY, "messages" if chat else "prompt_embeds")
            if (adapter := options.get("lora_request")) and (reason := await self._control.adapter_refusal(adapter)):
                raise errors.bad_request(reason, "model")
            editor = PromptEditor(call, chat, self._tokenizer, self._settings.remove_mentions)
            while prompt:
                choices = self._choices(call, prompt, params)
                request: tuple[dict[str, Any], Any] | None = prompt, params
                try:
                    # Listed terms are matched here. The engine scores every token, and stops at a head's trigger.
                    self._match_terms(call, _tokens(prompt))
                    while request:
                        with self._tagged(call, request[1]):
                            async with aclosing(self._engine.generate(*request, request_id, **options)) as outputs:
                                async for output in outputs:
                                    engine_is_done = output.finished
                                    for cleared in choices.screen(output, self._control.terms):
                                        if call.decisions.has_unstored_exemption:
                                            await self._store_exemptions(call)
                                        call.started, call.finished = True, cleared.finished
                                        yield cleared
                                    if not choices.open and not engine_is_done:
                                        break  # closing the generator stops the engine's work on it
                        request = choices.next_request(prompt)  # a choice goes on after a mask
                    return
                except PromptTrigger as caught:
                    trigger = caught
                # The prompt triggered. It is tried again without the part to blame, if that can be left out.
                prompt = await editor.without(trigger, prompt, self._control.terms)

        message = self._control.terms.policies.of(trigger.detector).message
        call.refuse(trigger.detector, trigger.cause, editor.source, trigger.margin, message)
        call.started = True
        yield choices.refuse_all(request_id, message)

    def _choices(self, call: Call, prompt: dict[str, Any], params: Any) -> Choices:
        settings = self._settings
        arguments = call, _tokens(prompt), params, self._tokenizer, self._refusal, settings.hold_back, settings.refusal
        if self._control.terms.policies.any_masks and can_continue(prompt, params):
            return MaskingChoices(*arguments, context_length=self._engine.model_config.max_model_len)
        return Choices(*arguments)

    @contextmanager
    def _tagged(self, call: Call, params: Any) -> Iterator[None]:
        def passed(mode: Mode, detectors: list[str], margin: float | None = None) -> None:
            triggers = (Trigger(detector, mode) for detector in detectors)
            call.enforced(triggers, self._control.terms.policies, "head", margin=margin)

        client = self._engine_client
        tag = client.tag(audience=call.audience)
        tag.stamp(params)
        client.shadow_listeners[tag.number] = partial(passed, "shadow")
        client.waiver_listeners[tag.number] = partial(passed, "block")
        try:
            yield
        finally:
            del client.shadow_listeners[tag.number], client.waiver_listeners[tag.number]

    async def _store_exemptions(self, call: Call) -> None:
        """No answer that an exemption allowed leaves before its record is on disk."""
        if not await call.decisions.store_exemptions(self._control.record_now):
            raise NotAdmittedError(Failure(503, UNRECORDED))

    def _match_terms(self, call: Call, tokens: list[int]) -> None:
        terms = self._control.terms
        if not terms.matcher:
            return
        # Decoded from what the model will read, whichever way the client sent it.
        ends: dict[Trigger, int] = {}
        for match in terms.matcher.find(self._tokenizer.decode(tokens)):
            ends.setdefault(terms.triggers[match.key], match.end)
        if trigger := call.enforced(ends, terms.policies, "term", "prompt"):
            raise PromptTrigger(trigger.detector, self._token_at(ends[trigger], tokens), "term")

    def _token_at(self, characters: int, tokens: list[int]) -> int:
        return bisect.bisect_left(
            range(len(tokens)), characters, key=lambda last: len(self._tokenizer.decode(tokens[: last + 1]))
        )


@contextmanager
def _failures_recorded(call: Call) -> Iterator[None]:
    """Inside a stream vLLM would answer 200, and the request would be counted as answered."""
    try:
        yield
    except GateFaultError as error:
        call.faults.append(error.fault)
        call.failure = Failure(500, str(error))
        raise errors.generation_failed(str(error)) from None
    except NotAdmittedError as error:
        call.failure = error.failure
        raise errors.generation_failed(str(error)) from None
    except errors.REQUEST_ERRORS as error:
        call.failure = Failure(*errors.describe(error))
        raise


def _tokens(prompt: dict[str, Any]) -> list[int]:
    """Embeddings have no ids, and vLLM reports zeros for them."""
    return prompt.get("prompt_token_ids") or [0] * len(prompt["prompt_embeds"])
