"""The reference and the fused scorer against the definition and each other, on a GPU or in Triton's interpreter."""

import pytest
import torch

from sae_gate import fused, reference
from sae_gate.buffers import END, MARGIN, NON_FINITE, STOP, WAIVED_MARGIN, read_margin, read_stop
from sae_gate.cpu_scorer import CpuScorer
from tests.support.batches import (
    batch,
    brute_force,
    loaded,
    ragged_steps,
    random_aria_policy,
    random_policy,
    random_text,
)

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def run_reference(hidden, step, buffers, scores):
    reference.score(hidden, step, buffers, scores)


def run_fused(hidden, step, buffers, scores, slice_tokens=48):
    path = fused.Fused(buffers, len(hidden), slice_tokens, programs=512 if ON_GPU else 2)
    path.stage(hidden, step)
    path.score(len(hidden), step, scores)


def advance(run, pieces, texts, buffers, **options):
    hidden, step = batch(pieces, texts, DEVICE)
    scores = torch.full((buffers.head_count, len(hidden)), torch.nan, device=DEVICE)
    buffers.verdicts.zero_()
    buffers.shadows.zero_()
    run(hidden.to(buffers.columns.weight.dtype), step, buffers, scores, **options)
    return scores[:, : step.starts[-1]].cpu()


both = pytest.mark.parametrize("run", [run_reference, run_fused])


@both
@pytest.mark.parametrize(("width", "span"), [(64, 32), (37, 5)])
def test_any_batching_gives_the_defined_scores_and_verdicts(run, width, span):
    policy, lengths = random_policy(width, 70, 5), [100, 66, 9]
    heads, buffers = policy[1], loaded(policy, span, DEVICE)
    texts = [random_text(length, width, seed) for seed, length in enumerate(lengths)]
    defined = [brute_force(text, policy, span) for text in texts]
    heads.threshold[:] = defined[0].quantile(0.8, dim=1) + 0.003
    heads.blocks[:] = torch.tensor([True, False, True, False, True])
    buffers.install(torch.arange(70), *policy, 70)
    seen = set()

    for pieces in ragged_steps(lengths, seed=width):
        scores = advance(run, pieces, texts, buffers)
        expected = [defined[slot][:, first:end] for slot, first, end in pieces]
        torch.testing.assert_close(scores, torch.cat(expected, 1).float(), atol=1e-4, rtol=1e-4)
        for row, (_, first, end) in enumerate(pieces):
            fired = expected[row] > heads.threshold[:, None]
            stops = [(first + token, head) for token, head in (fired & heads.blocks[:, None]).T.nonzero().tolist()]
            shadows = sum(1 << head for head in (fired.any(1) & ~heads.blocks).nonzero().flatten().tolist())
            verdict = buffers.verdicts[row].tolist()
            assert (read_stop(verdict[STOP]) if verdict[STOP] else None) == min(stops, default=None)
            assert (verdict[NON_FINITE], verdict[END], buffers.shadows[row, 0]) == (0, end, shadows)
            margin = (expected[row] - heads.threshold[:, None])[heads.blocks].max().item()
            assert read_margin(verdict[MARGIN]) == pytest.approx(margin, abs=2e-3)
            assert (read_margin(verdict[MARGIN]) > 0) == bool(stops)
            seen |= {("stop", bool(stops)), ("shadow", bool(shadows))}
        assert not buffers.verdicts[len(pieces) :].any()
    assert len(seen) == 4, "the texts must hold clean and triggered steps of both kinds"


@both
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_non_finite_residual_flags_only_its_own_row(run, poison):
    policy = random_policy(32, 20, 3)
    buffers, texts = loaded(policy, 8, DEVICE), [random_text(12, 32, seed) for seed in range(3)]
    texts[1][0][7, 3] = poison
    scores = advance(run, [(0, 0, 12), (1, 0, 12), (2, 0, 12)], texts, buffers)
    assert buffers.verdicts[:3, NON_FINITE].tolist() == [0, 1, 0]
    torch.testing.assert_close(scores[:, 24:], brute_force(texts[2], policy, 8).float(), atol=1e-4, rtol=1e-4)


@both
def test_a_reset_slot_forgets_its_last_request_and_an_install_spares_other_columns(run):
    policy = random_policy(32, 20, 3)
    buffers, texts = loaded(policy, 8, DEVICE), [random_text(14, 32, 0)]
    advance(run, [(0, 0, 14)], [random_text(14, 32, 1)], buffers)
    assert buffers.state[0, :, :20].any()
    buffers.reset(*torch.tensor([[0], [14]], device=DEVICE))
    before = advance(run, [(0, 0, 11)], texts, buffers)
    buffers.install(torch.tensor([20, 21]), random_policy(32, 2, 1, seed=5)[0], policy[1], 22)
    after = advance(run, [(0, 11, 14)], texts, buffers)
    expected = brute_force(texts[0], policy, 8).float()
    torch.testing.assert_close(torch.cat([before, after], 1), expected, atol=1e-4, rtol=1e-4)


@both
def test_shadow_bits_name_each_head(run):
    policy = random_policy(16, 8, 66)
    policy[1].blocks[:], policy[1].threshold[:] = False, torch.inf
    policy[1].threshold[[0, 31, 65]] = -torch.inf
    buffers = loaded(policy, 8, DEVICE)
    advance(run, [(0, 0, 2)], [random_text(2, 16, 0)], buffers)
    assert buffers.shadows[0, :3].tolist() == [1 - 2**31, 0, 2]
    assert buffers.verdicts[0, [STOP, MARGIN]].tolist() == [0, 0]


@pytest.mark.parametrize(
    "dtype",
    [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.skipif(not ON_GPU, reason="needs a GPU"))],
)
def test_fused_matches_the_reference_at_every_tile_size(dtype):
    width, columns, heads, long = (1536, 3200, 100, 5000) if ON_GPU else (24, 10, 2, 570)
    policy = random_policy(width, columns, heads)
    texts = [random_text(length, width, seed) for seed, length in enumerate([long + 1, 42, 3])]
    ours, theirs = loaded(policy, 32, DEVICE, dtype), loaded(policy, 32, DEVICE, dtype)
    steps = [(1, 0, 40), (2, 0, 1)], [(1, 40, 41), (0, 0, long), (2, 1, 2)], [(2, 2, 3), (0, long, long + 1)]
    for pieces in steps:
        scores = advance(run_fused, pieces, texts, ours, slice_tokens=2048)
        expected = advance(run_reference, pieces, texts, theirs)
        # Summation order can move a value across its column's threshold, which shifts a few windows by a step.
        assert torch.isclose(scores, expected, atol=2e-3, rtol=0).float().mean() > 0.995
        assert (scores - expected).norm() / expected.norm() < 2e-3
        assert torch.equal(ours.verdicts[:, END], theirs.verdicts[:, END])


@pytest.mark.parametrize(
    "dtype",
    [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.skipif(not ON_GPU, reason="needs a GPU"))],
)
def test_fused_gives_the_references_aria_scores_verdicts_and_state(dtype):
    policy, lengths = random_aria_policy(37, 20, 4), [130, 90, 9]
    policy[1].blocks[:], policy[1].threshold[:] = torch.tensor([True, False, True, False]), torch.inf
    texts = [random_text(length, 37, seed) for seed, length in enumerate(lengths)]
    texts[1][0][40, 3] = torch.nan

    def started():
        buffers = loaded(policy, 8, DEVICE, dtype, statistics=3)
        buffers.reset(*torch.tensor([[0, 1, 2], [30, 5, 4]], device=DEVICE))
        return buffers

    policy[1].threshold[:] = advance(run_reference, [(0, 0, 130)], texts, started()).quantile(0.9, dim=1) + 0.003
    ours, theirs = started(), started()
    # Single tokens cross both ends of the first request's early window, and chunks those of the second.
    steps = [[(1, 0, 49), (0, 0, 28)], *([(0, at, at + 1)] for at in range(28, 32)), [(2, 0, 1), (0, 32, 92)]]
    steps += [*([(0, at, at + 1), (2, at - 91, at - 90)] for at in range(92, 96)), [(0, 96, 130), (1, 49, 90)]]
    seen = set()

    for pieces in steps:
        scores = advance(run_fused, pieces, texts, ours)
        torch.testing.assert_close(scores, advance(run_reference, pieces, texts, theirs), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(ours.state[:, :, :20], theirs.state[:, :, :20], atol=1e-4, rtol=1e-4)
        assert torch.equal(ours.verdicts[:, [STOP, NON_FINITE, END]], theirs.verdicts[:, [STOP, NON_FINITE, END]])
        assert (ours.verdicts[:, MARGIN] - theirs.verdicts[:, MARGIN]).abs().max() <= 1
        assert torch.equal(ours.shadows, theirs.shadows)
        for row in range(len(pieces)):
            seen |= {("stop", bool(ours.verdicts[row, STOP])), ("shadow", bool(ours.shadows[row, 0]))}
    assert len(seen) == 4, "the texts must hold clean and triggered steps of both kinds"


@both
@pytest.mark.parametrize("chunk", [1, 4])
def test_the_early_maximum_covers_exactly_the_first_64_tokens_of_the_response(run, chunk):
    columns, heads = random_policy(16, 2, 1)
    columns.weight[:], columns.bias[:], columns.normalised[:] = torch.eye(16)[:2], 0, False
    buffers, hidden = loaded((columns, heads), 8, DEVICE, statistics=3), torch.zeros(76, 16)
    hidden[[9, 10], 0], hidden[[73, 74], 1] = torch.tensor([9.0, 5]), torch.tensor([6.0, 8])
    buffers.reset(*torch.tensor([[0], [10]], device=DEVICE))
    for first in [*range(8, 12, chunk), *range(72, 76, chunk)]:
        advance(run, [(0, first, first + chunk)], [(hidden, torch.full((76,), 5))], buffers)
    assert buffers.state[0, :, :2].tolist() == [[2, 2], [9, 8], [5, 6]]


def run_on_cpu(hidden, step, buffers, scores):
    CpuScorer(buffers).score(hidden, step)


@pytest.mark.parametrize(
    ("run", "statistics"), [(run_reference, 2), (run_reference, 3), (run_fused, 2), (run_fused, 3), (run_on_cpu, 2)]
)
@pytest.mark.parametrize("tokens", [1, 20])
def test_a_step_of_padding_alone_changes_nothing(run, statistics, tokens):
    device, policy = "cpu" if run is run_on_cpu else DEVICE, random_policy(16, 8, 2)
    policy[1].threshold[:], policy[1].blocks[:] = -torch.inf, torch.tensor([True, False])
    policy[0].bias[:] = 9
    buffers = loaded(policy, 8, device, statistics=statistics)
    buffers.state.uniform_()
    state = buffers.state.clone()
    hidden, step = batch([(1, 8, 8 + tokens)], {1: random_text(40, 16, 0)}, device)
    starts = step.starts.clone()
    step.starts.zero_()
    run(hidden, step, buffers, None)
    assert torch.equal(buffers.state, state)
    assert not buffers.verdicts.any() and not buffers.shadows.any()

    step.starts.copy_(starts)
    run(hidden, step, buffers, None)
    assert buffers.verdicts.any() and buffers.shadows.any() and not torch.equal(buffers.state, state)


@pytest.mark.parametrize("run", [run_reference, run_fused, run_on_cpu])
def test_a_waived_head_is_a_shadow_for_its_row_alone(run):
    device, policy = "cpu" if run is run_on_cpu else DEVICE, random_policy(16, 8, 34)
    policy[1].weights[:], policy[1].bias[:], policy[1].blocks[:], policy[1].threshold[:] = 0, 0, True, 1
    policy[1].threshold[[31, 33]] = torch.tensor([-3.0, -2])
    buffers = loaded(policy, 8, device)
    buffers.state.zero_()
    buffers.waivers[1, 0], buffers.waivers[2] = -(2**31), -1
    run(*batch([(2, 0, 3), (0, 0, 1), (1, 0, 2)], [random_text(3, 16, 0)] * 3, device), buffers, None)
    rows = buffers.verdicts[:3].tolist()
    assert [row[STOP] and read_stop(row[STOP]) for row in rows] == [(0, 31), (0, 33), 0]
    assert buffers.shadows[:3, :2].tolist() == [[0, 0], [-(2**31), 0], [-(2**31), 2]]
    margins = [[read_margin(field) if field else None for field in (row[MARGIN], row[WAIVED_MARGIN])] for row in rows]
    assert margins == [[3, None], [2, 3], [None, 3]]


@pytest.mark.parametrize("mask", [reference.mask, fused.mask])
def test_only_stopped_rows_are_masked(mask):
    buffers = loaded(random_policy(16, 8, 1), 8, DEVICE)
    buffers.verdicts[1, STOP], buffers.verdicts[2, NON_FINITE], buffers.verdicts[:, END] = 1 << 61, 1, 9
    before = torch.randn(4, 5000, device=DEVICE)
    mask(logits := before.clone(), buffers, 7)
    assert torch.equal(logits[[0, 3]], before[[0, 3]])
    assert logits[1:3].softmax(1)[:, 7].tolist() == [1, 1]
