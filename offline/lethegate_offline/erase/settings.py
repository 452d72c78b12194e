"""What an erasure can be told. Nothing here loads PyTorch."""

from pathlib import Path

from pydantic import Field

from lethegate_offline.audit.config import Config
from lethegate_offline.edit.settings import EditSettings, Fdcu, Npo
from lethegate_offline.training.settings import Resources, Settings


class Options(Settings):
    work: Path = Path("lethegate-erasures")  # gets the audit reports, and what a killed run resumes from
    store: str | None = None  # by default, the server's first
    base: str | None = None  # where the base model is on this machine
    min_general: float = Field(default=0.9, ge=0, le=1)
    config: Config = Config()
    resources: Resources = Resources()
    ladder: tuple[EditSettings, ...] = ()  # in place of `default_ladder`


def default_ladder(layers: int, tap_layer: int, min_utility: float) -> list[EditSettings]:
    return [Fdcu(), Npo()]
