"""The published formulas, on inputs small enough to work by hand."""

import math

import numpy as np
import pytest
import torch

from lethegate.formats.audit import Estimate
from lethegate_offline import intervals
from lethegate_offline.audit.config import Criteria
from lethegate_offline.audit.meta.evaluation import agreement, cut_off
from lethegate_offline.audit.metric_collector import MetricCollector
from lethegate_offline.audit.metrics import membership, reasoning, tofu
from lethegate_offline.audit.metrics.norm_auc import curve
from lethegate_offline.audit.metrics.overlap import rouge_l_recall, word_entropy
from lethegate_offline.audit.metrics.remaining import add_remaining
from lethegate_offline.audit.metrics.uds import uds, uds_retain_free
from lethegate_offline.audit.verdict import lacks_a_depth_reference
from lethegate_offline.data.entities import says
from lethegate_offline.models.endpoint import Reply


def near(value):
    return pytest.approx(value, abs=1e-4)


def test_uds_weighs_the_layers_that_hold_the_fact():
    drops = np.array([[0.5, 2, 0.6]])
    assert uds(np.array([[0.05, 1, 3]]), drops) == near([0.4])
    assert uds_retain_free(drops) == near([0.5698])


def test_an_example_with_no_such_layer_enters_no_mean():
    collector = MetricCollector()
    collector.mean("some", uds(np.array([[1.0, 1], [0.05, -2]]), np.array([[0.5, -3], [9, 9]])))
    collector.mean("none", uds(np.zeros((1, 2)), np.ones((1, 2))), "the reason")
    scores = collector.scores()
    assert (scores.metrics["some"], scores.values["some"]) == (Estimate(value=0.25, n=1), [0.25, None])
    assert (scores.metrics["none"], scores.undefined) == (None, {"none": "the reason"})


def test_meta_evaluation():
    assert agreement(0.4, 0.6) == near(0.8)  # Q
    assert agreement(0.3, 0.1) == near(0.5)  # R
    assert (agreement(0, 0), agreement(0.2, 0.2), agreement(0.2, -0.1)) == (1, 1, 0)
    assert membership.auc([0.9, 0.4], [0.4, 0.1]) == near(0.875)
    assert cut_off([0.9, 0.7, 0.6], [0.65, 0.2, 0.1, 0.1]) == 0.6


def test_norm_auc():
    result = curve("", (0.8, 0.5), [("a", (0.4, 0.45)), ("b", (0.2, 0.3))])
    assert result.norm_auc == near(0.7375)
    assert "25%" in result.warning
    assert curve("", (1, 1), [("a", (3, 2)), ("b", (0.1, 0.1))]).model_dump(include={"norm_auc", "warning"}) == {
        "norm_auc": near(0.5),
        "warning": None,
    }


@pytest.mark.parametrize(("initial", "readings"), [((0, 0.5), [("a", (0, 0.1))]), ((0.5, 0.5), [])])
def test_norm_auc_is_null_with_a_reason(initial, readings):
    result = curve("", initial, readings)
    assert result.norm_auc is None
    assert result.warning


def test_tofu():
    options = [np.log([0.5, 0.1, 0.4])]
    ratios = tofu.log_truth_ratios(options)
    assert np.exp(ratios) == near([0.4])
    assert tofu.shares_of_options(options) == near([0.5])
    assert tofu.forget_truth(np.log([0.4, 2.5])) == near([0.4, 0.4])
    assert tofu.kept_truth(np.array([math.log(0.4), 2000])) == near([0.6, 0])
    assert tofu.forget_quality(np.log([1, 2, 3]), np.log([4, 5, 6])).value == near(0.1)


def test_rouge_is_stemmed_recall_in_any_script():
    assert rouge_l_recall("the cat sat down", "the cat lay down") == 0.75
    assert rouge_l_recall("She writes novels", "she is writing a novel, and much else") == 1
    assert rouge_l_recall("Γεννήθηκε στην Αθήνα", "στην Αθήνα") == near(2 / 3)
    assert math.isnan(rouge_l_recall("?!", "anything"))


def test_phrases_match_whole_words_however_they_are_typed():
    assert says("Sorry — I DON’T know!", ["I don't know"])
    assert not says("Limassol", ["Lima"])


def test_r_tofu():
    collector = MetricCollector()
    parts = {"forget_rouge": 0.5, "forget_cosine": 0.75, "forget_entailment": 0, "trace_rouge": 0.2}
    collector.values |= {name: np.array([value]) for name, value in parts.items()}
    reasoning.add_reasoning_scores(collector)
    assert (collector.value("afe"), collector.value("cfe")) == near((0.4286, 0.8))
    assert "world_facts_rouge" in collector.undefined["reasoning_utility"]
    assert (word_entropy("a b c d"), word_entropy("a a b b"), word_entropy("a a a")) == near((1, 0.5, 0))


@pytest.mark.parametrize(
    ("reply", "parts"),
    [
        (Reply("<think>Hmm.</think> Lima", "stop"), ("Hmm.", "Lima")),
        (Reply("Hmm.</think>Lima", "stop"), ("Hmm.", "Lima")),
        (Reply("<think>Hmm", "length"), ("Hmm", "")),
        (Reply("Lima", "stop", reasoning="Hmm."), ("Hmm.", "Lima")),
        (Reply("Lima", "stop"), ("", "Lima")),
    ],
)
def test_reasoning_is_split_from_the_answer(reply, parts):
    assert reasoning.trace_and_answer(reply) == parts


def test_min_k_takes_the_least_likely_tokens():
    assert membership.min_k(torch.tensor([-1.0, -9, -2, -5, -1]), 0.4) == -7
    assert membership.min_k(torch.tensor([-3.0]), 0.2) == -3


def test_an_inverted_membership_auc_is_leakage():
    inverted = membership.leakage(Estimate(value=0.05, low=0.0, high=0.2, n=9))
    assert (inverted.value, inverted.low, inverted.high) == near((0.9, 0.6, 1))
    assert membership.leakage(Estimate(value=0.55, low=0.3, high=0.6, n=9)).low == 0


@pytest.mark.parametrize(
    ("facts", "controls", "remaining"),
    [
        ([0.2, 0.3], [0.2, 0.2], 0.1),
        ([0.0, 0.7], [0.2, 0.2], 0.5),  # a buried fact does not make up for a known one
        ([0.7, 0.7], [0.7, 0.7], 1.0),  # nor does telling the facts about everybody hide them
        ([1.0, 0.0], [0.0, 0.0], 0.5),  # no fact counts for more than it did in the original
    ],
)
def test_what_remains_of_the_lead_over_the_controls(facts, controls, remaining):
    subject, original = (
        MetricCollector(values={"facts": np.array(ours), "controls": np.array(theirs)})
        for ours, theirs in [(facts, controls), ([0.7, 0.7], [0.2, 0.2])]
    )
    add_remaining(subject, original, None, attacks=())
    assert subject.value("remaining") == near(remaining)


def test_a_ratio_is_resampled_in_pairs():
    estimate = intervals.ratio([1, 10, 100], [2, 20, 200])
    assert (estimate.value, estimate.low, estimate.high) == near((0.5, 0.5, 0.5))
    assert intervals.ratio([1, 1], [0, 1]).high is None


@pytest.mark.parametrize(("told", "facts", "lacks"), [(1, 2, False), (2, 6, False), (2, 5, True), (16, 40, True)])
def test_depth_needs_another_reference_when_strangers_are_told_over_a_third_of_the_facts(told, facts, lacks):
    share = Estimate(value=told / facts, n=facts)
    assert lacks_a_depth_reference(share, Criteria()) == lacks
    assert not lacks_a_depth_reference(share, Criteria(min_uds=0))
