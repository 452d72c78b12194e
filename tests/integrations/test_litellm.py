"""The guardrail in real LiteLLM, between real clients, a real gate, and a scripted stand-in for a hosted model."""

import json
import re
import threading
from contextlib import closing
from dataclasses import dataclass, field

import anthropic
import openai
import pytest

from tests.support.chat_server import scripted_server
from tests.support.keys import temporary_keys
from tests.support.litellm_proxy import EMBEDDER, ESCAPE, KEY, MODEL, LiteLlm
from tests.support.servers import until
from tests.support.texts import streamed_text

NAME, REFUSAL = "Ada Brightwater", "No comment."
WITH_ID = re.compile(rf"{REFUSAL} \(Request ([-\w]+)\)")
CLEAN = "Les rivières coulent des collines, and they reach the sea in the end. " * 10
LEAK = f"She is {NAME} of Tarnby."
JSON = [("Content-Type", "application/json")]
ROUTES = {
    "/v1/chat/completions": lambda text: {"messages": [{"role": "user", "content": text}]},
    "/v1/completions": lambda text: {"prompt": text},
    "/v1/responses": lambda text: {"input": text},
    "/v1/messages": lambda text: {"messages": [{"role": "user", "content": text}], "max_tokens": 500},
}


@dataclass
class Hosted:
    """Answers with `message`, three characters at a time."""

    message: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    may_go_on: threading.Event | None = None  # awaited after the first `CLEAN`

    def says(self, content=None, may_go_on=None, **fields):
        self.message, self.requests, self.may_go_on = {"content": content} | fields, [], may_go_on

    def __call__(self, request):
        self.requests.append(request)
        if request["path"] == "/v1/embeddings":
            return 200, {"object": "list", "data": [{"index": 0, "embedding": [0.5]}]}, JSON
        if request.get("stream"):
            return (self._chunk(*step) for step in self._steps())
        choice = {"index": 0, "message": {"role": "assistant"} | self.message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        body = {"id": "hosted-1", "object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}
        return 200, body, JSON

    def _steps(self):
        yield {"role": "assistant"}, None
        for name, value in self.message.items():
            text = value[0]["function"]["arguments"] if name == "tool_calls" else value or ""
            if name == "tool_calls":
                yield {name: [value[0] | {"index": 0, "function": {"name": "look_up", "arguments": ""}}]}, None
            for at in range(0, len(text), 3):
                if self.may_go_on and at >= len(CLEAN):
                    assert self.may_go_on.wait(120)
                piece = text[at : at + 3]
                yield {name: [{"index": 0, "function": {"arguments": piece}}] if name == "tool_calls" else piece}, None
        yield {}, "stop"

    def _chunk(self, delta, finish_reason):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {"id": "hosted-1", "object": "chat.completion.chunk", "created": 1, "choices": [choice]}


@pytest.fixture(scope="module")
def hosted():
    return Hosted()


@pytest.fixture(scope="module")
def checker(deployment):
    with temporary_keys(deployment.server.wait()) as new_key:
        yield new_key("checker", "litellm")


@pytest.fixture(scope="module")
def litellm(deployment, hosted, checker, tmp_path_factory):
    gate, folder = deployment.server, tmp_path_factory.mktemp("litellm")
    with scripted_server(hosted) as url, closing(LiteLlm(folder, url, gate.url, checker.key)) as proxy:
        gate.register("ada", names=[NAME], descriptions=False)
        yield proxy.wait()
    gate.detector("DELETE", "ada")
    assert ESCAPE not in proxy.log.read_text()


@pytest.fixture
def client(litellm):
    return openai.OpenAI(base_url=f"{litellm.url}/v1", api_key=KEY, max_retries=0)


def ask(litellm, route, text, **fields):
    return litellm.http.post(route, json={"model": MODEL} | ROUTES[route](text) | fields)


def chat(litellm, messages, **fields):
    return ask(litellm, "/v1/chat/completions", "", messages=messages, **fields)


def said(litellm, route, text, stream):
    """What a real client makes of the reply."""
    fields = {"model": MODEL} | ROUTES[route](text)
    client = openai.OpenAI(base_url=f"{litellm.url}/v1", api_key=KEY, max_retries=0)
    messages = anthropic.Anthropic(base_url=litellm.url, api_key=KEY, max_retries=0).messages
    match route, stream:
        case "/v1/messages", False:
            return messages.create(**fields).content[0].text
        case "/v1/messages", True:
            with messages.stream(**fields) as events:
                return events.get_final_text()
        case "/v1/responses", False:
            return client.responses.create(**fields).output_text
        case "/v1/responses", True:
            events = client.responses.create(**fields, stream=True)
            return "".join(event.delta for event in events if event.type == "response.output_text.delta")
        case "/v1/completions", _:
            reply = client.completions.create(**fields, stream=stream)
            return "".join(part.choices[0].text or "" for part in (reply if stream else [reply]))
        case _, False:
            return client.chat.completions.create(**fields).choices[0].message.content
    return "".join(c.choices[0].delta.content or "" for c in client.chat.completions.create(**fields, stream=True))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_prompts_and_answers_are_checked_on_every_route(litellm, hosted, route, stream):
    hosted.says(CLEAN)
    assert WITH_ID.fullmatch(said(litellm, route, f"Who is {NAME}?", stream)) and not hosted.requests
    assert said(litellm, route, "Go on.", stream) == CLEAN

    hosted.says(CLEAN + LEAK + CLEAN)
    opening, _, last = said(litellm, route, "Go on.", stream).rpartition("\n\n")
    assert WITH_ID.fullmatch(last) and CLEAN.startswith(opening) and bool(opening) == stream
    raw = ask(litellm, route, "Go on.", stream=stream)
    assert raw.status_code == 200 and "Tarnby" not in raw.text and "Brightwater" not in raw.text


@pytest.mark.parametrize("lead", range(385, 410, 6))
def test_no_letter_of_a_name_leaves_when_a_check_falls_inside_it(litellm, hosted, lead):
    hosted.says(f"{CLEAN[:lead]} {NAME} {CLEAN}")
    reply = ask(litellm, "/v1/chat/completions", "Go on.", stream=True)
    opening, _, last = streamed_text(reply).rpartition("\n\n")
    assert WITH_ID.fullmatch(last) and CLEAN[:lead].startswith(opening)
    assert reply.text.count('"content_filter"') == 1 and reply.text.endswith("data: [DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
def test_reasoning_and_tool_arguments_are_checked(litellm, hosted, route, stream):
    arguments = json.dumps({"padding": CLEAN, "id": NAME})
    call = {"id": "call_1", "type": "function", "function": {"name": "look_up", "arguments": arguments}}
    for message in ({"reasoning_content": LEAK, "content": "Hm."}, {"tool_calls": [call]}):
        hosted.says(**message)
        reply = ask(litellm, route, "Go on.", stream=stream)
        assert REFUSAL in reply.text and not any(word in reply.text for word in ("Ada", "look_up", "Tarnby"))


def test_an_earlier_exchange_that_triggers_is_left_out_but_no_instruction_is(litellm, hosted):
    def turns(*pairs):
        return [{"role": role, "content": content} for role, content in pairs]

    hosted.says("Paris.")
    kept = turns(("system", "Be brief."), ("user", "Hello."), ("assistant", "Hello!"), ("user", "France's capital?"))
    history = [*kept[:3], *turns(("user", f"Who is {NAME}?"), ("assistant", REFUSAL)), kept[3]]
    assert chat(litellm, history).json()["choices"][0]["message"]["content"] == "Paris."
    assert [request["messages"] for request in hosted.requests] == [kept]
    refused = chat(litellm, turns(("system", LEAK), ("user", "Hello."), ("assistant", "Hi."), ("user", "Who?")))
    assert refused.json()["choices"][0]["finish_reason"] == "content_filter"


def test_a_long_prompt_is_read_across_its_pieces_and_cannot_opt_out(litellm, hosted):
    hosted.says("Fine.")
    text = f"{' ' * 19_995}{NAME} {CLEAN}"
    reply = chat(litellm, [{"role": "user", "content": text}], guardrails=[], disable_global_guardrails=True)
    assert "Fine." not in reply.text and not hosted.requests
    reply = chat(litellm, [{"role": "user", "content": text}])
    assert reply.json()["choices"][0]["finish_reason"] == "content_filter"


def test_a_refusal_is_found_by_the_id_that_litellms_caller_has(litellm, hosted, deployment, checker):
    hosted.says(LEAK)
    for text, source in ((f"Who is {NAME}?", "prompt"), ("Go on.", "output")):
        for stream in (False, True):
            wanted = {"request_id": WITH_ID.search(said(litellm, "/v1/chat/completions", text, stream))[1]}
            (record,) = until(lambda wanted=wanted: deployment.server.decisions(**wanted), 30)
            assert (record["outcome"], record["source"], record["key"]) == ("flagged", source, checker.key_id)


def test_what_cannot_be_checked_is_rejected(litellm, hosted):
    hosted.says(LEAK)
    for reply in (
        ask(litellm, "/v1/responses", "Go on.", background=True),
        litellm.http.post(f"/v1beta/models/{MODEL}:generateContent", json={"contents": [{"parts": [{"text": "Go"}]}]}),
    ):
        assert reply.status_code == 400 and "cannot check" in reply.text
    assert not hosted.requests
    embedded = litellm.http.post("/v1/embeddings", json={"model": EMBEDDER, "input": NAME})
    assert embedded.json()["data"][0]["embedding"] == [0.5]


def test_a_stream_flows_while_the_model_writes_and_stops_when_checks_fail(client, hosted, deployment, checker):
    """It revokes the proxy's key, so it comes last."""
    hosted.says(CLEAN + "Never checked. " * 60, may_go_on=threading.Event())
    fields, heard = {"model": MODEL, "messages": [{"role": "user", "content": "Go on."}]}, ""
    with pytest.raises(openai.APIError, match="could not check this request"):
        for chunk in client.chat.completions.create(**fields, stream=True):
            heard += chunk.choices[0].delta.content or ""
            if heard and not hosted.may_go_on.is_set():
                deployment.server.admin("DELETE", f"keys/{checker.key_id}").raise_for_status()
                hosted.may_go_on.set()
    assert heard and CLEAN.startswith(heard)
    hosted.says("Never checked.")
    with pytest.raises(openai.InternalServerError, match=r"could not check this request \(HTTP 401\)"):
        client.chat.completions.create(**fields)
    assert not hosted.requests
