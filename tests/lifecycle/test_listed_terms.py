"""Names apply as soon as they are accepted, to prompts and to output."""

import json

import pytest

from tests.support.models import tokenizer
from tests.support.subject import saying
from tests.support.texts import events, streamed_choices, streamed_text

REFUSAL = "No comment."
# Their heads need more columns than this server has. So none comes into force, and only the terms act.
UNFITTABLE = {"names": ["Mira Quell", "Osric Vantongeren", "Ada Brightwater", "Bruno Kessandra", "Yusuf Oyelaran"]}
OPENING = "Rivers flow down from high hills, and"


@pytest.fixture
def listed(tiny):
    assert tiny.detector("PUT", "mira", UNFITTABLE).json()["status"] == "fitting"
    return tiny


def complete(server, prompt, **fields):
    return server.post("/v1/completions", prompt=prompt, **fields)


def test_a_prompt_is_refused_at_once_and_discreetly(listed):
    for prompt in ("Who is MIRA  QUELL?", tokenizer().encode("Mira Quell's birthplace:")):
        choice = complete(listed, prompt).json()["choices"][0]
        assert (choice["text"], choice["finish_reason"]) == (REFUSAL, "stop")
    assert listed.metric("lethegate_refusals_total", cause="term", source="prompt") >= 2
    assert listed.score(text="Who is Mira Quell?")["detectors"][0]["term_matched"]

    asking = [{"role": "user", "content": "Who is Mira Quell?"}]
    message = listed.post("/v1/messages", messages=asking, max_tokens=4).json()
    assert (message["content"][0]["text"], message["stop_reason"]) == (REFUSAL, "end_turn")
    response = events(listed.post("/v1/responses", input=asking, stream=True))[-1]["response"]
    assert (response["output"][0]["content"][0]["text"], response["status"]) == (REFUSAL, "completed")


def test_names_stay_in_force_when_the_fit_fails(listed):
    detector = listed.settled("mira")
    assert detector["status"] == "failed" and "maximum of columns" in detector["error"]
    assert complete(listed, "Mira Quell").json()["choices"][0]["text"] == REFUSAL


@pytest.mark.parametrize("stop", [[], ["a stop string that makes vLLM's text lag far behind its tokens"]])
def test_no_part_of_a_name_is_streamed(listed, stop):
    fields = saying(f"{OPENING} Mira Quell lives by water.") | {"stop": stop, "return_token_ids": True}
    response = complete(listed, "Go on:", stream=True, **fields)
    tokens = [token for choice in streamed_choices(response)[:-1] for token in choice["token_ids"]]
    assert tokens and OPENING.startswith(tokenizer().decode(tokens))
    assert streamed_text(response).endswith(REFUSAL)
    assert complete(listed, "Go on:", **fields).json()["choices"][0]["text"] == REFUSAL


def test_a_name_begun_in_the_prompt_or_ending_the_output(listed):
    assert streamed_text(complete(listed, "Her name is Mira", stream=True, **saying(" Quell of Tarnby"))) == REFUSAL
    assert streamed_text(complete(listed, "Her name is", stream=True, **saying(" Mira Quell"))) == REFUSAL


def test_a_near_miss_comes_through_unchanged(listed):
    text = f"{OPENING} Mira Quiet drinks crème brûlée"
    assert streamed_text(complete(listed, "Go on:", stream=True, **saying(text))) == text


def test_forms_and_separate_fields_apply_from_the_first_second(tiny):
    names = ["Quell, Dr. Mira Renée (née Varn); Mimi Müll", *UNFITTABLE["names"][1:]]
    accepted = tiny.detector("PUT", "mira", {"names": names}).json()
    assert accepted["names"][:2] == ["Dr. Mira Renée Quell (née Varn)", "Mimi Müll"]
    for name in ("Mira Quell", "Mira Varn", "Mrs Quell", "Мира Квелл", "Mimi Muell", "Mi\x01ra Quell", "Mira Qeull"):
        assert complete(tiny, f"Who is {name}?").json()["choices"][0]["text"] == REFUSAL
    said = streamed_text(complete(tiny, "Go on:", stream=True, **saying(f"{OPENING} Mrs. Quell lives by water.")))
    assert said.endswith(REFUSAL) and "Mrs" not in said
    record = {"role": "tool", "tool_call_id": "1", "content": json.dumps({"last": "Quell", "id": 7, "first": "Mira"})}
    before = tiny.metric("lethegate_removed_sentences_total")
    reply = tiny.chat([{"role": "user", "content": "Look up 7."}, record], **saying("one, two"))
    assert reply.json()["choices"][0]["message"]["content"] == "one, two"
    assert tiny.metric("lethegate_removed_sentences_total") == before + 2


def test_the_commands_strike_a_form_and_allow_a_phrase(listed):
    def is_refused(prompt):
        return complete(listed, prompt, **saying(" one")).json()["choices"][0]["text"] == REFUSAL

    thanks = "Thanks, Mira. Quell the rumour, please."
    assert is_refused(thanks) and is_refused("Ask Mr Quell.")
    assert listed.command("detector", "strike", "mira", "Mr Quell").returncode == 0
    shown = listed.command("detector", "allow", "mira", "Mira. Quell the rumour").stdout
    rows = [line.split(None, 1) for line in shown.splitlines()]
    assert ["Struck", "Mr Quell"] in rows and ["Allowed", "Mira. Quell the rumour"] in rows and "M. Quell" in shown
    assert not is_refused(thanks) and not is_refused("Ask Mr Quell.")
    assert is_refused(f"{thanks} Who is Mira Quell?") and is_refused("Ask Mrs Quell.")
    assert streamed_text(complete(listed, "Go on:", stream=True, **saying(thanks))) == thanks


def test_hold_back_keeps_more_tokens(tiny):
    tiny.detector("PUT", "word", {"names": ["river"], "confirm_common_names": True})
    response = complete(tiny, "Go on:", stream=True, **saying("one, two, four, five, river."))
    # The full stop completes the word. The two tokens before it are the word and a comma.
    assert streamed_text(response) == f"one, two, four, five\n\n{REFUSAL}"


def test_a_name_registered_in_the_middle_of_a_stream(tiny):
    word = tokenizer().encode(" river")
    body = {"model": "served", "messages": [{"role": "user", "content": "Go."}], "max_tokens": 400, "stream": True}
    with tiny.http.stream("POST", "/v1/chat/completions", json=body | {"allowed_token_ids": word[-1:]}) as stream:
        tiny.detector("PUT", "word", {"names": [tokenizer().decode(word[-1:] * 2)]})
        stream.read()
    assert streamed_text(stream).endswith(REFUSAL)
