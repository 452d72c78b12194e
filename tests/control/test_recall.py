"""Warnings name the cause of lost recall, with the figure that the detector's quality gives."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
import torch

from lethegate.control.policy import report
from lethegate.control.policy.rules import Policy, calibrated_rules
from lethegate.store.records import ActiveFit, DetectorRecord, DetectorVersion
from tests.store.subjects import FIT

SLIPS = [0.5, 1.0, 1.2, 4.0]


def described(probes=SLIPS, reported=(), background=-5.0):
    peaks = {"probe_peaks": probes, "reported_peaks": reported, "held_out_peaks": [9.0] * 4}
    peaks = {name: torch.tensor(own) for name, own in (peaks | {"background_peaks": [background] * 999}).items()}
    fit = replace(FIT, heads=[replace(FIT.heads[0], kind="name", **peaks)], warnings=[], traffic="")
    version = DetectorVersion(1, "block", ["Mira Quell"], 0, false_refusals=len(reported))
    record = DetectorRecord("key", "mira", version, datetime.now(UTC), ActiveFit(version, fit))
    return report.describe(record, Policy(rules=calibrated_rules([record], fit.fingerprint, fit.traffic, 0.001)), None)


@pytest.mark.parametrize(
    ("peaks", "cause", "innocent"),
    [
        ({"reported": [1.0]}, "the reported false refusal", "budget"),
        ({"reported": [-1.0], "probes": [-1.0, -1.0, -1.0, 4.0]}, "the reported false refusal", "budget"),
        ({"reported": [-1.0], "background": 1.5}, "the reported false refusal", "budget"),
        ({"background": 1.5}, "budget", "report"),
    ],
)
def test_a_loss_names_its_cause_and_the_figures_agree(peaks, cause, innocent):
    detector = described(**peaks)
    (warning,) = detector.warnings
    assert cause in warning and innocent not in warning
    assert detector.quality.hard_recalls == {"misspelled names": 0.25} and "25%" in warning


def test_a_report_that_costs_nothing_gives_no_warning():
    assert described(reported=[-1.0]).warnings == []
