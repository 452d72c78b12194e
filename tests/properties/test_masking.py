"""However the engine cuts an answer into pieces, a masked mention never leaves, and the model goes on from the mask."""

from itertools import product

import pytest
from vllm import CompletionOutput, RequestOutput, SamplingParams
from vllm.sampling_params import RequestOutputKind

from lethegate.control.policy.effects import Policies
from lethegate.control.policy.rules import Terms, Trigger
from lethegate.detectors.text.name_matcher import NameMatcher
from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.server.call import REFUSED, Call
from lethegate.server.streaming.masking import MAX_MASKS, MaskingChoices
from lethegate.vllm_backend.frontend.detokenizer import Detokenizer
from lethegate.vllm_backend.messages import Stop
from tests.support.models import tokenizer

NAMES = {"masks": ["Mira Quell", "Zoë Ng"], "refuses": ["Osric Vantongeren"]}
POLICIES = Policies({"masks": DetectorPolicy(action="mask")})
TERMS = Terms(NameMatcher.of(NAMES), {key: Trigger(key, "block") for key in NAMES}, {}, POLICIES)
HEAD = "|"  # where the masking detector's head stops the engine
WHOLE = None
any_pieces = pytest.mark.parametrize("size", [1, 3, WHOLE])


def engine(prompt, text, size):
    clean, head, _ = text.partition(HEAD)
    tokens, detokenizer = tokenizer().encode(clean, add_special_tokens=False), Detokenizer(tokenizer(), prompt)
    parts = [tokens] if size is WHOLE else [*(tokens[at : at + size] for at in range(0, len(tokens), size)), []]
    for part in parts:
        piece = CompletionOutput(0, detokenizer.spell(part), part, None, None)
        if part is parts[-1]:
            stop = Stop("masks", len(prompt) + len(tokens), margin=1.5).encode()
            piece.finish_reason, piece.stop_reason = ("abort", stop) if head else ("stop", None)
        yield RequestOutput("id", "", prompt, None, [piece], finished=part is parts[-1])


def answer(runs, size, opening="Go on:\n", max_tokens=500):
    """`runs` is what the model says to each request in turn. Gives the reply's text and how it ended."""
    kind = RequestOutputKind.FINAL_ONLY if size is WHOLE else RequestOutputKind.DELTA
    prompt = {"type": "token", "prompt_token_ids": tokenizer().encode(opening)}
    params, tokens = SamplingParams(max_tokens=max_tokens, output_kind=kind), prompt["prompt_token_ids"]
    choices = MaskingChoices(Call(), tokens, params, tokenizer(), [], None, context_length=1000)
    request, released, runs = (prompt, params), [], iter(runs)
    while request:
        read = request[0]["prompt_token_ids"]
        assert not TERMS.mentions(tokenizer().decode(read)) and request[1].max_tokens == max_tokens - len(read) + len(
            tokens
        )
        for output in engine(read, next(runs), size):
            released += choices.screen(output, TERMS) if choices.open else []
        request = choices.next_request(prompt)
    assert [output.finished for output in released] == [False] * (len(released) - 1) + [True]
    assert all(output.prompt_token_ids == tokens for output in released)
    pieces = [output.outputs[0] for output in released]
    text = "".join(piece.text for piece in pieces)
    assert tokenizer().decode([token for piece in pieces for token in piece.token_ids]) == text
    return text, pieces[-1].finish_reason


@any_pieces
def test_a_name_is_replaced_exactly(size):
    for before, name in product(["", "She is ", 'Crème 🜁 "', "A list:\n- "], ["Mira Quell", "Zoë Ng", "Mrs. Quell"]):
        runs = [f"{before}{name}, born in Tarnby.", f" and {name}", " sing."]
        assert answer(runs, size) == (f"{before}[Removed] and [Removed] sing.", "stop")


@any_pieces
def test_harmless_text_and_a_near_miss_are_untouched(size):
    assert answer(["Mira Quiet drinks crème brûlée"], size) == ("Mira Quiet drinks crème brûlée", "stop")


@any_pieces
def test_a_name_begun_in_the_prompt_is_masked(size):
    assert answer([" Quell of Tarnby", " sings."], size, "She is Mira") == (" [Removed] sings.", "stop")


@pytest.mark.parametrize("size", [1, WHOLE])
def test_a_head_takes_half_a_name_with_it(size):
    assert answer([f"They met with Mira Que{HEAD}", " today."], size) == ("They met with [Removed] today.", "stop")


@any_pieces
def test_a_refusing_detector_still_refuses_after_a_mask_or_before_a_masking_head(size):
    for runs in (["Ask Mira Quell now.", " or Osric Vantongeren now."], [f"Ask Osric Vantongeren now{HEAD}"]):
        text, ending = answer(runs, size)
        assert ending == REFUSED and "Osric" not in text and "Mira" not in text


def test_a_slip_that_has_already_left_refuses():
    assert answer(["Ask Mira Qeull about it all."], 1)[1] == REFUSED


@any_pieces
def test_masks_count_towards_the_limits(size):
    assert answer([" Mira Quell."] * (MAX_MASKS + 1), size) == (
        "" if size is WHOLE else " [Removed]" * MAX_MASKS,
        REFUSED,
    )
    length = len(tokenizer().encode("Ask [Removed]"))
    assert answer(["Ask Mira Quell"], size, max_tokens=length) == ("Ask [Removed]", "length")
