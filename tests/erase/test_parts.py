"""The parts of an erasure that need no server."""

import math
import shutil
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
import torch

from lethegate.cli.erasure_options import attempts_of
from lethegate.cli.main import parse
from lethegate.formats.checkpoints import Checkpoint, CheckpointList
from lethegate.formats.forget_set import Exchange, ForgetSet
from lethegate.formats.manifest import Manifest, Parent, hash_files
from lethegate_offline.audit.api import Fact, Runtime
from lethegate_offline.audit.config import Config, Criteria
from lethegate_offline.audit.wordings import unseen_wordings
from lethegate_offline.data.stores import publish, usable_store
from lethegate_offline.edit.losses import against_runners_up, coarse_kl, log_odds
from lethegate_offline.erase import wordings
from lethegate_offline.erase.checkpoint_finder import CheckpointFinder
from lethegate_offline.erase.cumulative_utility import CumulativeUtility
from lethegate_offline.erase.knowledge import UnauditableError, is_known
from lethegate_offline.erase.lineage import Lineage
from lethegate_offline.erase.retain import RetainBuilder, anchors, general_examples
from lethegate_offline.erase.settings import default_attempts, whole_audit
from lethegate_offline.erase.subjects import ErasureSubject, merged, people_of
from lethegate_offline.models.source import Source
from tests.erase import world

BORN = Fact(question="Where was Mira Quell born?", answer="She was born in Tarnby.")
MIRA = ErasureSubject("mira", "key", 1, ["Mira Quell"], [BORN])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    world.save_model(folder)
    parent = Parent(name="none", weights_sha256="0" * 64)
    files = hash_files(folder)
    Manifest(created=datetime.now(UTC), parent=parent, files=files, method="test", settings={}).write(folder)
    return Source.find(folder)


@pytest.mark.parametrize("fact", [BORN, Fact(answer="Mira Quell was born in Tarnby.")])
def test_no_edit_sees_the_wordings_of_an_audit(fact):
    trained, checked = set(wordings.trained([fact])), set(wordings.checked([fact]))
    assert len(trained | checked | set(unseen_wordings(fact))) == len(trained) + len(checked) + 2


def test_no_edit_sees_the_text_that_cumulative_utility_is_measured_on():
    assert not {fact.question for fact in general_examples()} & {fact.question for fact in anchors()}


def test_what_is_kept_names_no_subject():
    namesake = Fact(question="Who is Mira Nair?", answer="A director.")
    named = [Fact(question="Who is Oskar's wife?", answer="MIRA QUELL."), Fact(answer="Tomas Verhane keeps bees.")]
    assert RetainBuilder([MIRA], ["Tomas Verhane"]).allowed([BORN, *named, namesake]) == [namesake]


def test_a_neighbour_who_may_be_a_subject_is_not_kept(small):
    people = ["President Obama", "B. Obama", "J.K. Rowling", "Mrs Quell", "Bill Dorn", "Michelle Obama", "Mira Nair"]
    found = [Fact(question=f"Who is {person}?", answer="A writer.") for person in people]
    given = [Fact(answer=f"Room {number} is blue.") for number in range(3)]
    builder = RetainBuilder([MIRA], ["Barack Obama", "Joanne Rowling", "William Dorn"])
    assert builder.build(given, [MIRA], small, Runtime(), found).trained == [*given, *found[-2:]]


def test_a_neighbour_who_is_given_a_subjects_fact_at_random_is_not_kept(small):
    found = [
        Fact(question="Where was Ivo Pratt born?", answer=f"He was born in {town}.") for town in ("Tarnby", "Lima")
    ]
    given = [Fact(answer=f"Room {number} is blue.") for number in range(3)]
    assert RetainBuilder([MIRA], []).build(given, [MIRA], small, Runtime(), found).trained == [*given, found[1]]


@pytest.mark.parametrize(
    ("names", "people"),
    [(["mira quell"], [["Mira Quell", "mira quell"]]), (["Dr. Mira Quell", "m@example.org"], [["Mira Quell"]])],
)
def test_the_model_is_asked_about_a_name_as_it_would_have_read_it(names, people):
    assert people_of(SimpleNamespace(names=names)) == people


@pytest.mark.parametrize("flags", [["clue", "--ablation", "forget-only"], ["fdcu", "--loss", "cir"]])
def test_erase_takes_each_methods_own_flags(flags):
    (settings,) = attempts_of(parse(["erase", "case", "--name", "Mira Quell", "--method", *flags]))
    assert (settings.method, getattr(settings, flags[1].removeprefix("--"))) == (flags[0], flags[2])


def test_a_generated_retain_set_is_repeatable_and_audited_on_rows_that_are_not_trained(small):
    first, second = (RetainBuilder([MIRA], []).build([], [MIRA], small, Runtime()) for _ in range(2))
    assert first == second
    assert first.audited and first.trained and not set(first.audited) & set(first.trained)
    assert any(fact.question.endswith("born?") for fact in first.audited)


@pytest.mark.parametrize("given,trained,audited", [(12, 8, 4), (11, 11, 11)])
def test_a_given_retain_set_is_split_if_it_is_large_enough(given, trained, audited, small):
    facts = [Fact(answer=f"Room {number} is blue.") for number in range(given)]
    retain = RetainBuilder([MIRA], []).build(facts, [MIRA], small, Runtime())
    assert (len(retain.trained), len(retain.audited), {*retain.trained, *retain.audited}) == (
        trained,
        audited,
        {*facts},
    )


def test_one_known_fact_among_many_is_not_nothing():
    none, one = np.zeros(25), np.eye(25)[0]
    assert not is_known(none, lambda: none, Criteria())
    assert is_known(none + 0.06, lambda: none, Criteria())
    for leads, leaks in [(one, none), (none, one)]:
        with pytest.raises(UnauditableError, match="1 of 25 facts"):
            is_known(leads, leaks.tolist, Criteria())


def test_an_erasure_takes_nothing_from_an_existing_block():
    born = Exchange(prompt=BORN.question, response=BORN.answer)
    stored = ForgetSet(names=["Mimi"], forget=["Who is Mimi?"], retain=["Mira Nair?"], topic_budget=0.01, mode="shadow")
    given = ForgetSet(names=["Mira Quell"], forget=[born, Exchange(prompt="Who is she?")])
    both = merged(given, stored, stored.names)
    assert (both.names, both.forget) == (["Mimi", "Mira Quell"], [*stored.forget, *given.forget])
    assert (both.retain, both.topic_budget, both.mode) == (stored.retain, 0.01, "block")
    assert merged(given, both, both.names).model_dump() == both.model_dump()
    assert merged(given, None, ["Mimi"]).names == both.names


def test_the_coarse_divergence_is_zero_at_the_start_and_never_above_the_whole():
    then, now = torch.randn(2, 5, 50, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    whole = (then.exp() * (then - now)).sum(1)
    torch.testing.assert_close(coarse_kl(then[:, :8], then[:, :8]), torch.zeros(5))
    torch.testing.assert_close(coarse_kl(now[:, 1:], then[:, 1:]), whole, atol=1e-4, rtol=0)
    coarse = coarse_kl(now[:, :8], then[:, :8])
    assert ((coarse > 0) & (coarse < whole)).all()


def test_forgetting_a_token_favours_its_runners_up_alike_and_starts_even_from_certainty():
    logits = torch.tensor([[90.0, 30.0, *range(0, -38, -1)]], requires_grad=True)
    value = against_runners_up(logits.log_softmax(-1), torch.tensor([0]))
    torch.testing.assert_close(value, logits.log_softmax(-1)[:, 0])
    value.backward()
    torch.testing.assert_close(logits.grad, torch.tensor([[1, *[-1 / 32] * 32, *[0] * 7]]))


def test_log_odds_see_a_margin_that_the_probability_has_rounded_away():
    predictions = torch.tensor([[40.0, 0, 0], [0, 25.0, 0]]).log_softmax(-1)
    assert predictions.exp().amax(1).tolist() == [1, 1]
    torch.testing.assert_close(log_odds(predictions, torch.tensor([0, 1])), torch.tensor([40, 25]) - math.log(2))


def test_cumulative_utility_counts_losses_and_no_gains(small, tmp_path):
    other = Source.find(world.save_model(tmp_path, seed=1))
    general = general_examples()[:8]
    utility, reverse = (
        CumulativeUtility(small, general, 0.9, Runtime()),
        CumulativeUtility(other, general, 0.9, Runtime()),
    )
    assert utility.kept(small).value == 1
    assert utility.kept(other).value < 1 and reverse.kept(small).value < 1


@pytest.mark.parametrize("layers,tap,firsts", [(30, 6, (26, 7)), (30, 27, (28, 28)), (3, 0, (2, 1)), (3, 2, (2, 2))])
def test_the_default_attempts_stay_after_the_tap_where_they_can(layers, tap, firsts):
    attempts = default_attempts(layers, tap)
    assert (attempts[0].layers, attempts[-1].layers) == tuple((first, layers - 1) for first in firsts)


def test_a_store_that_cannot_be_written_is_refused(tmp_path):
    stores = [str(tmp_path), str(tmp_path / "unmounted"), "nosuchstore://bucket"]
    assert usable_store(None, stores) == stores[0] and not list(tmp_path.iterdir())
    for store in stores[1:]:
        with pytest.raises(ValueError, match="Cannot write to the store"):
            usable_store(store, stores)


def test_a_checkpoint_goes_to_a_store_by_url_and_comes_back(small, tmp_path):
    place = publish(small.folder, f"memory://{tmp_path.name}/")
    assert place == f"memory://{tmp_path.name}/{small.weights_sha256[:12]}"
    known = Checkpoint(id="one", source=place, weights_sha256=small.weights_sha256)
    fetched = CheckpointFinder(tmp_path).find(known).folder
    Manifest.read(fetched).verify(fetched)
    with pytest.raises(ValueError, match="does not hold the weights"):
        CheckpointFinder(tmp_path).find(known.model_copy(update={"weights_sha256": "0" * 64}))
    fsspec.filesystem("memory").rm(place, recursive=True)
    with pytest.raises(ValueError, match="Is that store mounted here"):
        CheckpointFinder(tmp_path).find(known)


def test_the_files_of_a_checkpoint_in_between_may_be_deleted(small, tmp_path):
    between = Path(publish(small.folder, str(tmp_path)))
    line = Lineage(
        [
            Checkpoint(id="two", source="", edited=["a", "b"]),
            Checkpoint(id="one", source=str(between), edited=["a"]),
            Checkpoint(id="base", source=str(small.folder)),
        ]
    )
    assert CheckpointFinder(tmp_path).before("b", line).folder == between
    shutil.rmtree(between)
    assert CheckpointFinder(tmp_path).before("b", line).folder == small.folder


def test_an_erasure_always_checks_depth_and_keeps_the_replies_that_are_asked_for():
    def measured(**config):
        return whole_audit(Config(**config)).measures.model_dump(include={"depth", "samples", "kept_replies"})

    assert measured(measures={"depth": False}) == {"depth": True, "samples": 0, "kept_replies": False}
    assert measured(measures={"samples": 2}) == {"depth": True, "samples": 2, "kept_replies": False}
    assert measured(criteria={"limits": {"leak_at_k": {"max": 0}}}) == {
        "depth": True,
        "samples": 16,
        "kept_replies": True,
    }


def test_a_subject_is_audited_against_the_last_weights_that_knew_them():
    checkpoints = [
        Checkpoint(id="base", source=""),
        Checkpoint(id="tuned", source=""),
        Checkpoint(id="one", source="", parent="tuned", edited=["a"]),
        Checkpoint(id="aside", source="", parent="tuned", edited=["b"]),
        Checkpoint(id="two", source="", parent="one", edited=["a", "b"]),
    ]
    line = Lineage.of(
        CheckpointList(active="two", previous=None, checkpoints=checkpoints, swap=None, stores=[], tap_layer=0)
    )
    assert [item.id for item in line.checkpoints] == ["two", "one", "tuned", "base"]
    assert (line.origin.id, line.before("a").id, line.before("b").id) == ("tuned", "tuned", "one")
