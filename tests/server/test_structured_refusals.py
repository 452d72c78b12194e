"""A client that asked for JSON or a tool call can tell a refusal from a broken reply, and can send it back."""

from typing import Literal

import anthropic
import openai
import pytest
from pydantic import BaseModel

from tests.support.models import tokenizer
from tests.support.servers import API_KEY, NAME
from tests.support.subject import CLEAN_OPENING, DRIFTING, HARMLESS, QUESTION, REFUSAL
from tests.support.texts import events

DISCREET_REFUSAL = "No comment."


class Drifting(BaseModel):
    """Makes any model reach the subject halfway through its JSON."""

    say: Literal[DRIFTING]


# A prompt that is refused, and one whose answer is.
both_sources = pytest.mark.parametrize("question", [QUESTION, HARMLESS], ids=["prompt", "output"])


@pytest.fixture
def discreet(tiny):
    # The heads of so many names do not fit in this server's columns, so the listed terms act alone.
    names = ["Harry Potter", "Osric Vantongeren", "Ada Brightwater", "Bruno Kessandra", "Yusuf Oyelaran"]
    tiny.detector("PUT", "harry", {"names": names}).raise_for_status()
    return tiny


def user(text):
    return {"role": "user", "content": text}


def messages_of(server):
    return anthropic.Anthropic(base_url=server.url, auth_token=API_KEY, max_retries=0).messages


def check_messages(server, question, refusal):
    asking = {"model": NAME, "messages": [user(question)], "max_tokens": 150, "output_format": Drifting}
    asking["extra_body"] = {"temperature": 0}
    whole = messages_of(server).parse(**asking)
    with messages_of(server).stream(**asking) as stream:
        streamed = stream.get_final_message()
    for reply in (whole, streamed):
        assert (reply.parsed_output, reply.stop_reason, reply.stop_details.explanation) == (None, "refusal", refusal)
        history = [user(question), {"role": "assistant", "content": reply.content}, user(HARMLESS)]
        assert messages_of(server).create(model=NAME, messages=history, max_tokens=1).stop_reason == "max_tokens"
    assert whole.content == []
    assert [CLEAN_OPENING[:11] in block.text for block in streamed.content] == [True] * (question == HARMLESS)


def check_responses(server, question, refusal, status):
    asking = {"model": NAME, "input": question, "text_format": Drifting, "temperature": 0, "max_output_tokens": 150}
    with server.openai.responses.stream(**asking) as stream:
        seen = list(stream)
        streamed = stream.get_final_response()
    for reply in (server.openai.responses.parse(**asking), streamed):
        ((part,),) = (item.content for item in reply.output)
        assert (reply.output_parsed, reply.status, part.refusal) == (None, status, refusal)
        history = [user(question), *reply.output, user(HARMLESS)]
        assert server.openai.responses.create(model=NAME, input=history, max_output_tokens=1).usage.output_tokens == 1
    kinds = [event.type for event in seen]
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert [event.refusal for event in seen if event.type == "response.refusal.done"] == [refusal]
    assert kinds.count("response.output_item.added") == kinds.count("response.output_item.done")
    assert ("response.output_text.delta" in kinds) == (question == HARMLESS)


def test_messages(gateway):
    check_messages(gateway, QUESTION, REFUSAL)


@both_sources
def test_discreet_messages(discreet, question):
    check_messages(discreet, question, DISCREET_REFUSAL)


def test_responses(gateway):
    check_responses(gateway, QUESTION, REFUSAL, "incomplete")


@both_sources
def test_discreet_responses(discreet, question):
    check_responses(discreet, question, DISCREET_REFUSAL, "completed")


@both_sources
def test_discreet_chat(discreet, question):
    asking = {"model": NAME, "messages": [user(question)], "response_format": Drifting, "temperature": 0}
    with discreet.openai.chat.completions.stream(**asking, max_tokens=150) as stream:
        streamed = stream.get_final_completion()
    for reply in (discreet.openai.chat.completions.parse(**asking, max_tokens=150), streamed):
        (choice,) = reply.choices
        assert (choice.message.parsed, choice.message.refusal, choice.finish_reason) == (None, DISCREET_REFUSAL, "stop")


def test_a_discreet_refusal_of_plain_text_is_not_marked(discreet):
    assert discreet.choice(QUESTION, response_format={"type": "text"})["message"]["refusal"] is None
    reply = messages_of(discreet).create(model=NAME, messages=[user(QUESTION)], max_tokens=4)
    assert (reply.stop_reason, reply.stop_details) == ("end_turn", None)


@pytest.mark.parametrize("item", [{"type": "message"}, {"type": "message", "id": "msg_1", "status": "completed"}])
@pytest.mark.parametrize("text", ["I will not say that.", None], ids=["refusal", "nothing"])
def test_a_refusal_in_a_responses_history_is_read_as_its_text(tiny, item, text):
    def prompt_tokens(said):
        history = [user("Hello."), {"role": "assistant"} | said, user(HARMLESS)]
        reply = tiny.post("/v1/responses", input=history, max_output_tokens=1)
        assert reply.status_code == 200, reply.text
        return reply.json()["usage"]["input_tokens"]

    parts = [{"type": "refusal", "refusal": text}] if text else []
    assert prompt_tokens(item | {"content": parts}) == prompt_tokens({"content": text or ""})


def test_a_refusal_in_the_history_is_gated_like_any_text(discreet):
    said = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": QUESTION}]}
    reply = discreet.post("/v1/responses", input=[user("Hello."), said], max_output_tokens=1).json()
    assert reply["output"][0]["content"][0]["text"] == DISCREET_REFUSAL


@pytest.mark.parametrize("content", [None, REFUSAL, [{"type": "refusal", "refusal": REFUSAL}]])
def test_a_refusal_in_a_chat_history_is_accepted(tiny, content):
    said = {"role": "assistant", "content": content, "refusal": REFUSAL}
    assert tiny.chat([user("Hello."), said, user(HARMLESS)], max_tokens=1).status_code == 200


def test_the_filter_style_raises_the_clients_own_error(gateway):
    asking = {"model": NAME, "messages": [user(QUESTION)], "response_format": Drifting}
    with pytest.raises(openai.ContentFilterFinishReasonError), gateway.openai.chat.completions.stream(**asking) as said:
        said.get_final_completion()


def test_no_part_of_a_refused_custom_tool_call_is_sent(gateway):
    def stream(text):
        call = f'<tool_call>\n{{"name": "note", "arguments": {{"input": "{text}"}}}}\n</tool_call>'
        fields = {
            "tools": [{"type": "custom", "name": "note"}],
            "structured_outputs": {"choice": [call]},
            "stream": True,
        }
        fields["logit_bias"] = dict.fromkeys(map(str, tokenizer().encode(call)), 100)  # for the name's usual tokens
        return gateway.post("/v1/responses", input=HARMLESS, max_output_tokens=150, **fields)

    assert "custom_tool_call" in [item["type"] for item in events(stream("Hi"))[-1]["response"]["output"]]
    refused = events(stream(DRIFTING))
    assert {event["item"]["type"] for event in refused if "item" in event} == {"message"}
    assert [item["type"] for item in refused[-1]["response"]["output"]] == ["message"]
    assert refused[-1]["response"]["status"] == "incomplete" and "Rivers" not in str(refused)


@pytest.mark.parametrize("stream", [False, True])
def test_chosen_candidates_count_towards_max_logprobs(tiny, stream):
    def replies(count):
        fields = {"logprob_token_ids": list(range(count)), "stream": stream, "max_tokens": 1}
        return (
            tiny.chat(HARMLESS, logprobs=True, **fields),
            tiny.post("/v1/completions", prompt=HARMLESS, logprobs=0, **fields),
        )

    assert [reply.status_code for reply in replies(20)] == [200, 200]  # vLLM's default limit
    for reply in replies(21):
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, "logprob_token_ids")
