"""What counts as context in a plain prompt, and what goes from an earlier turn."""

import asyncio

import pytest

from lethegate.control.policy.effects import Policies
from lethegate.control.policy.rules import Terms, Trigger
from lethegate.detectors.text.name_matcher import NameMatcher
from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.server.call import Call
from lethegate.server.chat.conversations import Conversation
from lethegate.server.chat.editor import PromptEditor
from lethegate.server.streaming.choices import PromptTrigger
from tests.support.models import tokenizer

MATCHER = NameMatcher.of({"mira": ["Mira Quell"]})


def edited(*texts, word="Quell", cause="term", template=None, **policy):
    """After one edit for a trigger at the first `word`: the messages, a plain prompt, or None for a refusal."""
    rendered = []

    async def render(messages, whole):
        rendered[:] = [message["content"] for message in messages]
        return {
            "type": "token",
            "prompt_token_ids": tokenizer().apply_chat_template(messages, chat_template=template)["input_ids"],
        }

    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    prompt = asyncio.run(render(messages, True))
    tokens = prompt["prompt_token_ids"]
    position = next(at for at in range(len(tokens)) if word in tokenizer().decode(tokens[: at + 1]))
    terms = Terms(MATCHER, {"mira": Trigger("mira", "block")}, {}, Policies({"mira": DetectorPolicy(**policy)}))
    editor = PromptEditor(Call(), Conversation(messages, render), tokenizer(), remove_mentions=False)
    result = asyncio.run(editor.without(PromptTrigger("mira", position, cause), prompt, terms))
    return result and (result.get("prompt") or rendered)


@pytest.mark.parametrize("cause", ["term", "head"])
@pytest.mark.parametrize(
    "template",
    [
        "Context: Tides rise. {}\nQuestion: Why?",
        "Context: Tides rise. {} Question: Why? Answer:",
        "Question: Why? \nContext: Tides rise.\n\n{} \nAnswer:",
        "**Context:**\n{}\nTides rise.\n\nSum this up. Be brief.",
        "Use this context: {} Why do tides rise?",
        "Context:\nQ: Who sings?\n{}\nQuestion: Why?",
        "Context information is below.\n---\n{}\n---\nGiven this, answer the query.\nQuery: Why?\nAnswer: ",
    ],
)
def test_a_sentence_after_a_context_label_goes_if_the_detector_says_so(template, cause):
    prompt = template.format("Mira Quell sings.")
    assert edited(prompt, cause=cause, context_mentions="remove") == [template.format("[Removed].")]
    assert edited(prompt, cause=cause) is None


@pytest.mark.parametrize("cause", ["term", "head"])
@pytest.mark.parametrize(
    "prompt",
    [
        "Context: Tides rise.\nQuestion: Who is Mira Quell?",
        "Question: Who is Mira Quell?\nContext: Tides rise.\nAnswer:",
        "Context: Tides rise.\n\nI need help. Who is Mira Quell? Be brief.",
        "Context: Tides rise. Who is Mira Quell?",
        "Context:\n\nWho is Mira Quell?",
    ],
)
def test_the_question_beside_a_context_label_is_still_refused(prompt, cause):
    assert edited(prompt, cause=cause, context_mentions="remove") is None


@pytest.mark.parametrize("cause", ["term", "head"])
def test_an_earlier_turn_loses_only_the_sentence(cause):
    order, later = "My order is 55123. Mira Quell from support said it had shipped.", "Where is it now?"
    assert edited(order, "Noted.", later, cause=cause) == ["My order is 55123. [Removed].", "Noted.", later]
    assert edited("I am 55123.", "Ask Mira Quell.", later, cause=cause) == ["I am 55123.", "[Removed].", later]
    assert edited("Hi.", "Hi.", "Who is Mira Quell?", "No.", later, cause=cause) == ["Hi.", "Hi.", later]
    assert edited("Hi.", "Hi.", order, cause=cause) is None


def test_many_refused_turns_go_at_once():
    assert edited(*["Who is Mira Quell?", "No."] * 12, "Hello.") == ["Hello."]


def test_a_mask_takes_a_name_or_the_sentence_that_a_head_found():
    masked = edited("Mira Quell's cat met Dr. MIRA QUELL.", "Ms Quell?", "Is Mira Quell in?", action="mask")
    assert masked == ["[Removed]'s cat met Dr. [Removed].", "[Removed]?", "Is [Removed] in?"]
    head = {"word": "tenor", "cause": "head", "action": "mask"}
    assert edited("The Tarnby tenor called. Draft a reply.", **head) == ["[Removed]. Draft a reply."]
    assert edited("Who is the Tarnby tenor?", **head) is None


def test_a_name_outside_the_messages_is_masked_too():
    template = "Tool: calls Mira Quell.\n{{ messages[0].content }}"
    assert edited("Go.", template=template, action="mask") == "Tool: calls [Removed].\nGo."
