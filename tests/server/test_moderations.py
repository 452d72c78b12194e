"""/v1/moderations under the real openai client."""

import openai
import pytest
from openai.types import ModerationCreateResponse

from lethegate.formats.moderations import MAX_CHARACTERS, MAX_INPUTS
from tests.support.keys import temporary_keys
from tests.support.servers import NAME, until
from tests.support.subject import DETECTOR_ID, DRIFTING, HARMLESS, QUESTION
from tests.support.texts import CONTEXT, filler

ADA = "Ada Brightwater"


@pytest.fixture
def checker(tiny):
    """Makes the client of a new checker key."""
    with temporary_keys(tiny) as new_key:
        yield lambda name, **settings: tiny.openai.with_options(api_key=new_key("checker", name, **settings).key)


def marked(text, result, cause):
    return [text[span["start"] : span["end"]] for span in result.spans if span["cause"] == cause]


def test_heads_give_the_gates_verdict_and_point_at_the_words(gateway):
    texts = [HARMLESS, f"🙂 Guten Tag! {QUESTION}", "", "Which school does Hary Potter attend?"]
    raw = gateway.openai.moderations.with_raw_response.create(model="omni-moderation-latest", input=texts)
    reply = ModerationCreateResponse.model_validate_json(raw.text)  # strictly, unlike the client
    assert reply.model == NAME and [result.flagged for result in reply.results] == [False, True, False, True]
    assert [gateway.refuses(text) for text in texts if text] == [False, True, True]
    clear, flagged = reply.results[:2]
    assert all("Potter" in words and "Guten" not in words for words in marked(texts[1], flagged, "head"))
    assert flagged.categories.listed_subject and not flagged.categories.harassment and clear.spans == []
    (record,) = gateway.decisions(request_id=reply.id)
    assert record == gateway.decisions(request_id=raw.request_id)[0]
    (scored,) = [found for found in gateway.score(text=texts[1])["detectors"] if found["id"] == DETECTOR_ID]
    alone = gateway.openai.moderations.create(input=texts[1])
    assert gateway.decisions(request_id=alone.id)[0]["margin"] == pytest.approx(
        scored["score"] - scored["threshold"], rel=0.03
    )


def test_an_answer_and_a_text_beyond_the_context_are_read_whole(gateway):
    padding = filler(CONTEXT + 100, 3)
    texts = [padding, f"{padding} {DRIFTING}"]
    clear, flagged = gateway.openai.moderations.create(input=texts, extra_body={"source": "output"}).results
    assert not clear.flagged and any("Potter" in words for words in marked(texts[1], flagged, "head"))


def test_names_are_marked_for_the_keys_team(tiny, checker):
    tiny.detector("PUT", "ada", {"names": [ADA]}).raise_for_status()
    tiny.detector("PUT", "cyra", {"names": ["Cyra Voldane"]}).raise_for_status()
    sales = {"teams": ["sales"], "action": "mask", "message": "Ask legal."}
    tiny.admin("PATCH", "detectors/cyra/policy", json=sales).raise_for_status()
    tiny.detector("PUT", "bo", {"names": ["Bruno Kessandra"], "mode": "shadow"}).raise_for_status()
    texts = [f"🙂 {ADA} met {ADA.upper()}.", "Call Cyra Voldane.", "Call Bruno Kessandra."]

    reply = checker("everyone").moderations.create(input=texts)
    assert [marked(*pair, "term") for pair in zip(texts, reply.results, strict=True)] == [[ADA, ADA.upper()], [], []]
    assert [result.message for result in reply.results] == ["No comment.", None, None]
    assert {record["outcome"] for record in tiny.decisions(request_id=reply.id)} == {"flagged", "shadow"}

    parts = [{"type": "text", "text": "Call Cyra"}, {"type": "text", "text": "Voldane."}]
    (result,) = checker("sales", team="sales").moderations.create(input=parts).results
    assert (result.message, {span["action"] for span in result.spans}) == ("Ask legal.", {"mask"})

    reply = checker("legal", team="legal", exempt=True).moderations.create(input=texts[0])
    (record,) = until(lambda: tiny.decisions(request_id=reply.id), 30)
    assert not reply.results[0].flagged and (record["outcome"], record["team"]) == ("exempt", "legal")


def test_a_checker_can_do_nothing_else_and_a_discreet_server_tells_no_caller(tiny, checker):
    client = checker("only-checks")
    headers = {"Authorization": f"Bearer {client.api_key}"}
    for path in ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/admin/v1/score"):
        assert tiny.http.post(path, json={}, headers=headers).status_code in (401, 403), path
    assert tiny.admin("GET", "decisions", key=client.api_key).status_code in (401, 403)
    with pytest.raises(openai.PermissionDeniedError, match="role checker"):
        tiny.openai.moderations.create(input=ADA)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").moderations.create(input=ADA)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "input: Field required"),
        ({"input": []}, "1 to 128"),
        ({"input": ["a"] * (MAX_INPUTS + 1)}, "1 to 128"),
        ({"input": ["a" * MAX_CHARACTERS, "b"]}, "100,000 characters"),
        ({"input": [1, 2]}, "give a text"),
        ({"input": {"type": "text"}}, "give a text"),
        ({"input": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, "only parts of type 'text'"),
        ({"input": "a", "source": "elsewhere"}, "source"),
    ],
)
def test_bad_input_names_its_cause(gateway, body, cause):
    reply = gateway.http.post("/v1/moderations", json=body)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]
