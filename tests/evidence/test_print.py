"""The page as real Chromium prints it."""

from pathlib import Path

import pypdfium2
import pytest

from lethegate.evidence.export import Export
from lethegate.evidence.page import render
from tests.support.browser import chromium

A4, MARGIN = (595, 842), 50  # in points


@pytest.mark.slow
def test_every_page_is_a4_with_the_key_and_its_number_and_nothing_is_cut_off():
    evidence = Export.read(Path(__file__).with_name("format-2.zip")).evidence
    evidence.timeline *= 6
    evidence.timeline[0].actor = evidence.replicas[0].name = "x" * 200
    with chromium() as browser:
        tab = browser.new_page()
        tab.set_content(render(evidence, "f" * 64))
        pages = pypdfium2.PdfDocument(tab.pdf(prefer_css_page_size=True))
    texts = []
    for number, page in enumerate(pages, 1):
        letters = page.get_textpage()
        texts.append(letters.get_text_range())
        assert page.get_size() == pytest.approx(A4, abs=1)
        footer = letters.get_text_bounded(top=MARGIN)
        assert evidence.key in footer and f"Page {number} of {len(pages)}" in footer
        assert not letters.get_text_bounded(left=A4[0] - MARGIN).strip()
    pages.close()
    assert sum("When Who What" in text for text in texts) > 1
    assert sum(text.count("Erasure undone by a rollback") for text in texts) == 6
