import pytest
import torch
from torch.testing import assert_close

from lethegate_offline.data.rows import encode
from lethegate_offline.models import packing
from lethegate_offline.models.hooks import outputs_of, patched
from lethegate_offline.models.language_model import FAMILIES
from lethegate_offline.models.packing import pack
from lethegate_offline.models.scoring import activations, nll, score
from tests.models.tiny import FORGET, RETAIN, lively_model, tokenizer


def rows():
    return [encode(tokenizer(), example) for example in [*FORGET, RETAIN[0], FORGET[0], "Mira Quell is a potter."]]


def plain_nll(model, row):
    labels = [token if at in row.scored else -100 for at, token in enumerate(row.tokens)]
    return model.network(torch.tensor([row.tokens]), labels=torch.tensor([labels])).loss


def test_shared_openings_are_packed_once():
    packed = pack([[7, 8, 9], [7, 8, 5, 6], [3, 8]], torch.device("cpu"))
    assert packed.tokens.tolist() == [7, 8, 9, 5, 6, 3, 8]
    assert packed.positions.tolist() == [0, 1, 2, 2, 3, 0, 1]
    assert packed.locate([[2], [1, 3], [1]]).tolist() == [2, 1, 4, 6]


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_losses_and_gradients_equal_those_of_transformers_alone(family):
    model = lively_model(family)
    weights = list(model.network.requires_grad_().parameters())
    packed = nll(model, rows())
    model.network.set_attn_implementation("sdpa")
    plain = torch.stack([plain_nll(model, row) for row in rows()])
    assert_close(packed, plain, atol=1e-4, rtol=1e-4)
    assert_close(*(torch.autograd.grad(loss.sum(), weights) for loss in (packed, plain)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("at_once", [1, 100])
def test_attention_in_parts_gives_the_same_losses(monkeypatch, at_once):
    model = lively_model("llama")
    whole = nll(model, rows())
    monkeypatch.setattr(packing, "_UNPACKED_AT_ONCE", at_once)
    assert len(pack([row.tokens for row in rows()], model.device).parts) > 1
    assert_close(nll(model, rows()), whole, atol=1e-4, rtol=1e-4)


def test_the_network_still_takes_padded_batches():
    model, row = lively_model("llama"), rows()[0]
    padded = model.network(torch.tensor([(5, 5, *row.tokens)]), torch.tensor([[0, 0] + [1] * len(row.tokens)]))
    assert_close(padded.logits[0, 2:], model.network(torch.tensor([row.tokens])).logits[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_activations_are_those_that_predict_the_answer_and_later_layers_do_not_run(family):
    model, row = lively_model(family), rows()[1]
    with outputs_of(model.layers) as ran:
        states = activations(model, rows(), range(2), "block")[1]
    assert len(ran) == 2
    with outputs_of(model.layers) as plain:
        model.network(torch.tensor([row.tokens]))
    assert len(plain) == 3
    assert_close(states, torch.cat(plain[:2])[:, row.predicting], atol=1e-4, rtol=1e-4)


def test_a_patch_lasts_only_for_its_block():
    model = lively_model("llama")
    before = score(model, rows())[0]
    with patched(model.layers[-1], torch.zeros_like):
        assert_close(score(model, rows())[0].exp(), torch.full_like(before, 1 / 448))
    assert_close(score(model, rows())[0], before)
