"""Which checkpoint came from which."""

from dataclasses import dataclass

from lethegate.formats.checkpoints import BASE, Checkpoint, CheckpointList


@dataclass(frozen=True)
class Lineage:
    """The active checkpoint and its ancestors, newest first. The base model stands in for an unknown parent."""

    checkpoints: list[Checkpoint]

    @staticmethod
    def of(listing: CheckpointList) -> "Lineage":
        unvisited = {checkpoint.id: checkpoint for checkpoint in listing.on_record}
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
