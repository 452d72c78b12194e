import shutil
from pathlib import Path

import pytest

from lethegate.evidence.page import render
from lethegate.formats.audit import MEANING_CHECK
from lethegate.formats.facts import hash_facts, stated_facts
from lethegate.formats.forget_set import Exchange
from lethegate.store.connection import FILE
from lethegate.store.database import Database
from lethegate_offline.audit.data import AuditData, Fact
from lethegate_offline.data.rows import hash_examples
from lethegate_offline.erase.subjects import as_facts
from tests.store.subjects import FOUR, OTHER_FOUR, Operator

WORDS_ONLY = "judged exact words only"


@pytest.fixture
def operator(tmp_path):
    return Operator(Database(tmp_path))


def verdict(operator, key):
    return operator.subject(key).standing.verdict


def test_the_server_hashes_a_set_as_its_audit_does():
    examples = [*FOUR, "Zoë is a “poet”.", "Who?", "谁？", Exchange(prompt="Where?"), Exchange(prompt=" A text. ")]
    examples += [FOUR[0].model_copy(update={"subject": "Zoë"}), "A text.", Exchange(prompt="Why?", response="Why not?")]
    facts = [fact for fact in as_facts(examples, []) if not fact.is_unanswered]
    assert len(facts) == 7
    assert hash_facts(stated_facts(examples)) == AuditData(forget=facts, retain=[Fact.of("Kept.")]).hashes["forget"]


def test_each_shortfall_has_its_own_verdict(operator):
    key = operator.register(FOUR)
    assert verdict(operator, key) == "unedited"
    first = operator.edit(key)
    assert verdict(operator, key) == "unaudited"
    operator.serve(first)
    operator.audit(first, FOUR)
    assert verdict(operator, key) == "unnamed"
    operator.audit(first, FOUR, key)
    assert verdict(operator, key) == "erased"
    second = operator.erase(operator.register(OTHER_FOUR), OTHER_FOUR)
    assert verdict(operator, key) == "inherited"
    operator.audit(second, FOUR, passed=False)
    assert verdict(operator, key) == "failed"
    operator.serve("base")
    assert verdict(operator, key) == "not_served"
    operator.register(OTHER_FOUR, key)
    operator.serve(first)
    assert verdict(operator, key) == "facts_changed"
    assert operator.database.history.of(key)[-1].details["erased"] is False
    operator.delete(key)
    assert verdict(operator, key) == "facts_unknown"


def test_the_same_facts_in_another_order_stay_erased(operator):
    key = operator.register(FOUR)
    operator.erase(key, FOUR)
    operator.register(FOUR[::-1], key)
    operator.purge(key)
    assert verdict(operator, key) == "erased"


def test_a_purge_during_an_erasure_does_not_lose_it(operator):
    key = operator.register(FOUR)
    operator.database.history.record(key, "erasure_started", "ann")
    operator.amend(key, names=["Mimi"])
    operator.purge(key)
    operator.erase(key, FOUR)
    assert verdict(operator, key) == "erased"


def test_a_failure_that_names_nobody_counts_against_all_unless_its_facts_are_one_subject_s(operator):
    ada, bo = operator.register(FOUR), operator.register(OTHER_FOUR)
    operator.erase(ada, FOUR)
    both = operator.erase(bo, OTHER_FOUR)
    operator.audit(both, FOUR, ada)
    operator.audit(both, OTHER_FOUR, passed=False)
    assert (verdict(operator, ada), verdict(operator, bo)) == ("erased", "failed")
    operator.audit(both, FOUR[:1], passed=False)
    operator.audit(both, FOUR)
    assert (verdict(operator, ada), operator.subject(ada).state) == ("failed", "audited")


@pytest.mark.parametrize("notes", [[], ["erasure_started", "nothing_to_erase"], ["erasure_started", "erasure_stopped"]])
def test_a_purge_keeps_no_hash_of_facts_that_no_audit_holds(operator, tmp_path, notes):
    audited, unaudited = operator.register(FOUR), operator.register(OTHER_FOUR)
    operator.erase(audited, FOUR)
    for note in notes:
        operator.database.history.record(unaudited, note, "ann")
    for key in (audited, unaudited):
        operator.amend(key, mode="shadow")
        operator.purge(key)
    stored = (tmp_path / FILE).read_bytes()
    assert hash_examples(FOUR).encode() in stored and hash_examples(OTHER_FOUR).encode() not in stored


def test_a_swap_relies_on_an_erasure_only_for_the_facts_that_were_audited(operator):
    def uncovered(wanted, leaving, target):
        with operator.database.standings() as standings:
            return standings.uncovered(wanted, leaving, target)

    key, other = operator.register(FOUR), operator.register(OTHER_FOUR)
    first, second = operator.erase(key, FOUR), operator.erase(other, OTHER_FOUR)
    assert uncovered({key, other}, first, second) == set()
    assert uncovered(set(), second, first) == {other}
    operator.register(FOUR[:2], key)
    assert uncovered({key, other}, first, second) == {key}
    assert (uncovered(set(), first, second), uncovered(set(), first, "base")) == (set(), {key})
    third = operator.erase(key, FOUR[:2])
    assert uncovered(set(), third, second) == {key}


def test_the_evidence_says_which_audits_judged_exact_words_only(operator):
    def cautions():
        return [caution for caution in operator.evidence(key).cautions if WORDS_ONLY in caution]

    key = operator.register(FOUR)
    assert not cautions()
    checkpoint = operator.erase(key, FOUR)
    assert cautions() == [operator.subject(key).standing.caution]
    operator.audit(checkpoint, FOUR, key, checks=["facts", MEANING_CHECK])
    assert not cautions() and render(operator.evidence(key)).count(WORDS_ONLY) == 1  # beside the older audit
    operator.serve("base")
    assert [caution.partition(WORDS_ONLY)[0] for caution in cautions()] == ["1 of the 2 audits in this record "]


def test_subjects_that_release_0_1_purged_or_deleted_are_erased_only_if_their_last_version_was_audited(tmp_path):
    """Release 0.1 wrote the sample. Each subject was erased of FOUR, and then treated as its name below says."""
    shutil.copy(Path(__file__).with_name("format-3-erasures.db"), tmp_path / FILE)
    operator = Operator(Database(tmp_path))
    held, purged, purged_then_shadow, deleted, replaced_then_purged, replaced_then_deleted = keys = [
        digit * 12 for digit in "123456"
    ]
    assert [key for key in keys if verdict(operator, key) == "erased"] == [held, purged, purged_then_shadow, deleted]
    assert {verdict(operator, key) for key in (replaced_then_purged, replaced_then_deleted)} == {"facts_unknown"}
    assert any(WORDS_ONLY in caution for caution in operator.evidence(purged).cautions)
    operator.amend(purged, mode="shadow")
    operator.delete(purged)
    operator.register(FOUR, replaced_then_purged)
    assert verdict(operator, purged) == verdict(operator, replaced_then_purged) == "erased"
