"""Whatever an operator does, in whatever order, "Erased" is said of a subject exactly when it should be.

The oracle keeps the facts themselves in plain lists. It knows nothing of hashes, versions or the history.
"""

import shutil
from pathlib import Path
from tempfile import mkdtemp

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from lethegate.evidence.protection import replay
from lethegate.store.database import Database
from lethegate_offline.data.rows import hash_examples
from tests.store.subjects import FACTS, Operator

ADA, BO = "a" * 12, "b" * 12
# As many other facts, the same in another order, fewer, and more. The two subjects share none.
SETS = {key: [[a, b], [c, d], [b, a], [a], [a, b, c]] for key, (a, b, c, d) in {ADA: FACTS[:4], BO: FACTS[4:]}.items()}
keys, choices = st.sampled_from([ADA, ADA, BO]), st.integers(0, 4)
removals = st.sampled_from(["purged", "purged", "purged", "deleted"])


class Operations(RuleBasedStateMachine):
    def __init__(self, folder):
        super().__init__()
        self.operator = Operator(Database(folder))
        with self.operator.database.connection.reading() as connection:  # waiting for the disk would double the time
            connection.connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")
        self.facts, self.examples = {}, {}  # the last facts submitted, and whether they are held, purged or deleted
        self.audits, self.served = {"base": []}, "base"  # each audit is whom it names, its facts and its verdict
        self.erased = {}  # as of the last check
        self.must_stay, self.must_become = set(), set()
        self.running = {}  # the facts of each erasure under way, until they are replaced
        self.shown_to_audits = set()

    @initialize()
    def begin_with_one_erased(self):
        for key in SETS:
            self.replace(key, 0, "block")
        self.erase(ADA, False)

    @rule(key=keys, choice=choices, mode=st.sampled_from(["block", "shadow"]))
    def replace(self, key, choice, mode):
        if self.examples.get(key) != "deleted":
            new = SETS[key][choice]
            self.operator.register(new, key, mode=mode)
            if self.examples.get(key) == "held" and set(new) == set(self.facts[key]):
                self.must_stay.add(key)
            else:
                self.running.pop(key, None)
            self.facts[key], self.examples[key] = new, "held"

    @rule(key=keys, change=st.sampled_from(["shadow", "block", "name", "false refusal", "question"]))
    def amend(self, key, change):
        fields = {"shadow": {"mode": "shadow"}, "block": {"mode": "block"}, "name": {"names": ["Mimi"]}}
        if self.examples[key] == "held":
            fields["false refusal"] = {"false_refusals": ["Hello"]}
            fields["question"] = {"forget": [*self.facts[key], "Who is she?", self.facts[key][0]]}
        if self.examples[key] != "deleted" and change in fields:
            self.operator.amend(key, **fields[change])
            self.must_stay.add(key)

    @rule(key=keys, how=removals)
    def remove(self, key, how):
        if self.examples[key] not in (how, "deleted"):
            (self.operator.purge if how == "purged" else self.operator.delete)(key)
            self.examples[key] = how
            self.must_stay.add(key)

    @rule(key=keys, choice=choices, how=removals)
    def replace_and_remove(self, key, choice, how):
        """The pair that loses most of what the server knew, which chance alone seldom draws."""
        self.replace(key, choice, "shadow")
        self.erased_is_said_when_it_is_true()
        self.remove(key, how)

    @rule(key=keys)
    def start_erasure(self, key):
        if self.examples[key] == "held":
            self.operator.database.history.record(key, "erasure_started", "ann")
            self.running[key] = self.facts[key]
            self.shown_to_audits.update(hash_examples(own) for own in SETS[key] if set(own) == set(self.facts[key]))

    @rule(key=keys, audits_the_other=st.booleans())
    def erase(self, key, audits_the_other):
        """Ends an erasure that is under way, or runs a whole one."""
        if key not in self.running:
            self.start_erasure(key)
        if key in self.running:
            self.audits[checkpoint := self.operator.edit(key)] = []
            self._audit(checkpoint, key, self.running.pop(key), True)
            for other in SETS.keys() - {key}:
                if audits_the_other and self.examples[other] == "held":
                    self._audit(checkpoint, other, self.facts[other], True)
            self._serve(checkpoint)
            self.must_become.add(key)

    @rule(key=keys, choice=st.none() | choices, named=st.booleans(), passed=st.booleans())
    def audit_again(self, key, choice, named, passed):
        if self.served != "base":
            facts = self.facts[key] if choice is None else SETS[key][choice]
            self._audit(self.served, key if named else None, facts, passed)
            self.must_stay.update(SETS if passed else ())

    @rule(back=st.integers(-1, 4), returns=st.booleans())
    def swap(self, back, returns):
        """To any checkpoint, or with -1 to a fine-tuned one that has no audit."""
        before = self.served
        if back < 0:
            self.audits[self.operator.edit()] = []
        self._serve(list(self.audits)[-1 - max(back, 0) % len(self.audits)])
        if returns:
            self.erased_is_said_when_it_is_true()
            self._serve(before)

    @invariant()
    def erased_is_said_when_it_is_true(self):
        with self.operator.database.standings() as standings:
            subjects = [standings.subject(key, None, False) for key in SETS]
        for subject in subjects:
            key, standing = subject.key, subject.standing
            passes = self._passes(key)
            may = any(set(facts) == set(self.facts[key]) for facts in passes)
            must = key in self.must_become or (self.examples[key] == "held" and self.facts[key] in passes)
            must |= key in self.must_stay and self.erased[key]
            assert must <= standing.erased <= may
            assert standing.summary.startswith("Erased") == standing.erased == bool(standing.audit)
            assert replay(self.operator.database.history.of(key), True)[-1].after.erased <= standing.erased
            assert subject.state == "live" or not standing.erased
            assert "have had none" not in standing.summary or not any(
                named == key or facts == self.facts[key] for named, facts, _ in self._audits_about(key)
            )
            self.erased[key] = standing.erased
        self.must_stay, self.must_become = set(), set()

    def teardown(self):
        """No hash is kept of facts that were never put to an audit."""
        events = self.operator.database.history.newest()
        assert {kept for event in events for kept in event.details.get("audited_facts", [])} <= self.shown_to_audits

    def _audit(self, checkpoint, key, facts, passed):
        self.operator.audit(checkpoint, facts, key, passed)
        self.audits[checkpoint].append((key, facts, passed))
        self.shown_to_audits.add(hash_examples(facts))

    def _serve(self, checkpoint):
        self.operator.serve(checkpoint)
        self.served = checkpoint

    def _audits_about(self, key):
        """One that names nobody is about this subject too, unless it repeats an audit of the other alone."""
        audits = self.audits[self.served]
        own = [facts for named, facts, _ in audits if named == key]
        others = [facts for named, facts, _ in audits if named not in (key, None) and facts not in own]
        return [audit for audit in audits if audit[0] == key or (audit[0] is None and audit[1] not in others)]

    def _passes(self, key):
        found = []
        for named, facts, passed in self._audits_about(key):
            if not passed:
                found = []
            elif named:
                found.append(facts)
        return found


def test_generated_sequences_of_operations(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    Database(empty)

    def machine():
        return Operations(shutil.copytree(empty, Path(mkdtemp(dir=tmp_path)), dirs_exist_ok=True))

    limits = settings(
        max_examples=25,
        stateful_step_count=12,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=limits)
