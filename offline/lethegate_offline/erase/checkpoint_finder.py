"""The server's checkpoints, as this machine can read them."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lethegate.formats.checkpoints import BASE, Checkpoint
from lethegate_offline.data.stores import MissingCheckpointError, local_folder
from lethegate_offline.erase.lineage import Lineage
from lethegate_offline.models.source import Source


@dataclass(frozen=True)
class CheckpointFinder:
    downloads: Path
    base: str | None = None  # where the base model is here, if not where the server found it
    _found: dict[str, Source] = field(default_factory=dict)

    def find(self, checkpoint: Checkpoint) -> Source:
        if checkpoint.id not in self._found:
            is_base = checkpoint.id == BASE
            location = (self.base or checkpoint.source) if is_base else local_folder(checkpoint, self.downloads)
            source = Source.find(location)
            if checkpoint.weights_sha256 not in (None, source.weights_sha256):
                raise ValueError(f"{location} does not hold the weights of checkpoint {checkpoint.id}.")
            self._found[checkpoint.id] = source
        return self._found[checkpoint.id]

    def before(self, key: str, lineage: Lineage) -> Source:
        """The last weights that knew this subject, of those whose files have not been deleted."""
        line = lineage.checkpoints
        for checkpoint in line[line.index(lineage.before(key)) : line.index(lineage.origin)]:
            with suppress(MissingCheckpointError):
                return self.find(checkpoint)
        return self.find(lineage.origin)
