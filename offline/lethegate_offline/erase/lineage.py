"""Which checkpoint came from which."""

from dataclasses import dataclass

from lethegate.formats.checkpoints import BASE, Checkpoint, CheckpointList
from lethegate.formats.manifest import AuditResult


@dataclass(frozen=True)
class Lineage:
    """The active checkpoint and its ancestors, newest first. The base model stands in for an unknown parent."""

    checkpoints: list[Checkpoint]

    @staticmethod
    def of(listing: CheckpointList) -> "Lineage":
        unvisited = {checkpoint.id: checkpoint for checkpoint in listing.checkpoints}
        line = [unvisited.pop(listing.active)]
        while line[-1].id != BASE:
            line.append(unvisited.pop(line[-1].parent or BASE, unvisited[BASE]))
        return Lineage(line)

    @property
    def active(self) -> Checkpoint:
        return self.checkpoints[0]

    @property
    def origin(self) -> Checkpoint:
        """The model before its first erasure."""
        return next(checkpoint for checkpoint in self.checkpoints if not checkpoint.edited)

    def before(self, key: str) -> Checkpoint:
        """The last weights from which this subject had not been edited."""
        return next(checkpoint for checkpoint in self.checkpoints if key not in checkpoint.edited)

    def vouching_audit(self, key: str) -> AuditResult | None:
        """The newest audit of the served bytes, if it passed and names this subject."""
        audits = self.audits(self.active, key)
        return audits[-1] if audits and audits[-1].passed and audits[-1].forget_set_ids else None

    @staticmethod
    def audits(checkpoint: Checkpoint, key: str) -> list[AuditResult]:
        """One that names no subject may be about any who were edited."""
        return [audit for audit in checkpoint.audits if key in (audit.forget_set_ids or checkpoint.edited)]
