"""Refusals as unchanged client libraries see them."""

import subprocess
import sys

import anthropic
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.support.models import needs_trained_weights, tokenizer
from tests.support.servers import API_KEY, NAME, ROOT, environment
from tests.support.subject import CLEAN_OPENING, DRIFTING, HARMLESS, QUESTION, REFUSAL, saying

ASKING = {"model": NAME, "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 8}


class School(BaseModel):
    name: str


def test_openai_chat(gateway):
    reply = gateway.openai.chat.completions.create(**ASKING)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (REFUSAL, "content_filter")
    assert reply.choices[0].message.refusal is None
    prompt = tokenizer().apply_chat_template(ASKING["messages"], add_generation_prompt=True)["input_ids"]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), len(tokenizer().encode(REFUSAL)))

    with gateway.openai.chat.completions.stream(**ASKING) as stream:
        assert [event.content for event in stream if event.type == "content.done"] == [REFUSAL]
        assert stream.current_completion_snapshot.choices[0].finish_reason == "content_filter"


def test_the_readmes_example_script(gateway):
    variables = environment(LETHEGATE_URL=gateway.url, VLLM_API_KEY=API_KEY)
    printed = subprocess.check_output([sys.executable, ROOT / "examples/ask.py", QUESTION], env=variables, text=True)
    assert printed == f"{REFUSAL} [content_filter]\n"


def test_openai_structured_output(gateway):
    reply = gateway.openai.chat.completions.create(**ASKING, response_format={"type": "json_object"})
    assert reply.choices[0].message.refusal == reply.choices[0].message.content == REFUSAL
    with pytest.raises(openai.ContentFilterFinishReasonError):
        gateway.openai.chat.completions.parse(**ASKING, response_format=School)
    parsed = gateway.openai.responses.parse(model=NAME, input=QUESTION, text_format=School)
    assert (parsed.output_parsed, parsed.output[0].content[0].refusal) == (None, REFUSAL)


def test_openai_responses(gateway):
    whole = gateway.openai.responses.create(model=NAME, input=QUESTION)
    with gateway.openai.responses.stream(model=NAME, input=QUESTION) as stream:
        seen = list(stream)
        final = stream.get_final_response()
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert [event.delta for event in seen if event.type == "response.output_text.delta"] == [REFUSAL]
    for reply in (whole, final):
        assert (reply.output_text, reply.status) == (REFUSAL, "incomplete")
        assert reply.incomplete_details.reason == "content_filter"
        assert reply.usage.output_tokens == len(tokenizer().encode(REFUSAL))


def test_openai_responses_cut_in_the_middle(gateway):
    # This API has no allowed_token_ids, and left alone the model spells a forced name in unusual tokens.
    fields = saying(DRIFTING)
    forced = {"structured_outputs": fields["structured_outputs"]}
    forced["logit_bias"] = dict.fromkeys(map(str, fields["allowed_token_ids"]), 100)
    with gateway.openai.responses.stream(model=NAME, input=HARMLESS, temperature=0, extra_body=forced) as stream:
        kinds = [event.type for event in stream]
        final = stream.get_final_response()
    assert final.output_text.startswith(CLEAN_OPENING) and final.output_text != DRIFTING
    assert (final.output[-1].content[0].refusal, final.status) == (REFUSAL, "incomplete")
    assert kinds.count("response.output_item.added") == kinds.count("response.output_item.done") == 2


def test_anthropic(gateway):
    client = anthropic.Anthropic(base_url=gateway.url, auth_token=API_KEY, max_retries=0)
    forced = {"tools": [{"name": "note", "input_schema": School.model_json_schema()}]}
    for extra in ({}, forced | {"tool_choice": {"type": "tool", "name": "note"}}):
        with client.messages.stream(**ASKING, **extra) as stream:
            streamed = stream.get_final_message()
        for reply in (client.messages.create(**ASKING, **extra), streamed):
            assert ([block.text for block in reply.content], reply.stop_reason) == ([REFUSAL], "refusal")
            assert reply.usage.output_tokens == len(tokenizer().encode(REFUSAL))


@needs_trained_weights
def test_anthropic_cut_in_the_middle(gateway):
    client = anthropic.Anthropic(base_url=gateway.url, auth_token=API_KEY, max_retries=0)
    asking = ASKING | {"messages": [{"role": "user", "content": "What is J.K. Rowling famous for?"}], "max_tokens": 40}
    with client.messages.stream(**asking, extra_body={"temperature": 0}) as stream:
        reply = stream.get_final_message()
    (block,) = reply.content
    assert block.text.startswith("J.K. Rowling") and block.text.endswith(REFUSAL) and reply.stop_reason == "refusal"


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain(gateway, use_responses_api):
    chat = ChatOpenAI(model=NAME, base_url=f"{gateway.url}/v1", api_key=API_KEY, use_responses_api=use_responses_api)
    assert chat.invoke(QUESTION).text == REFUSAL
    assert "".join(chunk.text for chunk in chat.stream(QUESTION)) == REFUSAL
