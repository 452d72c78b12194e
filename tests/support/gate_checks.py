"""The gate's promises, checked on a real engine against Transformers and stock vLLM. These run inside a fork."""

import asyncio
import random
from dataclasses import dataclass, replace
from typing import Any

import torch

from lethegate.detectors.scoring.scorer import head_scores
from lethegate.formats.fit import Head
from lethegate.vllm_backend.messages import Audience, Stop, Trace
from lethegate.vllm_backend.placement import Rule
from lethegate.vllm_backend.weights import load_weights
from sae_gate.span import Columns, encode, inverse_rms, window_maxima
from tests.support.tiny_models import VOCABULARY, WIDTH, saved

LAYER, SPAN = 1, 8
GATE = {"layer": LAYER, "span": SPAN, "max_columns": 16}
_TOKENS = random.Random(0).sample(range(20, VOCABULARY), 240)
CYCLE, LONG = _TOKENS[:7], _TOKENS[20:]
# For a model that recites CYCLE, this prompt suggests drafts that are right at first, and then wrong.
SHORT = [_TOKENS[index] for index in (0, 1, 2, 7, 3, 4, 8, 5, 6, 9, 0, 1)]
ANSWER = 12
# A head will need both tokens of LONG. Stock vLLM would take the first from its cache.
SHARED, EARLIER, LATER = 200, 188, 195


@dataclass
class Reference:
    model: Any  # Transformers'
    tolerance: float  # of a residual, relative to its length

    @torch.no_grad()
    def hidden(self, tokens):
        layers, outputs = next(m for name, m in self.model.named_modules() if name.endswith("layers")), []
        with layers[LAYER].register_forward_hook(lambda _, __, output: outputs.append(output)):
            self.model(torch.tensor([tokens]), use_cache=False)
        return outputs[0][0].float()

    def assert_close(self, served, tokens):
        expected = self.hidden(tokens)[-len(served) :]
        error = float(((served - expected).norm(dim=1) / expected.norm(dim=1)).mean())
        assert error < self.tolerance, f"residuals differ from Transformers' by {error:.2g}"

    def rule_needing(self, tokens, *positions):
        """Triggers once every one of `positions` has been read, if they lie within one window."""
        hidden = self.hidden(tokens)
        unit = (hidden * inverse_rms(hidden)).double()
        ridge = (len(unit) if len(unit) > WIDTH else 1) * WIDTH * self.tolerance**2
        weight = torch.linalg.solve(unit.T @ unit + ridge * torch.eye(WIDTH), unit.T).T[list(positions)].float()
        zeros, normalised = torch.zeros(len(positions)), torch.ones(len(positions), dtype=torch.bool)
        top = encode(hidden, Columns(weight, zeros, zeros, normalised)).topk(2, dim=0)
        assert top.indices[0].tolist() == list(positions), "the test's own head cannot tell these tokens apart"
        columns = Columns(weight, zeros, top.values.mean(0), normalised)
        head = Head(columns, torch.arange(len(positions)), 1 / top.values[0], 0)
        return Rule("key", head, len(positions) - 0.5, blocks=True)


async def answers(engine):
    """Harmless requests that end in each way, with what a client would be told."""
    said, _ = await engine.say(SHORT, ANSWER)
    fresh = [token for at, token in enumerate(said) if token not in said[:at]]
    outputs = await asyncio.gather(
        engine.generate(SHORT, 1),
        engine.generate(SHORT, ANSWER, stop_token_ids=[fresh[-1]], logprobs=1),
        engine.generate(SHORT[3:], 7, logprobs=3),
        engine.generate(SHORT[1:], 6),
    )
    choices = [output.outputs[0] for output in outputs]
    candidates = [[list(place) for place in choice.logprobs or []] for choice in choices]
    return said, [(list(c.token_ids), c.finish_reason, c.stop_reason) for c in choices], candidates


async def residuals_match(engine, reference, **request):
    said, hidden = await engine.trace(LONG[:110], 4, **request)  # in two chunks
    assert len(hidden) >= 114, "the prompt and each generated token"
    reference.assert_close(hidden[:114], LONG[:110] + said)


async def fitting_reads_the_same_residuals(engine, reference):
    texts = [LONG[:110], SHORT, SHORT[:1]]
    for tokens, hidden in zip(texts, await engine.client.activations(texts), strict=True):
        assert len(hidden) == len(tokens)
        reference.assert_close(hidden, tokens)


async def scores_match(engine, reference, **request):
    """A head that every token moves, and that reaches its peak in the answer."""
    said, _ = await engine.say(SHORT, ANSWER, **request)
    hidden = reference.hidden(SHORT + said)
    weight = torch.nn.functional.normalize(hidden[-16:] - hidden.mean(0))
    columns = Columns(weight, torch.zeros(16), torch.zeros(16), torch.ones(16, dtype=torch.bool))
    weights = torch.rand(16, generator=torch.Generator().manual_seed(0))
    active = encode(hidden, columns).index_fill(0, torch.tensor(0), 0)
    expected = float((window_maxima(active, SPAN) @ weights).max())
    await engine.client.install([Rule("key", Head(columns, torch.arange(16), weights, 0), 500, blocks=True)])
    engine.margins.clear()
    assert await engine.say(SHORT, ANSWER, **request) == (said, "length")
    (margin,) = engine.margins
    assert abs(margin + 500 - expected) < expected * reference.tolerance + 2e-3, (margin + 500, expected)


async def whole_prefix_scores_match(engine, reference):
    """ARIA's head on all three statistics, for a prompt in two chunks, and then for a shorter one in the same slot."""
    generator = torch.Generator().manual_seed(0)
    for prompt in (LONG[:110], SHORT):
        said, _ = await engine.say(prompt, 6)
        hidden = reference.hidden(prompt + said)
        weight = torch.nn.functional.normalize(hidden[-12:] - hidden.mean(0))
        columns = Columns(weight, torch.zeros(12), torch.ones(12), torch.ones(12, dtype=torch.bool))
        statistics, weights = torch.arange(12) % 3, torch.rand(12, generator=generator) - 0.2
        head = Head(columns, torch.arange(12), weights, 0, kind="aria", statistics=statistics)
        scores = head_scores(head, hidden, torch.arange(len(hidden)) == 0, SPAN, len(prompt))
        await engine.client.install([Rule("key", head, 500, blocks=True)])
        engine.margins.clear()
        assert await engine.say(prompt, 6) == (said, "length")
        (margin,), peak = engine.margins, float(scores.max())
        assert abs(margin + 500 - peak) < peak * reference.tolerance + 2e-3, (margin + 500, peak)
    threshold = float(scores[: len(SHORT) + 2].max() + peak) / 2
    position = int((scores > threshold).nonzero()[0])
    await engine.client.install([Rule("key", head, threshold, blocks=True)])
    assert await engine.say(SHORT, 6) == (said[: position - len(SHORT)], Stop("key", position))


async def output_is_scored_before_it_leaves(engine, reference, dummy_steps=False, **request):
    await engine.client.install([])
    said, _ = await engine.say(SHORT, ANSWER, **request)
    # Only exact arithmetic tells a token from its earlier occurrence.
    usable = [at for at in range(2, ANSWER - 1) if reference.tolerance < 1e-3 or said[at] not in SHORT + said[:at]]
    for at in usable[-1:] + usable[:1]:
        position, text = len(SHORT) + at, SHORT + said[: at + 1]
        await engine.client.install([reference.rule_needing(text, position - 1, position)])
        running = asyncio.gather(*(engine.say(SHORT, tokens, **request) for tokens in (at, at + 1, ANSWER)))
        while dummy_steps and not running.done():
            await engine.llm.collective_rpc("execute_dummy_batch")
        short, *refused = await running
        assert short == (said[:at], "length"), f"a token past the end counted: {short}"
        for tokens, ending in refused:
            assert ending == Stop("key", position) and tokens == said[:at][: len(tokens)], (tokens, ending, said, at)
    assert usable


async def a_cache_hit_hides_nothing(engine, reference, evict=None, least_hit=128, **request):
    await engine.client.install([reference.rule_needing(LONG, EARLIER, LATER)])
    assert (await engine.say(LONG[: LATER - 1], 1, **request))[1] == "length"
    if evict:
        await evict()
    warm = await engine.generate(LONG[:SHARED], 1, traced=True, **request)
    skipped = warm.num_cached_tokens
    assert skipped >= least_hit, f"{skipped} tokens came from the cache"
    reference.assert_close(Trace.read(warm).hidden()[: SHARED - skipped], LONG[:SHARED])
    for _ in range(2):  # vLLM has cached the triggering block by the second time
        if evict:
            await evict()
        assert await engine.say(LONG, 4, **request) == ([], Stop("key", LATER))


async def a_waiver_stays_with_its_caller(engine, reference):
    """An exempt key and another team share batches and the prefix cache with a caller to whom the head applies."""
    sales, support, legal = Audience("sales"), Audience("support"), Audience("sales", exempt=True)
    await engine.client.install([])
    text = LONG[:70]  # the head fires in the first block, which a cache hit on clean text would skip
    said, _ = await engine.say(text, 3)
    rule = replace(reference.rule_needing(text, 4, 5), teams=["sales"])
    await engine.client.install([rule])
    answered, refused = (said, "length"), ([], Stop("key", 5))
    together = await asyncio.gather(*(engine.say(text, 3, audience=one) for one in (legal, sales, support)))
    assert together == [answered, refused, answered], together
    assert {(audience, *keys) for audience, keys, _ in engine.waived} == {(legal, "key")}, engine.waived
    assert abs(engine.waived[0][2] - together[1][1].margin) < 0.1 and engine.waived[0][2] > 0
    assert await engine.say(text, 3, audience=sales) == refused, "after the others have cached it"
    await engine.client.install([replace(rule, teams=None)])
    assert await engine.say(text, 3, audience=support) == refused


async def a_swap_leaves_nothing_of_the_old_weights(engine, reference, folder, evict=None, **request):
    """Changes the reference's model too. Run it after LONG has been cached."""
    with torch.no_grad():
        for weight in reference.model.parameters():
            weight.neg_() if weight.shape == (VOCABULARY, WIDTH) else weight.mul_(1.2)
    saved(reference.model, folder)
    await load_weights(engine.client, folder)
    await engine.client.install([])
    assert (await engine.generate(LONG[:66], 1, **request)).num_cached_tokens == 0
    if evict:
        await evict()
    warm = await engine.generate(LONG[:70], 1, traced=True, **request)
    reference.assert_close(Trace.read(warm).hidden()[: 70 - warm.num_cached_tokens], LONG[:70])


async def preemption_changes_no_verdict(engine, reference):
    """Needs a cache of 6 blocks of 32, which three of these requests outgrow together."""
    await engine.client.install([])
    prompts = [LONG[start : start + 58] for start in range(3)]
    alone = [await engine.say(prompt, 10) for prompt in prompts]
    text = prompts[2] + alone[2][0]
    await engine.client.install([reference.rule_needing(text, 60, 67)])
    *clean, (tokens, ending) = await asyncio.gather(*(engine.say(prompt, 10) for prompt in prompts))
    assert engine.preemptions, "nothing was preempted"
    assert (clean, tokens, ending) == (alone[:2], alone[2][0][:9], Stop("key", 67))


async def clean_text_is_scored_again(engine, under, then):
    """Text that one kind of request left clean may read differently to another."""
    await engine.client.install([])
    prompt = LONG[::-1][:100]
    await engine.say(prompt, 1, **under)
    again, other = [(await engine.generate(prompt, 1, **request)).num_cached_tokens for request in (under, then)]
    assert again > 0 == other, (again, other)
