"""A real database, changed as the registry and the swapper change it. The audits are made up."""

import hashlib
import secrets
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from lethegate.evidence.assembly import assemble
from lethegate.formats.checkpoints import CheckpointList, Replica, ReplicaList
from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import Exchange, ForgetSet
from lethegate.formats.manifest import AuditResult, Finding, Manifest, Parent
from lethegate.store.checkpoints import CheckpointRecord
from lethegate.store.records import DetectorRecord, DetectorVersion, FittedVersion
from lethegate_offline.data.rows import hash_examples

BASE_HASH = "b" * 64
FIT = Fit.from_bytes((Path(__file__).parents[1] / "formats/fit-format-2.safetensors").read_bytes())
FACTS = [Exchange(prompt=f"What is fact {number}?", response=f"It is {number}.") for number in range(8)]
FOUR, OTHER_FOUR = FACTS[:4], FACTS[4:]


class Operator:
    def __init__(self, database):
        self.database = database

    def record(self, key):
        return next((record for record in self.database.load()[1] if record.key == key), None)

    def register(self, facts, key=None, **fields):
        return self._submit(key or secrets.token_hex(6), ForgetSet(names=["Mira Quell"], forget=facts, **fields), False)

    def amend(self, key, **fields):
        """A new version with the same examples, as for a mode, a name or a false refusal."""
        self._submit(key, self._newest(key).model_copy(update=fields), self.record(key).purged)

    def fit(self, key):
        record = self.record(key)
        self.database.activate(self._version, [FittedVersion(record, record.newest.number, self._newest(key), FIT)])
        return key

    def purge(self, key):
        emptied = self._newest(key).model_copy(update={"forget": [], "retain": [], "false_refusals": None})
        self.database.purge(self._version, self.record(key), emptied, "ann")

    def delete(self, key):
        self.database.delete(self._version, key, "ann")

    @property
    def active(self):
        return self.database.swaps.rollback_path()[-1]

    def edit(self, *keys):
        """Adds a child of the active checkpoint, with no audit."""
        known = self.database.checkpoints.all()
        made_from = known[self.active].manifest.weights_sha256 if self.active in known else BASE_HASH
        manifest = Manifest(
            created=datetime.now(UTC),
            parent=Parent(name="", weights_sha256=made_from),
            files={"model.safetensors": hashlib.sha256(bytes(len(known))).hexdigest()},
            method="npo",
            settings={},
            forget_set_ids=list(keys),
        )
        return self.database.checkpoints.add(CheckpointRecord.new("/store", manifest, BASE_HASH), "ann").id

    def audit(self, checkpoint, facts, key=None, passed=True, checks=("facts",)):
        """Without `key`, as `lethegate audit` records one."""
        stored, record = self.database.checkpoints.all()[checkpoint], self.record(key)
        result = AuditResult(
            created=datetime.fromtimestamp(len(stored.manifest.audits), UTC),
            passed=passed,
            weights_sha256=stored.manifest.weights_sha256,
            report_sha256="0" * 64,
            forget_set_ids=[key] if key else [],
            forget_set_versions={key: record.newest.number} if record else {},
            facts_sha256=hash_examples(facts),
            findings=[Finding(check=name, passed=passed, text="") for name in checks],
        )
        self.database.checkpoints.add(
            replace(stored, manifest=stored.manifest.model_copy(update={"audits": [result]})), "ann"
        )

    def serve(self, checkpoint, rollback=False, override=None, exposed=(), fails=False):
        swaps = self.database.swaps
        swap = swaps.begin(swaps.rollback_path(), checkpoint, rollback, "ann", override)
        if exposed:
            swaps.start_rolling(swap, False, exposed)
            swap = swaps.get(swap.number)
        if fails:
            swaps.fail(swap, "No luck.")
        else:
            swaps.end_turn(swap, "one", 0)

    def erase(self, key, facts, **audit):
        checkpoint = self.edit(key)
        self.audit(checkpoint, facts, key, **audit)
        self.serve(checkpoint)
        return checkpoint

    def subject(self, key, blocked=False):
        with self.database.standings() as standings:
            return standings.subject(key, self.record(key), blocked)

    def evidence(self, key, blocked=False, **options):
        with self.database.standings() as standings:
            known = list(standings.checkpoints.values())
        listing = CheckpointList(
            active=self.active, previous=None, checkpoints=known, swap=None, stores=[], tap_layer=0
        )
        replica = Replica(id="1", name="one", policy_version=self._version, checkpoint=self.active)
        fleet, history = ReplicaList(policy_version=self._version, replicas=[replica]), self.database.history
        return assemble(
            self.subject(key, blocked), None, listing, fleet, history.of(key), history=history.check(), **options
        )

    @property
    def _version(self):
        return self.database.load()[0]

    def _newest(self, key):
        return self.database.forget_sets(key)[self.record(key).newest.number]

    def _submit(self, key, forget_set, purged):
        old = self.record(key)
        newest = DetectorVersion.of(old.newest.number + 1 if old else 1, forget_set)
        record = DetectorRecord(key, f"case-{key}", newest, datetime.now(UTC), purged=purged)
        self.database.submit(self._version, [(record, forget_set)], "ann")
        return key
