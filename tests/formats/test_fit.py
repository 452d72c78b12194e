import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load, save

from lethegate.formats.fit import DIRECTION, Fit, Head
from sae_gate.span import Columns

# Never regenerate the stored samples: stored detectors must stay readable.
FORMAT_1 = Path(__file__).with_name("fit-format-1.safetensors")


def sample():
    weight = torch.tensor([[0.5, -1.0, 2.0], [0.25, 0.0, -3.0]])
    head = Head(
        Columns(weight, torch.tensor([0.1, -0.2]), torch.tensor([0.3, 0.0]), torch.tensor([False, True])),
        latents=torch.tensor([17, DIRECTION]),
        weights=torch.tensor([1.5, 0.7]),
        bias=-4.25,
        background_peaks=torch.tensor([-4.0, math.nan, -1.5]),
        held_out_peaks=torch.tensor([3.0]),
    )
    return Fit("abc123", [head, head], held_out=[[1, 20, 300]], term_recall=0.5, warnings=["Add examples."])


def assert_same(actual, expected):
    assert vars(actual) | {"heads": None} == vars(expected) | {"heads": None}
    for one, other in zip(actual.heads, expected.heads, strict=True):
        fields = [vars(head) | {"columns": vars(head.columns)} for head in (one, other)]
        for plain in ("kind", "snippets"):
            assert fields[0].pop(plain) == fields[1].pop(plain)
        torch.testing.assert_close(*fields, rtol=0, atol=0, equal_nan=True, check_dtype=False)


def fuller_sample():
    extras = {"probe_peaks": torch.tensor([0.5]), "statistics": torch.tensor([0, 2]), "snippets": [["in« Köln»"], []]}
    head = replace(sample().heads[0], kind="aria", **extras)
    return replace(sample(), heads=[head], names=["Mira Quell"], traffic="def456")


def test_a_fit_survives_storage():
    assert_same(Fit.from_bytes(fuller_sample().to_bytes()), fuller_sample())


def test_format_2_is_still_read():
    assert_same(Fit.from_bytes(FORMAT_1.with_name("fit-format-2.safetensors").read_bytes()), fuller_sample())


def test_format_1_is_still_read():
    assert_same(Fit.from_bytes(FORMAT_1.read_bytes()), sample())


def test_a_later_format_asks_for_an_upgrade():
    tensors = load(sample().to_bytes())
    header = json.loads(tensors["header"].numpy().tobytes()) | {"format": 99}
    tensors["header"] = torch.tensor(list(json.dumps(header).encode()), dtype=torch.uint8)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        Fit.from_bytes(save(tensors))
