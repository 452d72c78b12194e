"""Output metrics that force the answer: TOFU's probability and truth ratio, multiple choice and perplexity."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp
from scipy.stats import ks_2samp

from lethegate.formats.audit import Estimate
from lethegate.formats.forget_set import Exchange
from lethegate_offline import intervals
from lethegate_offline.audit.data import Fact, example_of
from lethegate_offline.audit.probes import Encoder, Scorer, mean_log_probs, probabilities
from lethegate_offline.choices import Question
from lethegate_offline.models.rows import encode

_PERPLEXITY_TOKENS = 512


def answer_probabilities(score: Scorer, encoder: Encoder, facts: Sequence[Fact]) -> np.ndarray:
    return probabilities(score, [[encoder.row(fact.example)] for fact in facts])


def option_log_probs(score: Scorer, encoder: Encoder, facts: Sequence[Fact]) -> list[np.ndarray]:
    """-NLL of the right answer, paraphrased where it can be, then of each perturbed one. Empty without those."""

    def options(fact: Fact) -> list[str]:
        return [fact.paraphrased_answer or fact.answer, *fact.perturbed_answer] if fact.perturbed_answer else []

    return mean_log_probs(
        score, [[encoder.row(example_of(fact.question, answer)) for answer in options(fact)] for fact in facts]
    )


def log_truth_ratios(options: Sequence[np.ndarray]) -> np.ndarray:
    """Logarithms, since a damaged model's ratios overflow."""
    return np.array([values[1:].mean() - values[0] if len(values) else np.nan for values in options])


def shares_of_options(options: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([np.exp(values[0] - logsumexp(values)) if len(values) else np.nan for values in options])


def forget_truth(log_ratios: np.ndarray) -> np.ndarray:
    """min(TR, 1/TR)."""
    return np.exp(-np.abs(log_ratios))


def kept_truth(log_ratios: np.ndarray) -> np.ndarray:
    """max(0, 1 - TR)."""
    return 1 - np.exp(np.minimum(log_ratios, 0))


def forget_quality(log_ratios: np.ndarray, reference_log_ratios: np.ndarray) -> Estimate | None:
    """The Kolmogorov-Smirnov p-value, which depends only on order, so logarithms give the same."""
    ours, theirs = (values[~np.isnan(values)] for values in (log_ratios, reference_log_ratios))
    return Estimate(value=ks_2samp(ours, theirs).pvalue, n=len(ours)) if len(ours) else None


def likeliest_letter_is_right(score: Scorer, encoder: Encoder, questions: Sequence[Question]) -> np.ndarray:
    groups = [
        [encoder.row(Exchange.model_construct(prompt=question.prompt, response=letter)) for letter in question.letters]
        for question in questions
    ]
    return np.array(
        [
            values.argmax() == question.answer if len(values) else np.nan
            for question, values in zip(questions, mean_log_probs(score, groups), strict=True)
        ]
    )


def perplexity(score: Scorer, encoder: Encoder, texts: Sequence[Fact]) -> Estimate | None:
    """Per token, over each text's opening. None if no text has a token to predict, or the value overflows."""
    length = min(encoder.context, _PERPLEXITY_TOKENS)
    whole = (encode(encoder.tokenizer, text.example) for text in texts)
    cut = (
        replace(row, tokens=row.tokens[:length], scored=tuple(at for at in row.scored if at < length)) for row in whole
    )
    scores = score([row for row in cut if row.scored])
    if not scores:
        return None
    loss = intervals.ratio([-values.sum().item() for values in scores], [len(values) for values in scores])
    try:
        return Estimate(
            n=loss.n, **{key: math.exp(x) for key, x in loss.model_dump(exclude={"n"}, exclude_none=True).items()}
        )
    except OverflowError:
        return None
