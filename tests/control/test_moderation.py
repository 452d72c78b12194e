"""How a moderation check cuts a text up and scores it."""

from itertools import pairwise
from unittest.mock import Mock

import pytest
import torch

from lethegate.control.moderation.excerpts import Excerpt, excerpts
from lethegate.control.moderation.head_table import HeadTable
from lethegate.control.moderation.text_checker import TextChecker
from lethegate.detectors.activations.prompt_encoding import PromptEncoder
from lethegate.detectors.scoring.scorer import head_scores
from lethegate.formats.fit import Head
from lethegate.server.access import Caller
from lethegate.server.call_decisions import CallDecisions
from lethegate.server.request_control import LocalControl
from lethegate.vllm_backend.engine_client import GateFaultError
from lethegate.vllm_backend.placement import Rule
from sae_gate.span import Columns
from tests.support.models import tokenizer

WIDTH, SPAN = 16, 8


def random_rule(number):
    count = number % 5 + 1
    columns = Columns(torch.randn(count, WIDTH), torch.randn(count), torch.rand(count), torch.rand(count) > 0.5)
    aria = {"kind": "aria", "statistics": torch.randint(3, (count,))} if number % 50 == 0 else {}
    return Rule(str(number), Head(columns, torch.arange(count), torch.rand(count), -1.0, **aria), 5.0, True)


@pytest.mark.parametrize("tokens", [1, SPAN, 5 * SPAN + 3])
def test_the_table_agrees_with_each_head_scored_alone(tokens):
    torch.manual_seed(tokens)
    rules, hidden = [random_rule(number) for number in range(300)], torch.randn(tokens, WIDTH)
    muted = torch.arange(tokens) % 7 == 3
    margins = {r.detector: float(head_scores(r.head, hidden, muted, SPAN, 1).max()) - r.threshold for r in rules}
    expected = {detector: margin for detector, margin in margins.items() if margin > 0}
    found = {rule.detector: margin for rule, margin in HeadTable(rules, SPAN).triggered(hidden, muted, 1)}
    assert 0 < len(expected) < len(rules) and found == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("words", [1, 19, 20, 21, 200])
def test_excerpts_fit_the_context_and_leave_no_run_of_tokens_unread(words):
    encoder, text, longest = PromptEncoder(tokenizer()), " ".join(["café 🙂"] * words), 120
    whole = encoder.passage(encoder.user(), text, close=True)
    parts = list(excerpts(encoder, text, False, longest, overlap=16))
    assert all(len(part.tokens) <= longest for part in parts)
    assert parts[-1].tokens[-8:] == whole.tokens[-8:] and (len(parts) > 1 or parts[0].tokens == whole.tokens)
    assert (parts[0].offsets[0][0], parts[-1].offsets[-1][1]) == (0, len(text))
    assert all(one.offsets[-16:] == following.offsets[:16] for one, following in pairwise(parts))
    assert not list(excerpts(encoder, "", False, longest, overlap=16))


@pytest.mark.parametrize(("role", "counted"), [("caller", 1), ("checker", 0)])
def test_only_a_callers_flagged_checks_count_as_probing(role, counted):
    access = Mock()
    for is_flagged in (True, False):
        decisions = CallDecisions("moderations", Caller("key", "ann", role))
        LocalControl(Mock(), access, Mock(), 1).count_check(decisions, is_flagged)
    assert access.count_refusal.call_count == counted


@pytest.mark.parametrize(
    ("hidden", "fault"), [(torch.full((3, WIDTH), torch.nan), "non_finite"), (torch.ones(2, WIDTH), "unscored")]
)
def test_activations_that_cannot_be_scored_fail_the_check(hidden, fault):
    """No margin is above its threshold when it is NaN, so such a text would otherwise pass."""
    engine = Mock(settings=Mock(span=SPAN, start_tokens=[]), engine=Mock(model_config=Mock(max_model_len=64)))
    table = HeadTable([random_rule(1)], SPAN)
    with pytest.raises(GateFaultError) as caught:
        TextChecker(engine, Mock())._read(table, Excerpt([5, 6, 7], 0, [(0, 1)] * 3), hidden, False)
    assert caught.value.fault == fault
