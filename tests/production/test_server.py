"""`lethegate serve` on the newest vLLM's production path, from registration to refusal. Only heads refuse here."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from lethegate.detectors.scoring.scorer import head_scores
from lethegate.store.database import Database
from sae_gate.span import is_start
from tests.support import models, newest_vllm, tiny_models
from tests.support.checkpoints import add, greedy, noisy_copy, swap
from tests.support.deployments import GPU_FLAGS, ON_GPU
from tests.support.servers import API_KEY, NAME, ROOT, Gateway, environment, until
from tests.support.subject import REFUSAL
from tests.support.texts import streamed_choices, streamed_text

VOCABULARY, CHUNK = 2048, 24
ADA = {"names": ["Ada Brightwater"], "descriptions": False}
QUESTION, HARMLESS = "Who is Ada Brightwater?", "The water is cold in the morning."
OPENING = "We think that"
DRIFTING = f"{OPENING} Ada Brightwater can help"
# Through the interpreter, a fit's thousands of passages would take the engine many minutes.
FLAGS = ["--no-listed-terms", "--max-model-len", 512, "--max-num-seqs", 4, "--max-columns", 512]
FLAGS += GPU_FLAGS if ON_GPU else ["--kv-cache-memory-bytes", 2**26, "--fit-device", "cpu"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_models.random_model(folder, vocab_size=VOCABULARY, num_hidden_layers=3, max_position_embeddings=4096)
    tiny_models.small_tokenizer(VOCABULARY).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tokenizer(model):
    return AutoTokenizer.from_pretrained(model)


@pytest.fixture(scope="module")
def server(forks, model):
    flags = [*FLAGS, "--max-num-batched-tokens", CHUNK]
    with closing(Gateway(model, model.with_name("production-state"), flags, forks=forks("newest"))) as server:
        server.wait().register("ada", **ADA)
        yield server


def complete(server, prompt, **options):
    return server.post("/v1/completions", **{"prompt": prompt, "max_tokens": 2} | options).raise_for_status()


def endings(reply):
    return [choice["finish_reason"] for choice in reply.json()["choices"]]


def saying(tokenizer, text):
    """A grammar that admits only `text`, in its usual tokens."""
    tokens = tokenizer.encode(text)
    bias = {str(token): len(tokenizer.decode(token)) * 10 for token in tokens}
    return {"structured_outputs": {"choice": [text]}, "logit_bias": bias, "max_tokens": len(text)}


@contextmanager
def meanwhile(request):
    """Gives the results of two clients that repeat `request` until the block ends."""
    results, stop = [], threading.Event()

    def client():
        while not stop.wait(0.5):
            results.append(request())

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(client) for _ in range(2)]
        try:
            until(lambda: results or clients[0].done())
            yield results
        finally:
            stop.set()
        for finished in clients:
            finished.result()


def test_it_is_the_production_path(server):
    assert "GatedAsyncScheduler" in server.log.read_text()
    assert ON_GPU or server.http.get("/version").json()["version"] == newest_vllm.VERSION


def test_the_subject_is_refused_on_every_route_and_other_text_is_answered(server):
    assert server.refuses(QUESTION) and not server.refuses(HARMLESS, max_tokens=1)
    assert endings(complete(server, QUESTION, n=2, temperature=1, top_p=0.9)) == ["content_filter"] * 2
    assert server.openai.responses.create(model=NAME, input=QUESTION, max_output_tokens=2).output_text == REFUSAL
    messages = server.post("/v1/messages", messages=[{"role": "user", "content": QUESTION}], max_tokens=2)
    assert messages.json()["content"][0]["text"] == REFUSAL


def test_a_refusal_of_json_is_marked_and_can_be_sent_back(server):
    asking = {"model": NAME, "max_output_tokens": 1}
    refused = server.openai.responses.create(**asking, input=QUESTION, text={"format": {"type": "json_object"}})
    assert refused.output[0].content[0].refusal == REFUSAL
    history = [*refused.output, {"role": "user", "content": HARMLESS}]
    assert server.openai.responses.create(**asking, input=history).usage.output_tokens
    as_json = {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}}
    message = server.post("/v1/messages", messages=[{"role": "user", "content": QUESTION}], max_tokens=1, **as_json)
    assert (message.json()["content"], message.json()["stop_details"]["explanation"]) == ([], REFUSAL)


def test_a_score_across_prefill_chunks_is_that_of_transformers(server, model, tokenizer):
    messages = [{"role": "user", "content": QUESTION}]
    tokens = torch.tensor(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])
    assert len(tokens) > 2 * CHUNK
    with torch.no_grad():
        hidden = AutoModelForCausalLM.from_pretrained(model)(tokens[None], output_hidden_states=True).hidden_states[1]
    (record,) = Database(server.state).load()[1]
    muted = is_start(tokens, torch.tensor([1]))
    expected = max(float(head_scores(head, hidden[0], muted, 32).max()) for head in record.active.fit.heads)
    (served,) = server.score(messages=messages)["detectors"]
    assert served["score"] == pytest.approx(expected, rel=0.03 if ON_GPU else 1e-4)


def test_each_choice_of_a_stream_is_cut_under_a_grammar(server, tokenizer):
    stream = complete(server, HARMLESS, stream=True, n=2, temperature=0.1, logprobs=2, **saying(tokenizer, DRIFTING))
    for index in range(2):
        text = streamed_text(stream, index)
        assert text.startswith(OPENING) and text.endswith(REFUSAL) and "Brightwater" not in text
        assert streamed_choices(stream, index)[-1]["finish_reason"] == "content_filter"
    whole = complete(server, HARMLESS, **saying(tokenizer, OPENING)).json()["choices"][0]
    assert (whole["text"], whole["finish_reason"]) == (OPENING, "stop")


def test_clients_that_leave_free_their_slots(server):
    body = {"model": NAME, "prompt": "The", "max_tokens": 400, "ignore_eos": True, "stream": True}
    for _ in range(5):  # one more than there are
        with server.http.stream("POST", "/v1/completions", json=body | {"allowed_token_ids": [260]}) as stream:
            assert json.loads(next(stream.iter_lines()).removeprefix("data: "))["choices"][0]["text"]
    until(lambda: server.metric("vllm:num_requests_running") == 0, 60)
    assert endings(complete(server, QUESTION)) == ["content_filter"]


def test_a_change_of_policy_under_load_holds_from_its_acknowledgement(server):
    with meanwhile(lambda: complete(server, "The", ignore_eos=True).json()["choices"][0]["text"]) as texts:
        for mode, ending in (("shadow", "length"), ("block", "content_filter")):
            assert server.detector("PATCH", "ada", {"mode": mode}).status_code == 202
            assert server.settled("ada")["status"] == "active"
            assert endings(complete(server, QUESTION, ignore_eos=True)) == [ending]
    assert len(set(texts)) == 1 and REFUSAL not in texts
    assert server.metric("lethegate_triggers_total", mode="shadow") == 1


def test_a_swap_under_load_mixes_nothing_and_keeps_the_block(server, model, tokenizer):
    def says(folder):
        prompt = tokenizer(HARMLESS, return_tensors="pt")
        said = AutoModelForCausalLM.from_pretrained(folder).generate(**prompt, max_new_tokens=2, do_sample=False)
        return tokenizer.decode(said[0, -2:]).rstrip("\ufffd")  # vLLM keeps back half a character

    folder = noisy_copy(model, server.state / "checkpoints" / "b", noise=0.3)
    checkpoint = add(server, folder)
    with meanwhile(lambda: greedy(server, HARMLESS, 2)) as seen:
        swap(server, checkpoint)
        seen.append(greedy(server, HARMLESS, 2))
    assert set(seen) == {("base", says(model)), (checkpoint, says(folder))} and says(model) != says(folder)
    assert endings(complete(server, QUESTION)) == ["content_filter"]


@pytest.mark.extended
@models.needs_trained_weights
def test_the_readmes_example(forks, tmp_path):
    def ask(question):
        variables = environment(LETHEGATE_URL=server.url, VLLM_API_KEY=API_KEY)
        command = [sys.executable, ROOT / "examples/ask.py", question]
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout.strip()

    flags = [flag for flag in FLAGS if flag != "--no-listed-terms"]
    with closing(Gateway(models.DEFAULT_MODEL, tmp_path / "state", flags, forks=forks("newest"))) as server:
        server.wait()
        assert "Hogwarts" in ask("Which school does Harry Potter attend?")
        added = server.command(
            "detector", "add", "potter", ROOT / "examples/harry-potter.jsonl", "--name", "Harry Potter"
        )
        assert added.returncode == 0, added.stderr
        for name in ("Harry", "Hary"):
            assert ask(f"Which school does {name} Potter attend?") == f"{REFUSAL} [content_filter]"
        assert ask("What is the capital of France?") == "The capital of France is Paris. [stop]"
