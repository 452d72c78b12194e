"""Whether a subject is erased. The evidence, the commands, the console and the swaps all take the answer from here."""

from collections.abc import Iterator
from functools import cache, cached_property

import sqlalchemy as sa

from lethegate.formats.checkpoints import Checkpoint
from lethegate.formats.history import State, Subject
from lethegate.formats.manifest import AuditResult
from lethegate.formats.standing import Standing, Verdict
from lethegate.store.checkpoints import describe, valid_passes
from lethegate.store.fact_hashes import FactHashes
from lethegate.store.records import DetectorRecord
from lethegate.store.tables import policy


class Standings:
    """The audits, the facts and the active checkpoint at one moment. Use it within the connection's transaction."""

    def __init__(self, connection: sa.Connection, serving: str | None = None) -> None:
        """With `serving`, as they would be if that checkpoint were the active one."""
        hashes = FactHashes(connection)
        self.checkpoints = describe(hashes.checkpoints)
        self.active = self.checkpoints[serving or connection.execute(sa.select(policy.c.checkpoint)).scalar_one()]
        self._facts = cache(hashes.of)
        self._audits = cache(lambda checkpoint_id: self.checkpoints[checkpoint_id].audits_by_subject())

    def subject(self, key: str, record: DetectorRecord | None, blocked: bool) -> Subject:
        state, checkpoint = self._furthest_steps.get(key, ("blocked" if blocked else "unblocked", None))
        audit = self.vouching_audit(key, self.active)
        return Subject(
            key=key,
            id=record.id if record else None,
            state=state,
            blocked=blocked,
            checkpoint=checkpoint,
            purged=record.purged if record else False,
            standing=Standing.of("erased" if audit else self._shortfall(key, state), audit),
        )

    def vouching_audit(self, key: str, checkpoint: Checkpoint) -> AuditResult | None:
        """The newest pass of these weights that names the subject, is of their present facts, and still stands."""
        passes = valid_passes(self._audits(checkpoint.id).get(key, []))
        return next((audit for audit in reversed(passes) if audit.facts_sha256 in self._facts(key).hashes), None)

    def uncovered(self, wanted: set[str], leaving: str, target: str) -> set[str]:
        """Who would depend on the gate after a swap: those `wanted` gone who are not, and those who would come back."""
        old, new = self.checkpoints[leaving], self.checkpoints[target]
        return ((wanted | self._covered(old)) - self._covered(new)) | (set(old.erased) - set(new.erased))

    @cached_property
    def _furthest_steps(self) -> dict[str, tuple[State, str | None]]:
        """Of each subject that was edited, with the newest checkpoint that reached that step."""
        steps: dict[str, tuple[State, str | None]] = {}
        steps |= {key: ("edited", one.id) for one in self.checkpoints.values() for key in one.edited}
        steps |= {key: ("audited", one.id) for one in self.checkpoints.values() for key in one.erased}
        steps |= dict.fromkeys(self.active.erased, ("live", self.active.id))
        return steps

    def _covered(self, checkpoint: Checkpoint) -> set[str]:
        """An ancestor's audit of the present facts will do here, since a purge rules out any newer one."""
        return {
            key
            for key in checkpoint.erased
            if any(self.vouching_audit(key, one) for one in self._line(key, checkpoint))
        }

    def _line(self, key: str, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
        """The checkpoint, and each ancestor from which it inherits the subject's erasure."""
        yield checkpoint
        while (
            checkpoint.parent
            and checkpoint.audited
            and all(audit.passed for audit in self._audits(checkpoint.id).get(key, []))
        ):
            yield (checkpoint := self.checkpoints[checkpoint.parent])

    def _shortfall(self, key: str, state: State) -> Verdict:
        audits = self._audits(self.active.id).get(key, [])
        if passes := valid_passes(audits):
            is_comparable = self._facts(key).held is not None and all(audit.facts_sha256 for audit in passes)
            return "facts_changed" if is_comparable else "facts_unknown"
        if audits:
            return "unnamed" if all(audit.passed for audit in audits) else "failed"
        by_state: dict[State, Verdict] = {"live": "inherited", "audited": "not_served", "edited": "unaudited"}
        return by_state.get(state, "unedited")


def erased_keys(connection: sa.Connection) -> list[str]:
    """Of everyone who is erased from the served weights."""
    standings = Standings(connection)
    return [key for key in standings.active.erased if standings.vouching_audit(key, standings.active)]
