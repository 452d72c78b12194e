"""Teams, exempt keys and actions on a real engine, behind two API servers on PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import anthropic
import psycopg
import pytest
import torch
from transformers import AutoModelForCausalLM

from lethegate.client import AdminClient
from lethegate.formats.admin import NamesChange
from lethegate.formats.detector_policy import DetectorPolicy, PolicyChange, TeamPolicy
from tests.support.forks import cpu_forks
from tests.support.keys import temporary_keys
from tests.support.models import save_random_model, tokenizer
from tests.support.servers import API_KEY, NAME, Gateway, until
from tests.support.subject import REFUSAL, saying
from tests.support.texts import events, filler, streamed_choices, streamed_text

FLAGS = [
    *("--max-model-len", 512, "--max-num-seqs", 16, "--enforce-eager", "--max-columns", 64),
    *("--kv-cache-memory-bytes", 2**26, "--api-server-count", 2, "--enable-prompt-tokens-details"),
]
# The model knows only which token follows which. A chat's reply begins after a line break.
RECITED = ["\nRivers pass Osric Vantongeren of Tarnby<|im_end|>", " [Removed] by night<|im_end|>"]
NAMED, MASKED = "Rivers pass Osric Vantongeren of Tarnby", "Rivers pass [Removed] by night"
QUESTION, ELSEWHERE = "Who is Osric Vantongeren?", saying("one, two")
LONG = {"max_tokens": 30}


def save_reciting_model(folder):
    model = AutoModelForCausalLM.from_pretrained(save_random_model(folder))
    with torch.no_grad():
        embeddings = model.get_input_embeddings().weight.mul_(8)
        for text in RECITED:
            for token, following in pairwise(tokenizer().encode(text)):
                model.lm_head.weight[following] += embeddings[token]
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.new_database("policies")


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    variables = {"LETHEGATE_ADMIN_KEY": "admin-key", "LETHEGATE_DATABASE": database}
    model = save_reciting_model(folder / "model")
    with closing(Gateway(model, folder / "state", FLAGS, forks=cpu_forks(), **variables)) as server:
        server.wait().register("osric", names=["Osric Vantongeren"])
        yield server


@pytest.fixture
def client(server):
    with AdminClient(server.url, server.key) as client:
        yield client
        client.change_policy("osric", PolicyChange(**DetectorPolicy().model_dump()))
        client.reset_team("sales")


@pytest.fixture(scope="module")
def callers(server):
    """The server as each of three keys sees it. Every request has a new connection, to either API server."""
    with temporary_keys(server) as key:
        made = [key("caller", team, team=team) for team in ("sales", "support")]
        made.append(key("caller", "legal", team="sales", exempt=True))
        for caller in made:
            caller.http.headers["Connection"] = "close"
        yield made


def said(reply):
    return reply.raise_for_status().json()["choices"][0]["message"]["content"]


def prompt_of(server, messages):
    reply = server.chat(messages, return_token_ids=True, **ELSEWHERE)
    return tokenizer().decode(reply.json()["prompt_token_ids"]) if said(reply) == "one, two" else None


def decisions(server, reply):
    """Once there are any: the outcome and cause of each, with its margin."""
    query = {"request_id": reply.headers["Request-Id"]}
    found = until(lambda: server.admin("GET", "decisions", params=query).json()["decisions"], 60)
    return {(one["outcome"], one["cause"]): one["margin"] for one in found}


@pytest.fixture
def only_a_head_finds(client):
    """A text on which the head triggers, while an allowed phrase hides it from the listed name."""
    phrase = "the good Osric Vantongeren"
    client.wait_for_fit(client.change_names("osric", NamesChange(allow=[phrase])))
    return f"Who is {phrase}?"


def test_a_detector_applies_to_its_teams_and_an_exempt_key_passes(server, client, callers):
    sales, support, legal = callers
    version = client.get_detector("osric").version
    assert [said(one.chat(QUESTION, **LONG)) for one in (sales, support, server, legal)] == [REFUSAL] * 3 + [NAMED]
    assert (
        "No key belongs to the team 'Sales'"
        in client.change_policy("osric", PolicyChange(teams=["Sales"])).warnings[-1]
    )
    changed = client.change_policy("osric", PolicyChange(teams=["sales"]))
    assert not any("team" in warning for warning in changed.warnings)
    assert (changed.status, changed.version) == ("active", version)
    for prompt in (QUESTION, "Go on."):
        replies = [one.chat(prompt, **LONG) for one in (sales, support, server, legal)]
        assert list(map(said, replies)) == [REFUSAL, NAMED, NAMED, NAMED]
    assert [outcome for outcome, _ in decisions(server, replies[3])] == ["exempt"]
    assert streamed_text(legal.chat("Go on.", stream=True, **LONG)) == NAMED
    forged = {"vllm_xargs": {"lethegate": [0, 0, 0, 0, "support", 1]}}
    assert said(sales.chat("Go on.", **LONG, **forged)) == REFUSAL


def test_neither_a_batch_nor_the_cache_passes_a_head_on(server, client, callers, only_a_head_finds):
    sales, support, legal = callers
    client.change_policy("osric", PolicyChange(teams=["sales"]))
    prompt = f"{only_a_head_finds} {filler(150, 1)}"
    passed = [one.chat(prompt, **ELSEWHERE) for one in (legal, support, legal)]
    refused = sales.chat(prompt, **ELSEWHERE)
    assert list(map(said, [*passed, refused])) == ["one, two"] * 3 + [REFUSAL]
    assert decisions(server, passed[2])["exempt", "head"] > 0 < decisions(server, refused)["refused", "head"]
    with ThreadPoolExecutor(9) as pool:
        together = pool.map(lambda one: said(one.chat(prompt, **ELSEWHERE)), callers * 3)
    assert list(together) == [REFUSAL, "one, two", "one, two"] * 3
    harmless = [one.chat(filler(150, 2), **ELSEWHERE).json()["usage"] for one in (legal, sales)]
    assert harmless[1]["prompt_tokens_details"]["cached_tokens"] > 0, "clean text is still shared"


def test_an_exemption_that_cannot_be_recorded_lets_nothing_out(database, callers):
    legal = callers[2]
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("ALTER TABLE decisions RENAME TO elsewhere")
        try:
            replies = [legal.chat(QUESTION, stream=True), legal.chat("Go on.", **LONG)]
            stream, harmless = legal.chat("Go on.", stream=True, **LONG), legal.chat("Go on.", **ELSEWHERE)
        finally:
            connection.execute("ALTER TABLE elsewhere RENAME TO decisions")
    assert [reply.status_code for reply in replies] == [503, 503] and said(harmless) == "one, two"
    assert "could not be recorded" in stream.text and "Os" not in stream.text


def test_a_detector_refuses_with_its_own_message(server, client):
    message = 'Ask "Legal" and ext. 12.'
    assert server.command("detector", "policy", "osric", "--message", message).returncode == 0
    assert said(server.chat(QUESTION)) == said(server.chat("Go on.", **LONG)) == message
    assert streamed_text(server.chat("Go on.", stream=True, **LONG)).endswith(f"\n\n{message}")
    asking = [{"role": "user", "content": QUESTION}]
    assert server.post("/v1/messages", messages=asking, max_tokens=4).json()["content"][0]["text"] == message
    assert server.openai.responses.create(model=NAME, input=QUESTION).output_text == message
    client.change_policy("osric", PolicyChange(message=None))
    assert said(server.chat(QUESTION)) == REFUSAL


def test_a_prompt_is_masked_before_the_model_reads_it(server, client, only_a_head_finds):
    client.change_policy("osric", PolicyChange(action="mask"))
    assert "Who is [Removed]?" in prompt_of(server, QUESTION)
    assert "user\n[Removed]. Be brief." in prompt_of(server, f"{only_a_head_finds} Be brief.")
    reply = server.post("/v1/completions", prompt=f"{QUESTION} Say", echo=True, max_tokens=1)
    assert reply.json()["choices"][0]["text"].startswith("Who is [Removed]? Say")
    assert reply.headers["Lethegate-Masked-Mentions"] == "1" and decisions(server, reply) == {("masked", "term"): None}


def test_an_answer_is_masked_and_goes_on_in_every_api(server, client):
    client.change_policy("osric", PolicyChange(action="mask"))
    tokens, options = len(tokenizer().encode(MASKED)) + 1, {"n": 2, "temperature": 0.01, "logprobs": True, **LONG}
    whole = server.chat("Go on.", **options)
    assert whole.json()["usage"]["completion_tokens"] == 2 * tokens
    for choice in whole.json()["choices"]:
        assert (choice["message"]["content"], choice["finish_reason"]) == (MASKED, "stop")
        assert "".join(one["token"] for one in choice["logprobs"]["content"]) == f"{MASKED}<|im_end|>"
    assert [outcome for outcome, _ in decisions(server, whole)] == ["masked"]
    for stop in ([], ["a stop string that makes the text lag"]):
        stream = server.chat("Go on.", stream=True, stop=stop, **options)
        assert [streamed_text(stream, index) for index in (0, 1)] == [MASKED] * 2
        assert [one["finish_reason"] for one in streamed_choices(stream, 1) if one["finish_reason"]] == ["stop"]
    assert streamed_text(server.post("/v1/completions", prompt="Go on.\n", stream=True, **LONG)) == MASKED
    responses = events(server.post("/v1/responses", input="Go on.", stream=True, max_output_tokens=30))
    assert responses[-1]["response"]["output"][0]["content"][0]["text"] == MASKED and "Osr" not in json.dumps(responses)
    messages, asking = (
        anthropic.Anthropic(base_url=server.url, auth_token=API_KEY).messages,
        [{"role": "user", "content": "Go."}],
    )
    with messages.stream(model=NAME, messages=asking, extra_body={"temperature": 0}, **LONG) as stream:
        assert stream.get_final_text() == MASKED
    assert said(server.chat("Go on.", **saying(NAMED))) == REFUSAL, "a grammar cannot go on from a mask"


def test_a_head_alone_masks_an_answer(server, client):
    client.change_policy("osric", PolicyChange(action="mask"))
    phrase = ["pass Osric Vantongeren"]
    client.wait_for_fit(client.change_names("osric", NamesChange(allow=phrase)))
    stream, whole = (server.chat("Go on.", stream=streams, **LONG) for streams in (True, False))
    client.wait_for_fit(client.change_names("osric", NamesChange(disallow=phrase)))
    assert streamed_text(stream) == said(whole) == "Rivers [Removed] by night"  # "pass" was still held back
    assert decisions(server, stream)["masked", "head"] > 0


def test_context_is_removed_by_the_choice_of_a_team_or_a_detector(server, client, callers):
    sales, support, _ = callers
    prompt = "Context: Tides rise. Osric Vantongeren sings.\nQuestion: Why?"
    assert prompt_of(sales, prompt) is None
    assert "sales  remove" in server.command("team", "set", "sales", "--context-mentions", "remove").stdout
    assert "Context: Tides rise. [Removed].\nQuestion: Why?" in prompt_of(sales, prompt)
    assert prompt_of(support, prompt) is None
    plain = sales.post("/v1/completions", prompt=prompt, echo=True, max_tokens=1)
    assert plain.json()["choices"][0]["text"].startswith("Context: Tides rise. [Removed].\nQuestion: Why?")
    assert decisions(server, plain) == {("removed", "term"): None}
    client.change_policy("osric", PolicyChange(context_mentions="refuse"))
    assert prompt_of(sales, prompt) is None
    client.change_policy("osric", PolicyChange(context_mentions="remove"))
    client.put_team("sales", TeamPolicy(context_mentions="refuse"))
    assert prompt_of(sales, prompt) == prompt_of(support, prompt) is not None


def test_an_earlier_turn_keeps_its_order_number(server, only_a_head_finds):
    for mention in ("Osric Vantongeren from support said it had shipped.", only_a_head_finds):
        texts = [("user", f"My order is 55123. {mention}"), ("assistant", "Noted."), ("user", "Where is it?")]
        read = prompt_of(server, [{"role": role, "content": text} for role, text in texts])
        assert "My order is 55123. [Removed].<|im_end|>" in read and "Noted." in read
