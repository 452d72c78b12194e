"""The checkpoints that the server knows, and what their lineage says about each subject."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from lethegate.formats.checkpoints import BASE, RUNNING_SWAP, Checkpoint
from lethegate.formats.manifest import AuditResult, Manifest
from lethegate.store.connection import Connection, in_utc
from lethegate.store.history import event
from lethegate.store.tables import checkpoints, policy, swaps

_ID_CHARACTERS = 12
# A manifest may call its sets and its method anything, even by a person's name. Only these forms reach the history.
_KEY, _METHOD = re.compile(r"[0-9a-f]{12}"), re.compile(r"[a-z0-9_-]{1,32}")


class CheckpointInUseError(Exception):
    """It is served, or a swap to it is under way."""


@dataclass(frozen=True)
class CheckpointRecord:
    id: str
    source: str
    manifest: Manifest
    base_sha256: str
    added_at: datetime
    removed_at: datetime | None = None

    @staticmethod
    def new(source: str, manifest: Manifest, base_sha256: str) -> "CheckpointRecord":
        return CheckpointRecord(
            manifest.weights_sha256[:_ID_CHARACTERS], source, manifest, base_sha256, datetime.now(UTC)
        )


class CheckpointStore:
    def __init__(self, connection: Connection, erased_keys: Callable[[sa.Connection], list[str]]) -> None:
        self._connection, self._erased_keys = connection, erased_keys

    def all(self) -> dict[str, CheckpointRecord]:
        with self._connection.reading() as connection:
            return stored_checkpoints(connection)

    def add(self, new: CheckpointRecord, actor: str) -> Checkpoint:
        """Known weights keep their date and their audits, so that no copy with fewer can hide a failure."""
        with self._connection.changing(step=0) as (connection, version):
            return self.add_within(connection, version, new, actor)

    def add_within(self, connection: sa.Connection, version: int, new: CheckpointRecord, actor: str) -> Checkpoint:
        manifest, added_at = new.manifest, new.added_at
        if old := stored_checkpoints(connection).get(new.id):
            audits = old.manifest.audits + [audit for audit in manifest.audits if audit not in old.manifest.audits]
            manifest, added_at = manifest.model_copy(update={"audits": audits}), old.added_at
        connection.execute(checkpoints.delete().where(checkpoints.c.id == new.id))
        row = vars(new) | {"manifest": manifest.model_dump_json(), "added_at": added_at}
        connection.execute(checkpoints.insert().values(row))
        added = describe(stored_checkpoints(connection))[new.id]
        details: dict[str, Any] = added.model_dump(include={"weights_sha256", "method", "audited", "edited"})
        if new.id == connection.scalar(sa.select(policy.c.checkpoint)):  # a new audit can change who is erased
            details["erased"] = self._erased_keys(connection)
        connection.execute(event(version, "checkpoint_added", actor, None, new.id, **details))
        return added

    def remove(self, checkpoint_id: str, actor: str) -> None:
        """Only marks it. Its audits and lineage stay, so nobody's standing changes, and adding it again restores it."""
        with self._connection.changing(step=0) as (connection, version):
            coming = connection.scalars(sa.select(swaps.c.checkpoint).where(swaps.c.status.in_(RUNNING_SWAP))).all()
            if checkpoint_id in (connection.scalar(sa.select(policy.c.checkpoint)), *coming):
                raise CheckpointInUseError
            listed = checkpoints.c.id == checkpoint_id, checkpoints.c.removed_at.is_(None)
            if connection.execute(checkpoints.update().where(*listed).values(removed_at=datetime.now(UTC))).rowcount:
                details = describe(stored_checkpoints(connection))[checkpoint_id].model_dump(include={"edited"})
                connection.execute(event(version, "checkpoint_removed", actor, None, checkpoint_id, **details))


def removed_checkpoints(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(checkpoints.c.id).where(checkpoints.c.removed_at.is_not(None))))


def stored_checkpoints(connection: sa.Connection) -> dict[str, CheckpointRecord]:
    rows = connection.execute(sa.select(checkpoints).order_by(checkpoints.c.added_at))
    fields = (in_utc(row) for row in rows)
    return {
        own["id"]: CheckpointRecord(manifest=Manifest.model_validate_json(own.pop("manifest")), **own) for own in fields
    }


def describe(stored: dict[str, CheckpointRecord], base_source: str = "") -> dict[str, Checkpoint]:
    """By id, the base model first."""
    done = {BASE: Checkpoint(id=BASE, source=base_source)}
    by_hash = {one.manifest.weights_sha256: one for one in stored.values()}

    def described(one: CheckpointRecord, descendants: frozenset[str]) -> Checkpoint:
        if one.id not in done:
            made_from, line = one.manifest.parent.weights_sha256, descendants | {one.id}
            parent = done[BASE] if made_from == one.base_sha256 else None
            if (known := by_hash.get(made_from)) and known.id not in line:
                parent = described(known, line)
            done[one.id] = _described(one, parent)
        return done[one.id]

    return {BASE: done[BASE]} | {one.id: described(one, frozenset()) for one in stored.values()}


def _described(one: CheckpointRecord, parent: Checkpoint | None) -> Checkpoint:
    manifest, weights = one.manifest, one.manifest.weights_sha256
    audits = sorted((a for a in manifest.audits if a.weights_sha256 == weights), key=lambda audit: audit.created)
    # The newest verdict on each subject; "" stands for an edit that names none.
    passed = {key: audit.passed for audit in audits for key in audit.forget_set_ids or manifest.forget_set_ids or [""]}
    audited = bool(passed) and all(passed.values()) and passed.keys() >= set(manifest.forget_set_ids)
    edited = list(dict.fromkeys([*(parent.edited if parent else []), *filter(_KEY.fullmatch, manifest.forget_set_ids)]))
    checkpoint = Checkpoint(
        id=one.id,
        source=one.source,
        weights_sha256=weights,
        parent=parent.id if parent else None,
        method=manifest.method if _METHOD.fullmatch(manifest.method) else None,
        added_at=one.added_at,
        removed_at=one.removed_at,
        audits=audits,
        audited=audited,
        edited=edited,
        # Weights that nobody vouches for may have been taught anything, so they inherit no erasure.
        erased=parent.erased if parent and audited else [],
    )
    verdicts = dict.fromkeys(checkpoint.erased, True)
    for key, own in checkpoint.audits_by_subject().items():
        verdicts[key] = bool(valid_passes(own)) or (key in verdicts and all(audit.passed for audit in own))
    checkpoint.erased = [key for key, verdict in verdicts.items() if verdict and _KEY.fullmatch(key)]
    return checkpoint


def valid_passes(audits: list[AuditResult]) -> list[AuditResult]:
    """Those of one subject's audits that name them, and came after the last failure.

    One that names nobody does not record whether its limits were eased. It can take an erasure away, but not grant one.
    """
    return [audit for audit in takewhile(lambda audit: audit.passed, reversed(audits)) if audit.forget_set_ids][::-1]
