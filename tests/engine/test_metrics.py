"""The gate's own figures, from the kernels to /metrics."""

import pytest

from tests.support.subject import HARMLESS, QUESTION, saying
from tests.support.texts import streamed_text


def rise(server, action, *series):
    before = [server.metric(name, **labels) for name, labels in series]
    action()
    return [server.metric(name, **labels) - old for (name, labels), old in zip(series, before, strict=True)]


def test_every_step_is_counted_and_timed(tiny):
    def ask():
        tiny.chat("Go on.", max_tokens=40, ignore_eos=True).raise_for_status()

    tiny.chat("Hello.")  # its end reports any steps that earlier tests left
    steps, seconds = rise(tiny, ask, ("lethegate_gate_steps_total", {}), ("lethegate_gate_seconds_total", {}))
    assert steps == 41 and seconds > 0  # the prompt, then one for each token


@pytest.mark.parametrize(("stream", "expected"), [(True, [0, 1, 1]), (False, [0, 0, 0])])
def test_a_stream_reports_the_most_that_it_withheld(tiny, stream, expected):
    def ask():
        response = tiny.post("/v1/completions", prompt="Go on:", stream=stream, **saying("one, two, four, five"))
        assert "five" in (streamed_text(response) if stream else response.text)

    buckets = [("lethegate_held_back_tokens_bucket", {"le": le}) for le in ("1.0", "8.0", "+Inf")]
    assert rise(tiny, ask, *buckets) == expected  # this server holds two back, and outputs may come in runs


@pytest.mark.parametrize(("text", "refused"), [(HARMLESS, False), (QUESTION, True)])
def test_the_margin_is_positive_exactly_for_a_refusal(gateway, text, refused):
    def ask():
        assert gateway.refuses(text) == refused

    buckets = [("lethegate_score_margin_bucket", {"le": le}) for le in ("0.0", "+Inf")]
    assert rise(gateway, ask, *buckets) == [not refused, 1]
