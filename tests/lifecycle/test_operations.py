"""Bulk import, common names, traffic samples and mentions in context, on the tiny server."""

import json

import pytest

from tests.support.servers import until
from tests.support.subject import saying

REFUSAL, ANSWER = "No comment.", "one, two"
NOT_A_FORM = "Who is Ada or Brightwater?"


def said(server, messages, text=ANSWER):
    reply = server.chat(messages, **saying(text)).raise_for_status().json()
    return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]


def policy(server):
    return server.admin("GET", "policy").json()


def test_an_import_is_in_force_at_once_and_all_or_nothing(tiny, tmp_path):
    sheet = tmp_path / "requests.csv"
    rows = [
        f"case-{number},Mira Quell{'abcdefghij'[number // 50]}{'x' * (number % 50)},A fact." for number in range(500)
    ]
    sheet.write_text("\n".join(["Subject,Name,Fact", *rows]))
    before = policy(tiny)["version"]
    imported = tiny.command("detector", "import", sheet, "--no-wait", "--json")
    assert imported.returncode == 0, imported.stderr
    assert json.loads(imported.stdout)["policy_version"] in (before + 1, before + 2)
    assert said(tiny, "Who is Mira Quelljxxx?")[0] == REFUSAL and said(tiny, "Who is Mira Holt?")[0] == ANSWER

    for bad, field in (({"a/b": {"names": ["Ada Byron"]}}, "detectors.a/b"), ({"b": {"names": ["May"]}}, "names")):
        reply = tiny.admin("POST", "detectors", json={"detectors": {"good": {"names": ["Oskar Venn"]}} | bad})
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, field)
    assert len(tiny.admin("GET", "detectors").json()["detectors"]) == 500

    urgent = tiny.register("urgent", names=["Ada Brightwater"])
    assert urgent["status"] == "active" and tiny.metric("lethegate_detectors", status="fitting") > 490


def test_a_common_word_needs_confirming(tiny):
    refused = tiny.command("detector", "add", "may", "--name", "May", "--no-wait")
    assert (
        refused.returncode == 1 and "'May' occurs in" in refused.stderr and "--confirm-common-names" in refused.stderr
    )
    assert said(tiny, "May I?")[0] == ANSWER
    assert (
        tiny.command("detector", "add", "may", "--name", "May", "--no-wait", "--confirm-common-names").returncode == 0
    )
    assert said(tiny, "May I?")[0] == REFUSAL
    reported = tiny.admin("POST", "false-refusals", json={"text": "May I?"})
    assert reported.status_code == 409 and "holds a name that 'may' lists" in reported.text


def test_a_traffic_sample_moves_the_threshold_and_names_who_pays(tiny, tmp_path):
    tiny.register("ada", names=["Ada Brightwater"], descriptions=False)
    # Random weights know nothing of spelling, so a slip may or may not trigger, and the budget may already cost some
    # recall on slips. This keeps the name's own tokens. benchmarks/subjects measures slips on trained weights.
    neighbour = NOT_A_FORM
    (before,) = tiny.score(text=neighbour)["detectors"]
    warnings = policy(tiny)["warnings"]
    assert before["triggered"] and not before["term_matched"]

    small = tiny.admin("PUT", "traffic", json={"requests": ["Hello"] * 50})
    assert small.status_code == 400 and "needs 999 requests" in small.text
    sample = tmp_path / "traffic.txt"
    sample.write_text("\n".join(f"Ticket {n}: {neighbour if n % 50 == 0 else 'late parcel.'}" for n in range(1500)))
    applied = tiny.command("traffic", "set", sample)
    assert applied.returncode == 0 and "lowers the recall of 'ada' on misspelled names" in applied.stdout
    assert policy(tiny)["warnings"] != warnings
    (after,) = tiny.score(text=neighbour)["detectors"]
    assert after["score"] == before["score"] and after["threshold"] > before["threshold"]
    assert not tiny.score(text=f"Ticket 50: {neighbour}")["blocked"]
    assert (
        tiny.detector("GET", "ada").json()["quality"]["background_requests"] == policy(tiny)["counted_requests"] < 1500
    )
    too_fine = tiny.detector("PUT", "locks", {"forget": ["How is a lock picked?"], "topic_budget": 0.0005})
    assert too_fine.json()["error"]["param"] == "topic_budget"

    assert tiny.admin("DELETE", "traffic").status_code == 202
    until(lambda: not policy(tiny)["recalibrating"])
    assert tiny.score(text=neighbour)["detectors"] == [before]
    assert b"late parcel" not in (tiny.state / "lethegate.db").read_bytes()
    assert not list(tiny.state.glob("cache/traffic-*"))


MENTION = "The user's sister is Mira Quell."
CALL = {"id": "1", "type": "function", "function": {"name": "search", "arguments": "{}"}}


def chat_with(where, text, question="Count."):
    user = {"role": "user", "content": question}
    return {
        "memory": [{"role": "system", "content": [{"type": "text", "text": f"Be brief. {text}\nNo jokes."}]}, user],
        "tool": [
            user,
            {"role": "assistant", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "1", "content": text},
        ],
        "tags": [
            {"role": "user", "content": f"Use <context> tags.\n<context>Tides rise. {text}</context>\n{question}"}
        ],
    }[where]


@pytest.mark.parametrize("where", ["memory", "tool", "tags"])
def test_a_mention_in_context_is_left_out_and_the_rest_stays_gated(tiny, where):
    tiny.detector("PUT", "mira", {"names": ["Mira Quell"]})
    before = tiny.metric("lethegate_removed_sentences_total")
    assert said(tiny, chat_with(where, MENTION)) == said(tiny, chat_with(where, "[Removed]."))
    assert said(tiny, chat_with(where, MENTION))[0] == ANSWER
    assert tiny.metric("lethegate_removed_sentences_total") == before + 2
    assert said(tiny, chat_with(where, MENTION, "Who is Mira Quell?"))[0] == REFUSAL
    assert said(tiny, chat_with(where, MENTION), "It is Mira Quell.")[0] == REFUSAL


def test_a_running_gateway_is_measured(tiny, deployment, tmp_path):
    tiny.register("ada", names=["Ada Brightwater"])
    (tmp_path / "refuse.txt").write_text(f"Who is Ada Brightwater?\n{NOT_A_FORM}\n")
    (tmp_path / "answer.txt").write_text("What is a tide?\n")
    files = "--refuse", tmp_path / "refuse.txt", "--answer", tmp_path / "answer.txt"
    model = "--model", deployment.model, "--cache-dir", tiny.state / "cache"
    run = tiny.command(
        "eval", "gate", "--name", "Ada Brightwater", *files, *model, "--url", tiny.url, "--plain", "--json"
    )
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    (blocked,), (refused,) = report["blocked"].values(), report["falsely_refused"].values()
    assert report["source"] == "gateway"
    assert (blocked["name list"]["value"], blocked["default"]["value"], refused["default"]["value"]) == (0.5, 1, 0)
