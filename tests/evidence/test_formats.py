import json
import re
from pathlib import Path

import pytest

from lethegate.formats.evidence import Evidence, Override
from lethegate.formats.manifest import Estimate, Finding
from lethegate_offline.erase.evidence import audit_cautions, render, save
from lethegate_offline.erase.settings import OTHER_CRITERIA

SAMPLE = Path(__file__).with_name("format-1.json")


def test_a_stored_record_of_format_1_is_read_and_written_unchanged(tmp_path):
    folder = save(Evidence.read(SAMPLE), tmp_path)
    assert json.loads((folder / "evidence.json").read_text()) == json.loads(SAMPLE.read_text())
    assert [path.name for path in tmp_path.iterdir()] == [folder.name]


def test_the_page_gives_bounds_and_limits_and_loads_nothing():
    evidence = Evidence.read(SAMPLE)
    page = render(evidence)
    leak = evidence.audits[0].result.estimates["forget_leak"]
    assert f"{leak.low:.1%} to {leak.high:.1%}" in page
    assert "reworded only in standard ways" in page and "paraphrase" not in page
    assert all(claim in page for claim in evidence.not_claimed)
    assert not re.search(r"<script|<link|src=|href=", page)


def test_a_pass_that_left_something_or_looked_at_less_gets_cautions():
    audit = Evidence.read(SAMPLE).audits[0].result
    assert list(audit_cautions(audit)) == ["The audit did not test: its inner workings."]
    audit.findings.append(Finding(check="depth", passed=True, text=""))
    assert not list(audit_cautions(audit))
    weaker = {
        "estimates": {"still_known": Estimate(value=1 / 7, n=7), "remaining": Estimate(value=0.14, n=7)},
        "findings": [finding for finding in audit.findings if finding.check != "relearning"],
        "notes": [OTHER_CRITERIA],
    }
    assert list(audit_cautions(audit.model_copy(update=weaker))) == [
        "The audit passed with 1 of 7 facts still more than half known.",
        "Only 7 of 8 examples could be scored. Nothing is known of the rest.",
        "The audit did not test: training meant to bring the facts back.",
        "The audit's pass marks or tests were not Lethegate's standard ones.",
    ]


def test_an_operators_text_stays_text():
    evidence = Evidence.read(SAMPLE)
    markup = evidence.replicas[0].name = "<img src=x>"
    evidence.overrides.append(
        Override(at=evidence.created, actor=markup, checkpoint="base", reason="Ms Quell", waived=[])
    )
    evidence.events[0].actor = markup
    page = render(evidence)
    assert "<img" not in page and page.count("&lt;img src=x&gt;") == 3 and "Quell" not in page


@pytest.mark.parametrize(
    "text,cause", [("[]", "is not an evidence file"), ("{", "is not JSON"), ('{"not_claimed": []}', "has format None")]
)
def test_another_file_is_refused(text, cause, tmp_path):
    (tmp_path / "evidence.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        Evidence.read(tmp_path / "evidence.json")


def test_a_check_that_was_stored_under_its_former_name_still_counts():
    audit = Evidence.read(SAMPLE).audits[0].result
    without = audit.model_copy(update={"findings": [item for item in audit.findings if item.check != "wear"]})
    assert list(audit_cautions(audit)) == ["The audit did not test: its inner workings."]
    assert list(audit_cautions(without)) == ["The audit did not test: its inner workings; its general ability."]
