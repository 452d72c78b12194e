"""What the reader of each file format gives, before it is turned into examples."""

from dataclasses import dataclass, field
from typing import Any

from lethegate.formats.forget_set import Mode


class ReadError(ValueError):
    """Names the place and the cause."""


@dataclass(frozen=True)
class FileRow:
    where: str
    value: Any  # a text, a mapping of labels to values, or a list of chat turns
    retain: bool = False
    subject: str | None = None


@dataclass(frozen=True)
class HeadedRows:
    """Rows whose columns mean the same throughout."""

    where: str  # of the header
    labels: list[str]
    rows: list[FileRow]
    left_out: list[str] = field(default_factory=list)  # in a preview, the place and the fault of each malformed row


@dataclass(frozen=True)
class Omission:
    text: str
    where: str = ""


@dataclass(frozen=True)
class IgnoredField:
    label: str


@dataclass(frozen=True)
class SetOptions:
    names: list[str]
    mode: Mode
    options: dict[str, Any]


Entry = FileRow | Omission | IgnoredField | SetOptions
