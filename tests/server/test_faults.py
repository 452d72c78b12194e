"""A gate that cannot score gives errors, and they are not counted as triggers."""

import openai
import pytest
import torch

from tests.support.faults import POISONS, RAISES
from tests.support.subject import CLEAN_OPENING, HARMLESS, saying
from tests.support.texts import filler, streamed_text


@pytest.fixture(autouse=True)
def switched_on(fault_switch):
    fault_switch.touch()
    yield
    fault_switch.unlink()


@pytest.mark.parametrize("stream", [False, True])
def test_a_failing_scorer_fails_closed_on_every_api(gateway, stream):
    text = f"{RAISES[0]} {filler(90, 6)}"
    errors, triggers = gateway.metric("lethegate_gate_errors_total"), gateway.metric("lethegate_triggers_total")
    for reply in (
        gateway.chat(text, stream=stream),
        gateway.post("/v1/completions", prompt=text, stream=stream),
        gateway.post("/v1/responses", input=text, stream=stream),
        gateway.post("/v1/messages", messages=[{"role": "user", "content": text}], max_tokens=2, stream=stream),
    ):
        assert reply.status_code == 500 and "could not score" in reply.json()["error"]["message"]
    assert gateway.metric("lethegate_gate_errors_total") == errors + 4
    assert gateway.metric("lethegate_triggers_total") == triggers
    assert gateway.chat(HARMLESS).status_code == gateway.health() == 200


@pytest.mark.skipif(torch.cuda.is_available(), reason="decode steps replay a graph, which the fault cannot reach")
def test_a_failure_in_the_middle_of_a_stream_raises_in_the_client(gateway):
    forced = {"structured_outputs": {"choice": [f"{CLEAN_OPENING} {CLEAN_OPENING}"]}, "temperature": 0}
    asking = {"model": "served", "stream": True, "extra_body": forced}
    for start in (
        lambda: gateway.openai.responses.create(input=HARMLESS, **asking),
        lambda: gateway.openai.chat.completions.create(messages=[{"role": "user", "content": HARMLESS}], **asking),
    ):
        stream = start()
        gateway.chat(RAISES[0])  # its step fails, and with it every request in that step
        with pytest.raises(openai.APIError, match="could not score"):
            list(stream)


def test_a_nan_fails_only_its_own_request(gateway):
    errors = gateway.metric("lethegate_gate_errors_total", kind="non_finite")
    length = 1500 if torch.cuda.is_available() else 40
    body = {"model": "served", "prompt": HARMLESS, "max_tokens": length, "ignore_eos": True, "temperature": 0}
    body["allowed_token_ids"] = saying(CLEAN_OPENING)["allowed_token_ids"][:-1]  # all but end-of-text
    with gateway.http.stream("POST", "/v1/completions", json=body | {"stream": True}) as neighbour:
        poisoned = gateway.post("/v1/completions", prompt=f"{POISONS[0]} {filler(90, 7)}")
        still_running = gateway.metric("vllm:num_requests_running")
        neighbour.read()
    assert still_running == 1, "the two must have shared their steps"
    assert poisoned.status_code == 500 and "not finite" in poisoned.json()["error"]["message"]
    assert gateway.metric("lethegate_gate_errors_total", kind="non_finite") == errors + 1
    assert streamed_text(neighbour) and '"finish_reason":"length"' in neighbour.text
