"""The CPU scorer against the reference, which the scorers' tests hold to the definition."""

from dataclasses import replace

import pytest
import torch

from sae_gate import cpu_kernels, cpu_scorer, reference
from sae_gate.buffers import END, MARGIN, NON_FINITE, STOP, read_stop
from sae_gate.cpu_scorer import CpuScorer
from sae_gate.int8_columns import TOKEN_NORM
from sae_gate.span import Columns, inverse_rms
from tests.support.batches import START_TOKEN, batch, brute_force, loaded, ragged_steps, random_policy, random_text


@pytest.fixture(autouse=True, params=["8-bit pass", "matrix product"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(cpu_scorer, "MAX_SCREENED_TOKENS", 10**6 if request.param == "8-bit pass" else 0)
    monkeypatch.setattr(cpu_scorer, "PANEL_PRODUCTS", 0)
    monkeypatch.setattr(cpu_scorer, "MIN_PANEL_COLUMNS", 23)


class Pair:
    def __init__(self, policy, span):
        self.ours, self.theirs = loaded(policy, span), loaded(policy, span)
        self.scorer = CpuScorer(self.ours)

    def install(self, indices, *policy):
        for buffers in (self.ours, self.theirs):
            buffers.install(indices, *policy)
        self.scorer.refresh(indices)

    def advance(self, pieces, texts):
        """Returns the verdicts, on which both must agree."""
        ours, theirs = self.ours, self.theirs
        for buffers in (ours, theirs):
            buffers.verdicts.zero_()
            buffers.shadows.zero_()
        self.scorer.score(*batch(pieces, texts))
        reference.score(*batch(pieces, texts), theirs)
        exact, used = [STOP, NON_FINITE, END], slice(ours.column_count)
        assert torch.equal(ours.verdicts[:, exact], theirs.verdicts[:, exact])
        assert torch.equal(ours.shadows, theirs.shadows)
        assert (ours.verdicts[:, MARGIN] - theirs.verdicts[:, MARGIN]).abs().max() <= 1
        torch.testing.assert_close(ours.state[:, :, used], theirs.state[:, :, used], atol=1e-5, rtol=1e-5)
        return ours.verdicts[: len(pieces)]


@pytest.mark.parametrize(("width", "span"), [(64, 32), (37, 5)])
@pytest.mark.parametrize("kinds", ["mixed", "normalised", "raw"])
def test_any_batching_gives_the_references_verdicts_and_state(width, span, kinds):
    seen = set()
    for seed in range(4):
        policy, lengths = random_policy(width, 70, 5, seed), [150, 66, 9, 100]
        if kinds != "mixed":
            policy[0].normalised[:] = kinds == "normalised"
        texts = [random_text(length, width, seed + 10 * index) for index, length in enumerate(lengths)]
        policy[1].threshold[:] = brute_force(texts[0], policy, span).quantile(0.9, dim=1) + 0.003
        policy[1].blocks[:] = torch.tensor([True, False, True, False, True])
        pair = Pair(policy, span)
        for pieces in ragged_steps(lengths, seed):
            for (_, first, end), stop in zip(pieces, pair.advance(pieces, texts)[:, STOP].tolist(), strict=True):
                position = read_stop(stop)[0] if stop else None
                inside = stop and first < position < end - 1 and (position + 1) % span
                seen.add("inside a span" if inside else "at an edge" if stop else "clean")
    assert len(seen) == 3


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e30])
def test_a_non_finite_residual_flags_only_its_own_row(poison):
    texts = [random_text(20, 32, seed) for seed in range(3)]
    texts[1][0][7, 3] = poison
    verdicts = Pair(random_policy(32, 20, 3), 8).advance([(slot, 0, 20) for slot in range(3)], texts)
    assert verdicts[:, NON_FINITE].tolist() == [0, 1, 0]


def test_a_policy_that_changes_grows_shrinks_and_empties_under_a_request():
    (columns, heads), texts = random_policy(32, 30, 3), [random_text(100, 32, 0)]
    pair, none = Pair((columns, heads), 8), torch.arange(0)
    pair.advance([(0, 0, 20)], texts)
    pair.install(torch.tensor([3]), random_policy(32, 2, 1, seed=1)[0][:1], heads, 30)
    pair.advance([(0, 20, 40)], texts)
    pair.install(torch.arange(30, 36), *random_policy(32, 6, 1, seed=2), 36)
    pair.advance([(0, 40, 60)], texts)
    pair.install(none, columns[none], random_policy(32, 18, 2, seed=3)[1], 18)
    pair.advance([(0, 60, 80)], texts)
    pair.install(none, columns[none], replace(heads, bias=torch.zeros(0)), 0)
    assert pair.advance([(0, 80, 100)], texts).tolist() == [[0, 0, 100, 0, 0]]


def just_firing(weight, hidden, normalised):
    """Column `i` passes its threshold on token `i` by about what a sum in float32 can lose."""
    scaled = hidden * inverse_rms(hidden) if normalised else hidden
    terms = weight.double() * scaled.double()
    margin = 2e-4 * terms.abs().sum(1)
    bias = 2 * margin - terms.sum(1)
    return Columns(weight, bias.float(), margin.float(), torch.full((len(weight),), normalised))


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize("width", [3, 577, 4096])
@pytest.mark.parametrize("case", ["rounding of the column", "rounding of the token", "largest sums", "outliers"])
def test_no_firing_column_is_missed_where_rounding_is_at_its_worst(case, width, normalised):
    generator, count = torch.Generator().manual_seed(0), 19
    weight, hidden = torch.randn(2, count, width, generator=generator)
    if case == "rounding of the column":  # the token points along what 8 bits lose
        step = weight.abs().amax(1, keepdim=True) / 127
        hidden = 1000 * (weight - (weight / step).round() * step)
    elif case == "rounding of the token":  # the column is exact, and all entries of the token but one round to zero
        weight, hidden = weight.sign(), weight.sign() * 0.49 / TOKEN_NORM
        hidden[:, 0] = 1
    elif case == "largest sums":
        weight = hidden = weight.sign()
    else:
        hidden[:, 1] *= 1e4
        weight *= torch.logspace(-12, 12, count)[:, None]
    columns = just_firing(weight, hidden, normalised)
    buffers = loaded((columns, random_policy(width, count, 1)[1]), 64)
    for column in range(count):
        text = hidden[column].repeat(6, 1) * (torch.arange(6) == 1 + column % 5)[:, None], torch.full((6,), 5)
        text[1][torch.arange(6) != 1 + column % 5] = START_TOKEN
        buffers.state.zero_()
        CpuScorer(buffers).score(*batch([(0, 0, 6)], [text]))
        assert buffers.state[0, 1, column] > 0


def test_the_8_bit_pass_spares_nearly_all_products(monkeypatch):
    monkeypatch.setattr(cpu_scorer, "MAX_SCREENED_TOKENS", 16)
    columns, heads = random_policy(576, 2000, 1)
    columns.bias[:], columns.threshold[:], columns.normalised[:] = 0, 2.88, True
    buffers, (hidden, tokens) = loaded((columns, heads), 8), random_text(2, 576, 0)
    scorer = CpuScorer(buffers)
    buffers.columns.bias[:] = 100  # unknown to the 8-bit copy, so exactly those columns fire that it lets through
    scorer.score(*batch([(0, 1, 2)], [(hidden, tokens.fill_(5))]))
    assert 0 < (buffers.state[0, 1, :2000] > 0).float().mean() < 0.01


def test_threads_change_nothing_and_stay_as_pytorch_had_them():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        pair = Pair(random_policy(32, 5000, 9), 8)
        pair.advance([(slot, 0, 20) for slot in range(3)], [random_text(20, 32, seed) for seed in range(3)])
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_no_step_compiles_anything_after_start_up(monkeypatch):
    monkeypatch.undo()
    cpu_scorer.compile_kernels()
    kernels = cpu_kernels.prepare, cpu_kernels.screen, cpu_kernels.pool, cpu_kernels.judge
    compiled, pair = [len(kernel.signatures) for kernel in kernels], Pair(random_policy(37, 50, 3), 8)
    for first, end in [(0, 70), (70, 71), (71, 80)]:
        pair.advance([(0, first, end)], [random_text(80, 37, 0)])
    assert [len(kernel.signatures) for kernel in kernels] == compiled == [1] * 4


def test_a_step_with_more_tokens_than_residuals_is_refused():
    hidden, step = batch([(0, 0, 9)], [random_text(9, 16, 0)])
    with pytest.raises(ValueError, match="9 tokens do not fit"):
        CpuScorer(loaded(random_policy(16, 8, 1), 8)).score(hidden[:8], step)
