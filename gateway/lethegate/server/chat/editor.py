"""After a prompt has triggered: masks or leaves out the part to blame, as far as the caller's policy allows.

Whatever comes out is gated like any other prompt, so a mistake here costs an answer and cannot leak one.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

from lethegate.control.policy.rules import Mention, Terms
from lethegate.formats.decisions import Outcome, Source
from lethegate.server.call import Call
from lethegate.server.chat import context, regions
from lethegate.server.chat.conversations import Conversation
from lethegate.server.streaming.choices import PromptTrigger

# Of each kind: with less text, and with fewer exchanges. The last of those drops every earlier exchange, so that no
# history can block a chat for good.
MAX_RESUBMISSIONS = 8

Edit = tuple[Conversation, int]  # with the number of sentences or mentions that went


class PromptEditor:
    def __init__(self, call: Call, chat: Conversation | None, tokenizer: Any, remove_mentions: bool) -> None:
        self._call, self._chat, self._tokenizer, self._remove_mentions = call, chat, tokenizer, remove_mentions
        self._edits = self._drops = 0
        self.source: Source = "prompt"  # of the last trigger

    async def without(self, trigger: PromptTrigger, prompt: dict[str, Any], terms: Terms) -> dict[str, Any] | None:
        """The prompt to try next. None if it must be refused."""
        if not (chat := self._chat or Conversation.of_text(prompt, self._tokenizer)):
            return None
        message = await chat.message_at(trigger.position, prompt["prompt_token_ids"])
        self.source = chat.source(message)
        self._trigger, self._policies = trigger, terms.policies
        self._mentions = cache(lambda text: terms.mentions(text, self._call.audience))
        self._masks = terms.policies.of(trigger.detector).action == "mask"
        edited = None
        if self._edits < MAX_RESUBMISSIONS:
            if trigger.cause == "head":
                edited = self._without_sentence(chat, message, prompt["prompt_token_ids"])
            elif self._masks:
                # A name outside the messages' text, as in a tool's description, is masked in the rendered prompt.
                edited = self._masked(chat) or self._masked(Conversation.of_text(prompt, self._tokenizer))
            else:
                edited = self._without_names(chat)
        self._chat = edited or self._without_exchanges(chat, [message])
        return await self._chat.render(self._chat.messages, True) if self._chat else None

    def _masked(self, chat: Conversation | None) -> Conversation | None:
        if chat is None:
            return None
        edited, count = context.with_masks(chat, self._spans(lambda mention: mention.action == "mask"))
        if not count:
            return None
        self._record_names(chat, edited, "masked")
        self._call.masked_mentions += count
        self._edits += 1
        return edited

    def _without_names(self, chat: Conversation) -> Conversation | None:
        edited, count = context.without_terms(
            chat, self._spans(lambda mention: mention.action == "refuse"), regions.earlier_turns
        )
        removable = self._spans(lambda mention: mention.action == "refuse" and self._removes(mention.detector))
        edited, more = context.without_terms(edited, removable)
        self._record_names(chat, edited, "removed")
        return self._accepted(chat, (edited, count + more))

    def _without_sentence(self, chat: Conversation, message: int, tokens: list[int]) -> Conversation | None:
        """A head does not say where a mention begins, so the sentence in which it triggered goes."""
        is_late = 2 * self._edits >= MAX_RESUBMISSIONS
        if self._masks:
            where = regions.everything
        elif chat.is_earlier(message) and not is_late:
            where = regions.earlier_turns
        elif self._removes(self._trigger.detector):
            where = regions.context
        else:
            return None
        text, end = self._tokenizer.decode(tokens), len(self._tokenizer.decode(tokens[: self._trigger.position + 1]))
        return self._accepted(chat, context.without_trigger(chat, message, text, end, is_late, where))

    def _accepted(self, chat: Conversation, edit: Edit) -> Conversation | None:
        """If nothing is left of a user's message, its exchange goes, or the request is refused if it is the last."""
        edited, count = edit
        if not count:
            return None
        if emptied := context.emptied_questions(chat, edited):
            return self._without_exchanges(chat, emptied)
        if self._masks:
            self._call.masked_mentions += count
        else:
            self._call.removed_sentences += count
        if self._trigger.cause == "head":
            self._record("masked" if self._masks else "removed")
        self._edits += 1
        return edited

    def _without_exchanges(self, chat: Conversation, messages: list[int]) -> Conversation | None:
        shorter = chat.without_exchanges(messages, and_all_earlier_ones=self._drops + 1 == MAX_RESUBMISSIONS)
        if self._drops == MAX_RESUBMISSIONS or not shorter:
            return None
        self._record("removed")
        self._call.dropped_exchanges += shorter[1]
        self._drops += 1
        return shorter[0]

    def _removes(self, detector: str) -> bool:
        return self._policies.removes_from_context(detector, self._call.audience, self._remove_mentions)

    def _spans(self, is_wanted: Callable[[Mention], bool]) -> Callable[[str], list[regions.Span]]:
        return lambda text: [(mention.start, mention.end) for mention in self._mentions(text) if is_wanted(mention)]

    def _record(self, outcome: Outcome) -> None:
        trigger = self._trigger
        self._call.act(outcome, trigger.detector, trigger.cause, self.source, trigger.margin)

    def _record_names(self, before: Conversation, after: Conversation, outcome: Outcome) -> None:
        for index, (old, new) in enumerate(zip(before.messages, after.messages, strict=True)):
            if old != new:
                for detector in self._named(old) - self._named(new):
                    self._call.act(outcome, detector, "term", before.source(index))

    def _named(self, message: Any) -> Counter[str]:
        return Counter(mention.detector for text in context.texts_of(message) for mention in self._mentions(text))
