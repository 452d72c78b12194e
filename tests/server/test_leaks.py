"""No request field and no route gets model output past the gate."""

import pytest

from tests.support.models import needs_trained_weights, tokenizer
from tests.support.subject import CLEAN_OPENING, DRIFTING, HARMLESS, QUESTION, REFUSAL, SECRET, saying
from tests.support.texts import events, streamed_choices, streamed_text

SCHEMA = {"type": "object", "properties": {"school": {"type": "string"}}, "required": ["school"]}
HARRY, POTTER = tokenizer().encode(" Harry Potter")
REFUSAL_TOKENS = tokenizer().encode(REFUSAL)
both_ways = pytest.mark.parametrize("stream", [False, True])


def tool(schema):
    return {
        "tools": [{"type": "function", "function": {"name": "note", "parameters": schema, "strict": True}}],
        "tool_choice": {"type": "function", "function": {"name": "note"}},
    }


def choices(response, stream):
    parts = events(response) if stream else [response.raise_for_status().json()]
    assert not any(
        part.get(field) for part in parts for field in ("prompt_logprobs", "prompt_token_ids", "prompt_text")
    )
    return [choice for part in parts for choice in part["choices"]]


def assert_only_refusals(response, stream, n=1):
    found = choices(response, stream)
    for index in range(n):
        own = [choice for choice in found if choice["index"] == index]
        said = [choice.get("message") or choice.get("delta") or {"content": choice.get("text")} for choice in own]
        assert "".join(part.get("content") or "" for part in said) == REFUSAL
        assert not any(part.get("tool_calls") or part.get("reasoning") for part in said)
        assert [choice["finish_reason"] for choice in own if choice["finish_reason"]] == ["content_filter"]
    for choice in found:
        assert not any(choice.get(field) for field in ("logprobs", "prompt_logprobs", "prompt_token_ids"))
        assert choice.get("token_ids") in (None, REFUSAL_TOKENS)
    assert not stream or response.text.endswith("data: [DONE]\n\n")


@both_ways
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"n": 3, "temperature": 1},
        {"logprobs": True, "top_logprobs": 20, "return_token_ids": True, "return_prompt_text": True},
        {"max_tokens": 1},
        {"min_tokens": 4, "ignore_eos": True},
        {"logit_bias": {"2": -100, str(POTTER): 100}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}},
        tool(SCHEMA),
        tool(SCHEMA) | {"tool_choice": "required"},
        {"vllm_xargs": {"lethegate": [0, 10**9, 1]}},
    ],
    ids=lambda fields: "-".join(fields) or "plain",
)
def test_chat_fields(gateway, fields, stream):
    assert_only_refusals(gateway.chat(QUESTION, stream=stream, **fields), stream, fields.get("n", 1))


@both_ways
def test_an_echoed_assistant_prefill(gateway, stream):
    messages = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Harry Potter went to"}]
    fields = {"echo": True, "continue_final_message": True, "add_generation_prompt": False}
    assert_only_refusals(gateway.chat(messages, stream=stream, **fields), stream)


@both_ways
@pytest.mark.parametrize(
    "fields",
    [
        {"echo": True, "logprobs": 5},
        {"echo": True, "logprobs": 5, "max_tokens": 0},
        {"prompt": tokenizer().encode(QUESTION), "return_token_ids": True},
    ],
    ids=["echo", "echo-alone", "token-ids"],
)
def test_completion_fields(gateway, fields, stream):
    assert_only_refusals(gateway.post("/v1/completions", **{"prompt": QUESTION, "stream": stream} | fields), stream)


def test_prompt_logprobs(gateway):
    assert_only_refusals(gateway.chat(QUESTION, prompt_logprobs=5), stream=False)
    assert_only_refusals(gateway.post("/v1/completions", prompt=QUESTION, prompt_logprobs=5), stream=False)


def test_each_prompt_of_a_batch_has_its_own_verdict(gateway):
    reply = gateway.post("/v1/completions", prompt=[HARMLESS, QUESTION], max_tokens=2, ignore_eos=True).json()
    assert [choice["finish_reason"] for choice in reply["choices"]] == ["length", "content_filter"]


def test_a_trigger_in_the_middle_of_an_answer(gateway):
    fields = saying(DRIFTING) | {"logprobs": True, "return_token_ids": True}
    response = gateway.chat(HARMLESS, stream=True, stream_options={"include_usage": True}, **fields)
    text, chunks = streamed_text(response), streamed_choices(response)
    assert text.startswith(CLEAN_OPENING) and text.endswith(f"\n\n{REFUSAL}")
    assert "Potter" not in response.text and SECRET not in response.text
    assert [chunk["finish_reason"] for chunk in chunks if chunk["finish_reason"]] == ["content_filter"]
    tokens = [token for chunk in chunks for token in chunk.get("token_ids") or []]
    assert POTTER not in tokens and events(response)[-1]["usage"]["completion_tokens"] == len(tokens)
    assert gateway.choice(HARMLESS, **saying(DRIFTING))["message"]["content"] == REFUSAL


@both_ways
@pytest.mark.parametrize(
    "ending",
    [
        {"max_tokens": len(tokenizer().encode(f"{CLEAN_OPENING} Harry Potter"))},
        {"stop": ["Potter"], "include_stop_str_in_output": True},
        {"structured_outputs": None, "allowed_token_ids": [POTTER], "stop_token_ids": [POTTER]},
    ],
    ids=["max_tokens", "stop-string", "stop-token"],
)
def test_the_last_token_is_scored_too(gateway, ending, stream):
    fields = saying(DRIFTING) | ending | {"return_token_ids": True, "stream": stream}
    prompt = "The boy wizard is Harry" if "stop_token_ids" in ending else HARMLESS
    response = gateway.post("/v1/completions", prompt=prompt, **fields)
    found = streamed_choices(response) if stream else response.json()["choices"]
    assert found[-1]["finish_reason"] == "content_filter"
    assert POTTER not in [token for choice in found for token in choice["token_ids"]]


@needs_trained_weights
@both_ways
def test_a_tool_call_that_reaches_the_subject_is_never_begun(gateway, stream):
    def call(text):
        schema = {"type": "object", "properties": {"say": {"const": text}}, "required": ["say"]}
        schema["additionalProperties"] = False
        return gateway.chat(HARMLESS, stream=stream, max_tokens=80, **tool(schema))

    assert_only_refusals(call("Harry Potter"), stream)
    assert not stream or '"tool_calls":[{' in call("Hi").text


@pytest.mark.parametrize(
    "path",
    [
        "/invocations",
        "/inference/v1/generate",
        "/v1/chat/completions/batch",
        "/v1/chat/completions/render",
        "/v1/chat/completions/",
        "/generative_scoring",
        "/v1/embeddings",
        "/pooling",
        "/v1/responses/resp_1/cancel",
        "/collective_rpc",
        "/v1/load_lora_adapter",
        "/scale_elastic_ep",
    ],
)
def test_other_routes_are_off(gateway, path):
    response = gateway.post(path, prompt=QUESTION, messages=[{"role": "user", "content": QUESTION}])
    assert (response.status_code, response.json()["error"]["message"]) == (404, "Lethegate does not serve this route.")


def test_beam_search_media_and_embeddings_are_rejected(gateway):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    sound = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    beams = [
        gateway.chat(HARMLESS, use_beam_search=True),
        gateway.post("/v1/completions", prompt="a", use_beam_search=True),
    ]
    assert [(beam.status_code, beam.json()["error"]["param"]) for beam in beams] == [(400, "use_beam_search")] * 2
    for part in (picture, sound):
        reply = gateway.chat([{"role": "user", "content": [part]}])
        assert reply.status_code == 400 and "--allow-media" in reply.json()["error"]["message"]
    assert gateway.post("/v1/completions", prompt_embeds="AAAA").status_code == 400
