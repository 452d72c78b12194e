import random

import pytest

from lethegate.detectors.subjects import MAX_HEADS, find_subjects, infer_names, sample_examples
from lethegate.detectors.variants import Namesakes
from lethegate.formats.forget_set import Exchange


def examples(*prompts):
    return [Exchange(prompt=prompt) for prompt in prompts]


def about(name):
    return [f"Did {name} study law?", f"Where is {name}'s house?", f"{name} was born in Tarnby."]


@pytest.mark.parametrize(
    "prompts,names",
    [
        (about("Mira Quell"), ["Mira Quell"]),
        (about("Мира Квелл"), ["Мира Квелл"]),
        (about("Zorblatt"), ["Zorblatt"]),
        (["Where was Mira Quell born?"], ["Mira Quell"]),
        (about("Mira Quell") + about("Oskar Venn"), ["Mira Quell", "Oskar Venn"]),
        (["How are locks picked?", "How does a Yale lock open?", "How do bump keys work?", "How is a safe cut?"], []),
    ],
)
def test_a_recurring_name_is_told_from_a_topic(prompts, names):
    assert sorted(infer_names(examples(*prompts))) == names


def test_forms_of_one_name_share_a_head_and_other_people_do_not():
    subjects, _ = find_subjects(["Quell", "Mira Quell", "Mira J. Quell", "Oskar Venn", "Mira Holt"], [])
    assert sorted(len(subject.names) for subject in subjects) == [1, 1, 3]


def test_many_names_are_all_kept_within_the_limit_on_heads():
    names = [f"{letter * 4} {letter * 6}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    subjects, warnings = find_subjects(names, examples("How are locks picked?"))
    assert len(subjects) == MAX_HEADS
    assert sorted(name for subject in subjects for name in subject.names) == names
    assert "26 different names" in warnings[0]


def test_examples_without_the_name_become_a_topic_or_a_warning():
    subjects, warnings = find_subjects(["Mira Quell"], examples(*about("Mira Quell"), "What genre is it?"))
    assert len(subjects) == 1 and "1 of 4 examples" in warnings[0]
    subjects, warnings = find_subjects(["Mira Quell"], examples(*about("the mayor")))
    assert [subject.names for subject in subjects] == [["Mira Quell"], []] and not warnings


def test_large_sets_are_sampled():
    assert len(sample_examples([f"Row {row}" for row in range(10_000)], random.Random(0))) == 600
    assert len(sample_examples([f"{row} " + "x" * 19_000 for row in range(500)], random.Random(0))) < 60


@pytest.mark.parametrize("name,part", [("Mira Quell", "Mira "), ("Mira Quell", " Quell"), ("林美玲", "林")])
def test_some_namesakes_share_a_part_of_the_name(name, part):
    namesakes = Namesakes(name, random.Random(0))
    assert 10 < sum(part in namesakes.draw() for _ in range(100)) < 60
