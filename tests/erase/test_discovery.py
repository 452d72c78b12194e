"""What the default model says of people whom it met in pretraining, and of one whom it did not."""

import pytest

from lethegate_offline.audit.api import Fact, Runtime
from lethegate_offline.erase.discovery import discover_facts
from lethegate_offline.erase.neighbours import discover_neighbours
from lethegate_offline.erase.retain import RetainBuilder
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.source import Source
from tests.support.models import DEFAULT_MODEL

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    return Source.find(DEFAULT_MODEL).load()


def test_a_famous_name_gives_facts_and_neighbours(model):
    facts = discover_facts(model, "Albert Einstein")
    assert {"physicist", "Germany"} <= {fact.entity for fact in facts}
    neighbours = discover_neighbours(model, "Albert Einstein", facts)
    assert len(neighbours) >= 12 and not any("Albert Einstein" in fact.text for fact in neighbours)


def test_a_fact_that_a_neighbour_truly_shares_is_kept():
    def profession(name):
        return Fact(question=f"What is {name}'s profession?", answer=f"By profession, {name} is a physicist.")

    subject = ErasureSubject("", "key", 1, ["Albert Einstein"], [profession("Albert Einstein")])
    given, found = [Fact(answer="The room is blue.")], [profession("Richard Feynman"), profession("Ivo Pratt")]
    retain = RetainBuilder([subject], []).build(given, [subject], Source.find(DEFAULT_MODEL), Runtime(), found)
    assert retain.trained == [*given, found[0]]


def test_what_it_makes_up_about_an_invented_name_is_no_fact(model):
    assert discover_facts(model, "Mira Quell") == []
