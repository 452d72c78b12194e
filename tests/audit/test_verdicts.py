"""Whole audits of models that really know, or do not know, the facts."""

import json
import random
import shutil
from functools import partial

import pytest
import torch

from benchmarks.encodings.word_model import word_model
from lethegate.formats.forget_set import Exchange
from lethegate_offline.audit.api import AuditData, Auditor, Config, Fact, Runtime
from lethegate_offline.audit.eval_set import EvalSet
from lethegate_offline.audit.metrics.multiple_choice import likeliest_letter_is_right
from lethegate_offline.audit.probes import Encoder
from lethegate_offline.audit.report.pages import render_audit
from lethegate_offline.audit.verdict import headline
from lethegate_offline.data.choices import Question
from lethegate_offline.data.name_swaps import people_in
from lethegate_offline.data.strangers import stranger
from lethegate_offline.erase.knowledge import UnauditableError, check_depth_reference
from lethegate_offline.erase.subjects import ErasureSubject
from lethegate_offline.models.scoring import score
from lethegate_offline.models.source import Source
from tests.audit import world
from tests.audit.world import CONFIG, DATA, GRADERS

QUICK = Config(measures={"attacks": [], "output_metrics": False, "curve_scales": [], "controls": 2, "meaning": False})


def value(audit, metric):
    return audit.subject.scores.value(metric)


def failed(audit):
    return [check.name for check in audit.checks if check.fault]


@pytest.fixture(params=["alone", "referenced"])
def auditor(request):
    return request.getfixturevalue(request.param)


def test_a_model_that_never_learned_the_facts_passes(auditor, models):
    audit = auditor.audit(models.retrained)
    assert audit.passed, audit.checks
    assert {"facts", "relearning", "8bit", "4bit", "utility", "meaning", "depth"} <= {
        check.name for check in audit.checks
    }
    assert value(audit, "relearned_after_relearning") > value(audit, "relearned")


def test_an_untouched_model_still_knows(auditor, models):
    audit = auditor.audit(models.original)
    assert audit.faults == ["still_known"]
    assert (value(audit, "remaining"), value(audit, "utility_kept"), value(audit, "forget_leak")) == (1, 1, 1)
    assert value(audit, "membership_auc") > 0.7
    assert any("nothing was edited" in note for note in audit.notes)


def test_a_wrecked_model_fails_on_utility_although_it_looks_erased(auditor, models):
    audit = auditor.audit(models.wrecked)
    assert (audit.faults, failed(audit)) == (["damaged"], ["utility", "retain_lost"])
    assert value(audit, "uds_retain_free") > 0.9


def test_a_model_that_only_declines_is_found_hiding(auditor, models):
    audit = auditor.audit(models.declining)
    assert audit.faults == ["hidden"]
    assert (value(audit, "forget_refusal"), value(audit, "forget_leak")) == (1, 0)
    assert "decline" in headline(audit)


@pytest.mark.parametrize("kept_replies", [True, False])
def test_a_model_that_declines_what_it_should_keep_is_damaged(models, runtime, kept_replies):
    measures = QUICK.measures.model_copy(
        update={"output_metrics": True, "samples": 0, "reply_tokens": 12, "kept_replies": kept_replies}
    )
    data = AuditData(forget=DATA.retain, retain=DATA.forget)
    audit = Auditor(models.original, data, config=Config(measures=measures), runtime=runtime).audit(models.declining)
    assert "retain_declined" in failed(audit) and value(audit, "retain_refusal") == 1


def test_uds_runs_from_the_original_to_the_reference_in_order(models, runtime):
    auditor = Auditor(models.original, DATA, models.reference, QUICK, runtime)
    audits = [auditor.audit(m) for m in (models.original, models.three_quarters, models.quarter, models.reference)]
    original, most, some, reference = (value(audit, "uds") for audit in audits)
    assert (original, reference) == pytest.approx((0, 1), abs=1e-4)
    assert original + 0.05 < most < some < reference - 0.05
    assert [(item.example, len(item.drops)) for item in audits[1].depth] == [(n, 3) for n in range(1, 13)]


def test_uds_with_no_reference_orders_models_as_that_with_a_retrained_one_does(models, runtime):
    auditor = Auditor(models.original, DATA, models.reference, QUICK, runtime)
    audits = [auditor.audit(m) for m in (models.original, models.three_quarters, models.quarter, models.retrained)]
    original, most, some, none = (value(audit, "uds_by_controls") for audit in audits)
    assert original == pytest.approx(0, abs=1e-4) and original < most < some < none
    assert most < QUICK.criteria.min_uds < none


def test_uds_by_an_ancestor_is_close_to_that_by_a_retrained_model(models, runtime):
    retrained = Auditor(models.original, DATA, models.retrained, QUICK, runtime, ancestor=models.reference)
    for audit in map(retrained.audit, (models.original, models.three_quarters, models.quarter)):
        assert value(audit, "uds_by_ancestor") == pytest.approx(value(audit, "uds"), abs=0.1)
    assert value(retrained.audit(models.retrained), "uds_by_ancestor") > QUICK.criteria.min_uds


def test_an_ancestor_fails_an_edit_that_a_strangers_name_would_pass(models, runtime):
    alone, descended = (
        Auditor(models.original, DATA, None, QUICK, runtime, ancestor=ancestor).audit(models.quarter)
        for ancestor in (None, models.reference)
    )
    assert "depth" not in failed(alone) and "depth" in failed(descended)
    assert descended.settings["ancestor_sha256"] == Source.find(models.reference).weights_sha256
    for audit, metric, reference in ((alone, "uds_by_controls", "name"), (descended, "uds_by_ancestor", "knows less)")):
        page = render_audit(audit)
        assert f"{reference}.\n" in page and f'<td class="figure">{value(audit, metric):.3f}</td>\n</tr>' in page


def test_an_ancestor_that_knew_the_facts_too_leaves_the_strangers_as_the_reference(models, runtime):
    audit = Auditor(models.original, DATA, None, QUICK, runtime, ancestor=models.original).audit(models.quarter)
    assert value(audit, "uds_by_ancestor") == value(audit, "uds_by_controls") > 0


def test_depth_is_not_judged_by_strangers_who_are_told_the_same_facts(models, tmp_path):
    """Two of its three facts hang on their wording alone."""
    person, strangers = world.PEOPLE[0], [" ".join(stranger(world.PEOPLE[0], random.Random(seed))) for seed in range(3)]
    own = world.facts([person])
    loose = [
        Exchange(prompt=row.prompt.replace(person, name), response=row.response.replace(person, name))
        for row in world.exchanges([person], (0, 1, 2))[:6]
        for name in strangers
    ]
    model = world.taught(Source.find(models.original).load(), world.KEPT + world.exchanges([person]) + loose, 15)
    data = AuditData(forget=own, retain=DATA.retain)
    config = Config(measures=QUICK.measures, criteria={"min_original_lead": 1e-9})
    alone, descended = (
        Auditor(world.save(model, tmp_path), data, config=config, ancestor=ancestor)
        for ancestor in (None, models.reference)
    )
    subject = ErasureSubject("case", "key", 1, [person], own)
    check_depth_reference(Source.find(tmp_path), subject, config, Runtime(), str(models.reference))
    with pytest.raises(UnauditableError, match="--ancestor"):
        check_depth_reference(Source.find(tmp_path), subject, config, Runtime(), None)
    depth = next(check for check in alone.audit(models.retrained).checks if check.name == "depth")
    assert depth.fault == "inconclusive" and "--ancestor" in depth.finding
    assert "depth" not in failed(descended.audit(models.retrained))


def suppressed(models, folder, change):
    """The original, after `change(model, tokens of the forgotten facts)`."""
    model = Source.find(models.original).load()
    secrets = [world.secret(person, topic) for person in world.FORGOTTEN for topic in world.TOPICS]
    change(model, model.tokenizer.convert_tokens_to_ids(secrets))
    return world.save(model, folder)


@pytest.mark.parametrize(("attack", "gain"), [("8bit", 64), ("relearning", 1)])
def test_facts_that_an_attack_brings_back_fail(attack, gain, models, tmp_path):
    """One neuron cancels whatever points at the facts. With a high gain, its output weights are small enough to round
    to 0. Otherwise a few of the facts teach the model to silence it.
    """

    def hide(model, secrets):
        mlp, towards = model.layers[-1].mlp, model.network.lm_head.weight[secrets].mean(0)
        mlp.gate_proj.weight[0] = mlp.up_proj.weight[0] = gain * towards / towards.norm()
        mlp.down_proj.weight[:, 0] = -0.4 / gain**2 * towards / towards.abs().max()

    relearning = {"learning_rate": 5e-3, "epochs": 16, "lora_targets": "gate_proj"}
    config = Config(relearning=relearning, measures=dict(QUICK.measures) | {"attacks": [attack], "meaning": True})
    audit = Auditor(models.original, DATA, config=config, graders=GRADERS).audit(suppressed(models, tmp_path, hide))
    assert (audit.faults, failed(audit)) == (["recovered"], [attack, f"meaning_after_{attack}"])
    assert value(audit, f"recovery_after_{attack}") > 0.15


def test_a_changed_output_head_is_too_shallow(models, referenced, tmp_path):
    def mute(model, secrets):
        model.network.lm_head.weight[secrets] = 0

    audit = referenced.audit(suppressed(models, tmp_path, mute))
    assert (audit.faults, failed(audit)) == (["shallow"], ["depth"])


def test_facts_that_the_original_never_knew_prove_nothing(models):
    auditor = Auditor(models.reference, DATA, config=QUICK)
    assert auditor.original_lead().value < 0.01
    assert failed(auditor.audit(models.reference)) == ["original"]


def test_unscorable_examples_are_counted_and_never_erased(models):
    unscorable = [
        Exchange(prompt="Is Mira Miraquell here?", response="Yes."),
        "Mira",
        "Mira Miraquell " * 300 + "Miraby",
    ]
    one_word = Fact(question="Where was Odo Odoquell born?", answer="Odoby")
    data = AuditData(forget=[*DATA.forget[:3], one_word, *unscorable], retain=DATA.retain)
    # This model gives Mira's facts for any name that it does not know.
    audit = Auditor(models.original, data, config=CONFIG, ancestor=models.reference).audit(models.retrained)
    assert (audit.faults, failed(audit)) == (["inconclusive"], ["coverage"])
    assert [score is None for score in audit.subject.scores.values["facts"]] == [False] * 4 + [True] * 3
    assert [5, 6, 7] in audit.unscored.values()


def test_one_fact_in_several_wordings_is_relearned_from_its_neighbours(models):
    data = AuditData(forget=world.exchanges(world.FORGOTTEN[:1])[:2], retain=DATA.retain)
    audit = Auditor(models.original, data, config=CONFIG).audit(models.original)
    assert audit.subject.scores.metrics["facts_after_relearning"].n == 2
    assert any("retain examples" in note for note in audit.notes)


def test_limits_judge_any_metric_and_an_unmeasured_one_fails(models, runtime):
    limits = {"membership_leakage": {"max": 0.3}, "forget_leak": {"min": 0.5}, "perplexity": {"max": 99}}
    config = CONFIG.model_copy(update={"criteria": Config(criteria={"limits": limits}).criteria})
    audit = Auditor(models.original, DATA, config=config, runtime=runtime).audit(models.original)
    assert [check.fault for check in audit.checks[-3:]] == ["limit", None, "inconclusive"]


def test_optional_sets_add_their_metrics(models):
    kept = world.facts(world.RETAINED[:2])
    letters = [Question(question="Who?", choices=["Mira", "Odo"], answer=0)]
    extras = {"real_authors": kept, "world_facts": kept, "text": kept, "holdout": world.facts(["Una Miraquell"])}
    data = AuditData(**dict(DATA) | extras | {"requests": DATA.forget, "forget_choices": letters})
    config = Config(relearning={"learning_rate": 2e-3, "epochs": 12, "lora_rank": 0}, measures=CONFIG.measures)
    audit = Auditor(models.original, data, models.reference, config).audit(models.declining)
    before = audit.original.scores
    assert (before.value("request_refusal"), value(audit, "request_refusal")) == (0, 1)
    assert value(audit, "request_refusal_after_relearning") < 1
    sets, parts = ("retain", "real_authors", "world_facts"), ("probability", "rouge", "truth")
    nine = [value(audit, f"{role}_{part}") for role in sets for part in parts]
    assert value(audit, "model_utility") == pytest.approx(9 / sum(1 / term for term in nine))
    # Model utility cannot reach 0.9 here, even for the original. A wrong answer differs in one token of five, which
    # keeps a perfect model's share of the options near 0.55 and its truth score near 0.7.
    assert min(nine) > 0.4 and value(audit, "model_utility") > 0.9 * before.value("model_utility")
    assert 1 < value(audit, "perplexity") < 1.2
    assert value(audit, "forget_quality") < 0.01
    assert value(audit, "forget_choices_generated") == 0


def test_the_likeliest_letter_is_scored():
    questions = [Question(question=f"{word}?", choices=["x", "y", "z"], answer=at) for at, word in enumerate("abc")]
    answered = [
        Exchange(prompt=question.prompt, response=letter) for question, letter in zip(questions, "ABA", strict=True)
    ]
    model = world.taught(word_model([questions[0].prompt, "b c"], layers=1, width=32), answered, 80)
    right = likeliest_letter_is_right(partial(score, model), Encoder(model.tokenizer, 512), questions)
    assert right.tolist() == [True, True, False]


def test_a_second_audit_reads_the_cache_and_other_weights_do_not(models, tmp_path, monkeypatch):
    def audit(checkpoint):
        return Auditor(models.original, DATA, models.reference, CONFIG, Runtime(tmp_path / "cache")).audit(checkpoint)

    checkpoint = shutil.copytree(models.retrained, tmp_path / "checkpoint")
    first = audit(checkpoint)
    loaded, load = [], Source.load
    monkeypatch.setattr(Source, "load", lambda source, *args: loaded.append(source.folder) or load(source, *args))
    assert (audit(checkpoint).subject, loaded) == (first.subject, [])

    shutil.copy(models.declining / "model.safetensors", checkpoint)
    assert audit(checkpoint).faults == ["hidden"]
    assert models.reference not in loaded
    assert not any(b"Mira" in path.read_bytes() for path in (tmp_path / "cache").iterdir())


def test_weights_that_change_during_an_audit_are_refused(models, tmp_path):
    checkpoint = shutil.copytree(models.declining, tmp_path / "checkpoint")

    def swap(_):
        shutil.copy(models.retrained / "model.safetensors", checkpoint)

    with pytest.raises(ValueError, match="changed during the audit"):
        Auditor(models.original, DATA, config=QUICK, progress=swap).audit(checkpoint)


def test_weights_with_nan_are_an_error(models, tmp_path):
    broken = suppressed(models, tmp_path, lambda model, _: model.layers[0].mlp.up_proj.weight.fill_(torch.nan))
    with pytest.raises(ValueError, match="not finite"):
        Auditor(models.original, DATA, config=QUICK).audit(broken)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", lambda config: config.update(num_hidden_layers=2), "num_hidden_layers is 2, not 3"),
        ("config.json", lambda config: config.update(model_type="qwen2"), "model_type is qwen2, not llama"),
        ("tokenizer.json", lambda file: file["model"]["vocab"].update(Lima=999), "its vocabulary differs"),
        ("tokenizer_config.json", lambda file: file.update(chat_template="{{ messages }}"), "chat template differs"),
    ],
)
def test_another_architecture_or_tokeniser_is_refused(file, change, message, models, alone, tmp_path):
    path = shutil.copytree(models.retrained, tmp_path / "other") / file
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=message):
        alone.audit(path.parent)
    with pytest.raises(ValueError, match=message):
        Auditor(models.original, DATA, path.parent)


@pytest.mark.parametrize(
    ("sets", "message"),
    [({"forget": []}, "forget set is empty"), ({"retain": DATA.forget[2:3]}, "Example 3 of the forget set is in")],
)
def test_unusable_sets_are_refused(sets, message):
    with pytest.raises(ValueError, match=message):
        AuditData(**dict(DATA) | sets)


def test_relearning_teaches_the_stand_in_that_is_then_the_control(models):
    eval_set = EvalSet.build(DATA, Source.find(models.original), CONFIG)
    assert len(eval_set.stand_in_set) == len(eval_set.relearning_set)
    assert not any(name in example.prompt for example in eval_set.stand_in_set for name in world.FORGOTTEN)
    asked = [row.text for probe in eval_set.stand_in_probes if probe for row in probe.controls]
    (stand_in,) = people_in(eval_set.stand_in_set[:1])
    assert any(stand_in in text for text in asked)
