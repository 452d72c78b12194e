"""Which audits are of a subject's present facts, also once the examples are gone.

While the examples are held, their hash is computed from them. An event that removes or rewrites them, and leaves the
facts the same, keeps the hashes that stood for them. It keeps none that no audit is to hold anyway.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from lethegate.formats.facts import Stated, hash_facts, stated_facts
from lethegate.formats.forget_set import Example, ForgetSet
from lethegate.formats.manifest import AuditResult
from lethegate.store.checkpoints import CheckpointRecord, stored_checkpoints
from lethegate.store.tables import detectors, history

_KEPT = "audited_facts"
_CHANGES = ("registered", "purged", "deleted")
_ENDINGS = ("nothing_to_erase", "erasure_stopped", "erasure_cancelled")
_EXAMPLES = TypeAdapter(list[Example])


@dataclass(frozen=True)
class KnownFacts:
    held: list[Stated] | None  # None after a purge or a deletion
    kept: frozenset[str]

    @cached_property
    def hashes(self) -> frozenset[str]:
        """An audit with any of these examined the present facts. They differ only in the facts' order."""
        return self.kept if self.held is None else self.kept | {hash_facts(self.held)}


class FactHashes:
    """Reads within the caller's transaction. For an event's details, ask before making the change."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def of(self, key: str) -> KnownFacts:
        query = sa.select(detectors.c.forget_set).where(detectors.c.key == key, ~detectors.c.purged)
        text = self._connection.execute(query).scalar()
        held = stated_facts(_EXAMPLES.validate_python(json.loads(text)["forget"])) if text else None
        last = self._last_event(key, *_CHANGES)
        if last and _KEPT in last.details:
            return KnownFacts(held, frozenset(last.details[_KEPT]))
        return KnownFacts(held, self._by_version(key) if held is None else frozenset())

    def on_removal(self, key: str) -> dict[str, Any]:
        """Details for an event after which the examples are not held, and the facts are what they were."""
        return {_KEPT: self._to_keep(key, self.of(key))}

    def on_submission(self, key: str, forget_set: ForgetSet) -> dict[str, Any]:
        old, new = self.of(key), stated_facts(forget_set.forget)
        is_same = hash_facts(new) in old.hashes or (old.held is not None and set(new) == set(old.held))
        return {_KEPT: kept} if is_same and (kept := self._to_keep(key, old)) else {}

    @cached_property
    def checkpoints(self) -> dict[str, CheckpointRecord]:
        return stored_checkpoints(self._connection)

    @cached_property
    def _audits(self) -> dict[str, list[AuditResult]]:
        found: dict[str, list[AuditResult]] = {}
        for checkpoint in self.checkpoints.values():
            for audit in checkpoint.manifest.audits:
                for key in audit.forget_set_ids:
                    found.setdefault(key, []).append(audit)
        return found

    def _to_keep(self, key: str, facts: KnownFacts) -> list[str]:
        last = self._last_event(key, "erasure_started", *_ENDINGS, *_CHANGES)
        if last and last.action == "erasure_started":  # its audit may be still to come
            return sorted(facts.hashes)
        return sorted(facts.kept | (facts.hashes & {audit.facts_sha256 for audit in self._audits.get(key, [])}))

    def _by_version(self, key: str) -> frozenset[str]:
        """Release 0.1 kept no hash. Any new version with examples may have had other facts, even as many."""
        last_held, was_purged = None, False
        for action, details in self._connection.execute(_events(key, *_CHANGES).order_by(history.c.number)):
            was_purged |= action == "purged"
            if action == "registered" and (details["examples"] or not was_purged):
                last_held = details["version"]
        return frozenset(
            audit.facts_sha256
            for audit in self._audits.get(key, [])
            if audit.facts_sha256 and last_held and audit.forget_set_versions.get(key) == last_held
        )

    def _last_event(self, key: str, *actions: str) -> sa.Row[Any] | None:
        return self._connection.execute(_events(key, *actions).order_by(history.c.number.desc()).limit(1)).first()


def _events(key: str, *actions: str) -> sa.Select:
    return sa.select(history.c.action, history.c.details).where(history.c.subject == key, history.c.action.in_(actions))
