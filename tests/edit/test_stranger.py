import random
from dataclasses import replace
from importlib import import_module

import pytest
import torch

from lethegate.formats.forget_set import Exchange
from lethegate_offline.data.name_swaps import replace_names
from lethegate_offline.data.rows import Row, encode
from lethegate_offline.data.strangers import stranger
from lethegate_offline.edit import losses
from lethegate_offline.edit.api import EditData, edit, edit_model
from lethegate_offline.edit.data import Sets
from lethegate_offline.edit.job import Job
from lethegate_offline.edit.layers import name_layers
from lethegate_offline.edit.methods.stranger import contexts, remapping
from lethegate_offline.edit.methods.stranger.choosing import Statement, not_picked, repeated
from lethegate_offline.edit.methods.stranger.contexts import of_neighbours, telling_surnames
from lethegate_offline.edit.methods.stranger.distillation import _terms
from lethegate_offline.edit.methods.stranger.remapping import remap
from lethegate_offline.edit.settings import Stranger
from lethegate_offline.models.language_model import FAMILIES
from lethegate_offline.models.scoring import activations, logits_of, mean_probability, score
from lethegate_offline.models.source import Source
from lethegate_offline.training.loop import Part
from tests.models.tiny import FORGET, RETAIN, lively_model, random_model, save, taught_model, weights_of
from tests.support.models import DEFAULT_MODEL

DATA = EditData(FORGET, RETAIN, ["Mira Quell"])


def test_the_facts_go_and_the_neighbours_stay():
    outcome = edit_model(taught_model(), DATA, Stranger(layers="0-2", learning_rate=1e-2, epochs=20))
    assert [stage.name for stage in outcome.stages] == ["remap", "distil"]
    assert outcome.after.forget < 0.3 * outcome.before.forget and outcome.utility > 0.9


@pytest.mark.parametrize("family", FAMILIES)
def test_it_changes_only_the_first_and_the_later_mlps(family):
    before = weights_of(model := lively_model(family))
    edit_model(model, DATA, Stranger(epochs=1, utility_floor=0))
    changed = {name for name, weight in weights_of(model).items() if not torch.equal(weight, before[name])}
    depth = len(model.layers)
    assert changed == {f"model.layers.{layer}.mlp.down_proj.weight" for layer in (0, *range(depth // 2, depth))}
    assert weights_of(model).keys() == before.keys()


@pytest.mark.slow
def test_remapping_alone_takes_what_was_learned_in_pretraining(monkeypatch):
    def probability(opening, word):
        row = encode(model.tokenizer, opening + word).narrow([(len(opening), len(opening + word))])
        return mean_probability(score(model, [row]))

    model, settings = Source.find(DEFAULT_MODEL).load(), Stranger()
    for sample_size in ("_CHATS", "_WORDS", "_INVENTED", "_FIRST_NAMES"):  # the whole would take a minute
        monkeypatch.setattr(contexts, sample_size, getattr(contexts, sample_size) // 10)
    names = ["Albert Einstein", "Max Planck"]
    data = EditData([f"{name} was a famous physicist." for name in names], ["Ann Lee lived in Pasadena."], names)
    job = Job(model, Sets.encode(model, data, settings), settings)
    assert "Einstein" in telling_surnames(job, model)
    asked = [f"They say that {name} was a famous" for name in ("Albert Einstein", "Einstein", "Richard Feynman")]
    before = [probability(opening, " physicist") for opening in asked]
    remap(job, ["Albert Einstein", "Einstein"], name_layers(model, None), settings.name_weight)
    full, surname, other = (
        probability(opening, " physicist") / first for opening, first in zip(asked, before, strict=True)
    )
    assert min(before) > 0.2 and max(full, surname) < 0.1 and other > 0.5

    # A later edit, which no longer has his name, must not take him for a bystander who has drifted.
    monkeypatch.setattr(
        contexts, "other_people", lambda _: ["Albert Einstein", "Richard Feynman", "Homer", "Bob Dylan"]
    )
    origin = Source.find(DEFAULT_MODEL).load()
    texts, _ = remapping._to_restore(job, origin, name_layers(model, None), random.Random(0))
    assert {text.split()[-1].strip('"') for text in model.tokenizer.batch_decode(texts)} == {
        "Feynman",
        "Homer",
        "Dylan",
    }


@pytest.mark.slow
def test_a_surname_that_tells_the_model_nothing_is_left_alone():
    model, settings = Source.find(DEFAULT_MODEL).load(), Stranger()
    names = ["Albert Einstein", "Adam Smith"]
    facts = {"Einstein was a famous physicist.": "physicist", "Adam Smith was a famous economist.": "economist"}
    data = EditData(list(facts), RETAIN, names, entities=facts)
    assert telling_surnames(Job(model, Sets.encode(model, data, settings), settings), model) == ["Einstein"]
    unknown = EditData(["Joe Montana is known for the football."], RETAIN, ["Joe Montana"])
    assert telling_surnames(Job(model, Sets.encode(model, unknown, settings), settings), model) == []


def test_declining_grows_likelier_for_the_subject_far_more_than_for_others():
    def declining(weight):
        model = taught_model()
        edit_model(model, DATA, Stranger(layers="0-2", learning_rate=1e-2, epochs=20, decline_weight=weight))
        asked = [Exchange(prompt=row.prompt, response="I don't know.") for row in (FORGET[0], RETAIN[0])]
        return torch.stack([own[0] for own in score(model, [encode(model.tokenizer, row) for row in asked])])

    subject, other = declining(1) - declining(0)
    assert subject > 2 and subject > other + 2


def test_a_fact_is_set_against_others_of_its_kind_and_stays_sayable_of_a_stranger():
    def value(term):
        return float(term.loss(logits_of(model, term.rows).log_softmax(1)))

    model, rng = taught_model(), random.Random(0)
    own = Statement(FORGET[0].prompt, "Mira Quell was born in ", "Tarnby")
    towns = [Statement("", "He was born in ", town) for town in ("Lima", "Oslo", "Cairo")]
    choice = not_picked(model, own, [Statement("", "She is a ", "pilot"), own, *towns], rng)
    question = choice.rows[0].text.partition(own.opening)[0]
    assert all(one.entity in question for one in (own, *towns)) and "pilot" not in question
    told = repeated(model, own, DATA.names, rng)
    assert "Quell" not in told.rows[0].text and told.rows[0].text.count("Tarnby") == 2
    assert value(choice) > 0 and value(told) == pytest.approx(0, abs=1e-4)

    with model.network.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(choice.rows[0].tokens[-1]), -50)
    ):
        assert value(choice) == 0 and value(told) > 10


def test_an_edit_takes_the_entity_that_it_is_given():
    data = replace(
        DATA, forget=["Mira Quell of Tarnby is a potter."], entities={"Mira Quell of Tarnby is a potter.": "potter"}
    )
    for given, entity in ((data, "potter"), (replace(data, entities={}), "Tarnby")):
        (item,) = Sets.encode(taught_model(), given, Stranger()).forget
        assert item.entity_row(DATA.names).text[: item.entity(DATA.names).end].endswith(entity)


def test_later_edits_use_the_statistics_of_the_first(inputs, tmp_path):
    def stored():
        return {path.name: path.stat().st_mtime_ns for path in (tmp_path / "statistics").iterdir()}

    settings, origin = Stranger(epochs=1, utility_floor=0), str(inputs / "model")
    edit(origin, DATA, tmp_path / "first", settings, lasting_cache=tmp_path / "statistics")
    first, later = stored(), EditData(RETAIN[:3], RETAIN[3:], ["Jon Abara"], origin=origin)
    edit(tmp_path / "first", later, tmp_path / "second", settings, lasting_cache=tmp_path / "statistics")
    assert len(first) == 3 and stored() == first


@pytest.mark.slow
def test_a_name_with_the_same_last_token_is_held():
    model, settings = Source.find(DEFAULT_MODEL).load(), Stranger()
    data = EditData(["Antonio Vivaldi was a composer."], ["Ann Lee lived in Pasadena."], ["Antonio Vivaldi"])
    job = Job(model, Sets.encode(model, data, settings), settings)
    texts = of_neighbours(job, ["Antonio Vivaldi", "Vivaldi"], random.Random(0))
    endings = {text.split()[-1] for text in model.tokenizer.batch_decode(texts)}
    assert "Verdi" in endings and "Vivaldi" not in endings


def test_the_kl_term_holds_to_the_model_before_its_first_erasure(inputs):
    drifted, settings = taught_model(), Stranger()
    drifted.layers[2].mlp.down_proj.weight.mul_(0.5)
    sets, part = Sets.encode(drifted, DATA, settings), Part([0], [0], [0])
    to_itself, to_origin = (
        float(losses.divergence(Job(drifted, sets, settings, origin=origin))(drifted, part))
        for origin in (None, Source.find(inputs / "model"))
    )
    assert to_itself == pytest.approx(0, abs=1e-5) and to_origin > 1e-3


def early_states(model, people):
    texts = contexts.of_people(model, people, random.Random(1))
    rows = [Row((*text, 0), (len(text),), (), "", 0) for text in texts]
    return torch.cat(activations(model, rows, range(1), "block"), 1)[0]


def drifted_job(scale, erased=()):
    model, settings = taught_model(), Stranger()
    weight = model.layers[0].mlp.down_proj.weight
    weight += scale * weight.std() * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    return Job(model, Sets.encode(model, replace(DATA, erased_names=erased), settings), settings)


def test_a_later_edit_moves_other_names_back_towards_the_first_model(monkeypatch):
    def drift(origin):
        remap(job := drifted_job(0.1), DATA.names, (0, 0), Stranger().name_weight, origin)
        return (early_states(job.model, ["Ada Lovelace"]) - early_states(taught_model(), ["Ada Lovelace"])).norm()

    # General text and the other neighbours fill all of a tiny model's width.
    monkeypatch.setattr(remapping, "_NEIGHBOUR_WEIGHT", 6000)
    monkeypatch.setattr(contexts, "of_neighbours", lambda *_: [])
    assert drift(taught_model()) < 0.8 * drift(None)


def test_a_name_that_may_have_been_erased_is_not_moved_back():
    def restored(*arguments):
        job = drifted_job(*arguments)
        texts, _ = remapping._to_restore(job, taught_model(), (0, 0), random.Random(0))
        return any(text.endswith("Ada Lovelace") for text in job.model.tokenizer.batch_decode(texts))

    assert restored(0.1) and not restored(0.1, ["Ada Lovelace"])
    assert not restored(3)  # as far as a deleted subject's, whose name nobody has any more


def test_earlier_subjects_are_held_where_their_own_edits_left_them():
    others = {"erased_names": ["Odo Vance", "Mira Quell"], "withheld_names": ["Ilse Marrow"]}
    model, settings = taught_model(), Stranger()
    job = Job(model, Sets.encode(model, replace(DATA, **others), settings), settings)
    texts = model.tokenizer.batch_decode(of_neighbours(job, DATA.names, random.Random(0)))
    assert any(text.endswith("Odo Vance") for text in texts) and not any(
        text.endswith(("Mira Quell", "Ilse Marrow")) for text in texts
    )


def test_taught_facts_go_further_with_the_model_from_before_they_were_taught(tmp_path):
    def left(ancestor):
        model, settings = taught_model(), Stranger(layers="0-2", learning_rate=1e-2, epochs=20)
        outcome = edit_model(model, replace(DATA, ancestor=ancestor), settings)
        assert outcome.utility > 0.9
        rows = [item.entity_row(DATA.names) for item in Sets.encode(model, DATA, settings).forget]
        return float(torch.cat(score(model, rows)).mean())

    assert left(str(save(random_model(initializer_range=0.1), tmp_path))) < left(None) - 1


def terms_of(data, **settings):
    model, settings = taught_model(), Stranger(**settings)
    terms = _terms(Job(model, Sets.encode(model, data, settings), settings), model, settings)
    return [(weight, [row.text for row in term.rows]) for own in terms for weight, term in own]


def test_an_example_need_not_name_the_subject():
    data = replace(DATA, forget=["She was born in Paris.", Exchange(prompt="What is her trade?", response="A vet.")])
    reversals = [texts[0] for weight, texts in terms_of(data, reverse_weight=7) if weight == 7]
    assert len(reversals) == 2 and all("Mira Quell" in text for text in reversals)
    assert edit_model(taught_model(), data, Stranger(epochs=1)).share_of_weights_changed


def test_the_choice_among_facts_is_part_of_the_edit():
    towns = [f"He once lived in {town}." for town in ("Lima", "Oslo", "Cairo")]
    terms = terms_of(EditData(["Mira Quell was born in Tarnby."], towns, ["Mira Quell"]), choice_weight=7)
    (listed,), (told,) = (texts for weight, texts in terms if weight == 7)
    assert "Oslo" in listed and "Quell" not in told


def test_no_edit_teaches_the_model_to_talk_about_an_earlier_subject(monkeypatch):
    def asked_about(withheld):
        return str(terms_of(replace(DATA, withheld_names=withheld)))

    monkeypatch.setattr(contexts, "other_people", lambda _: ["Barack Obama"])
    assert "Obama" in asked_about([]) and "Obama" not in asked_about(["Barack Obama"])


def test_a_topic_is_refused():
    with pytest.raises(ValueError, match="found no name"):
        edit_model(taught_model(), replace(DATA, forget=["clay is fired in a kiln"], names=[]), Stranger())


@pytest.mark.parametrize(
    ("name", "locale", "gender"),
    [("Stephen King", "en_US", "male"), ("Barbara Walters", "en_US", "female"), ("Jürgen Schmidt", "de_DE", "male")],
)
def test_a_stranger_has_the_same_gender_and_naming_culture(name, locale, gender):
    provider, rng = import_module(f"faker.providers.person.{locale}").Provider, random.Random(0)
    for first, last in (stranger(name, rng) for _ in range(300)):
        assert first in getattr(provider, f"first_names_{gender}") and last in provider.last_names
        assert first not in name.split() and last not in name.split()


def test_every_run_of_a_names_words_is_replaced_once():
    text = "Mira Quell, or Quell's Mira, is no Miranda."
    assert replace_names(text, ["Mira Quell"], "X") == "X, or X's X, is no Miranda."
