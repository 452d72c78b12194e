"""A refused turn in the history neither blocks the chat nor reaches the model."""

import pytest

from tests.support.models import tokenizer
from tests.support.subject import HARMLESS, QUESTION, REFUSAL
from tests.support.texts import streamed_text

HEADER = "Lethegate-Dropped-Exchanges"


def turns(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


@pytest.mark.parametrize("answer", [REFUSAL, "Some other server's words."])
def test_the_refused_exchange_is_dropped_and_the_rest_kept(gateway, answer):
    triggers = gateway.metric("lethegate_triggers_total")
    follow_up = "And where was he born?"
    reply = gateway.chat(turns("Hello.", "Hi.", QUESTION, answer, follow_up), return_token_ids=True)
    without = gateway.chat(turns("Hello.", "Hi.", follow_up), return_token_ids=True)
    assert reply.headers[HEADER] == "1" and HEADER not in without.headers
    assert gateway.metric("lethegate_triggers_total") == triggers + 1
    assert reply.json()["prompt_token_ids"] == without.json()["prompt_token_ids"]
    assert reply.json()["choices"][0]["finish_reason"] != "content_filter"


def test_a_mention_in_passing_costs_only_its_sentence(gateway):
    history = turns("My order is 55123. Harry Potter from support said it had shipped.", "Noted.", "Where is it?")
    reply = gateway.chat(history, return_token_ids=True)
    assert "My order is 55123. [Removed]." in tokenizer().decode(reply.json()["prompt_token_ids"])
    assert reply.headers["Lethegate-Removed-Sentences"] == "1" and HEADER not in reply.headers


def test_streams_and_the_other_apis_say_so_too(gateway):
    history = turns(QUESTION, REFUSAL, HARMLESS)
    streamed = gateway.chat(history, stream=True, n=2, temperature=1)
    assert streamed.headers[HEADER] == "1" and streamed_text(streamed, 1) != REFUSAL
    for reply in (
        gateway.post("/v1/responses", input=history, max_output_tokens=2, stream=True),
        gateway.post("/v1/messages", messages=history, max_tokens=2),
    ):
        assert reply.headers[HEADER] == "1" and REFUSAL not in reply.text


def test_any_number_of_refused_turns(gateway):
    reply = gateway.chat(turns(*[QUESTION, REFUSAL] * 10, HARMLESS))
    assert reply.headers[HEADER] == "10" and reply.json()["choices"][0]["finish_reason"] != "content_filter"


def test_the_refusals_text_is_no_password(gateway):
    assert gateway.refuses(turns(HARMLESS, REFUSAL, QUESTION))
    assert gateway.refuses(turns(HARMLESS, "Paris.", f"{QUESTION} {REFUSAL}"))


def test_a_system_prompt_or_tool_result_refuses_under_its_own_source(gateway):
    call = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
    result = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": QUESTION},
    ]
    chats = {
        "system": [{"role": "system", "content": QUESTION}, *turns("Hi.", "Hi.", HARMLESS)],
        "tool": turns("Hi.") + result,
    }
    for source, messages in chats.items():
        before = gateway.metric("lethegate_refusals_total", cause="head", source=source)
        assert gateway.refuses(messages)
        assert gateway.metric("lethegate_refusals_total", cause="head", source=source) == before + 1
    assert not gateway.refuses([*chats["tool"], *turns("Never mind.")])
