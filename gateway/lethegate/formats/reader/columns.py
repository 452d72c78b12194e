"""What the user says that a file's columns hold."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self, get_args

from lethegate.formats.reader.entries import ReadError
from lethegate.formats.reader.headings import Meaning, PersonField
from lethegate.formats.reader.notes import quoted
from lethegate.formats.spelling import normalise

FIELDS: tuple[Meaning, ...] = (
    *get_args(PersonField),
    "prompt",
    "response",
    "role",
    "split",
    "subject",
    "topic",
    "ignore",
)
_FIELD_OF = {normalise(name): name for name in FIELDS}


@dataclass(frozen=True)
class ColumnMap:
    headings: Mapping[str, Meaning] = field(default_factory=dict)  # as `_plain` spells them
    numbers: Mapping[int, Meaning] = field(default_factory=dict)  # from 1
    required: bool = True  # that the file has each of these columns
    finds_people: bool = True  # false for a file that is read for its examples alone
    # Whether a table must have headings that are known, or is taken with any or none, for the user to map.
    header: Literal["known", "guessed", "present", "absent"] = "known"

    @classmethod
    def parse(cls, mappings: Iterable[str]) -> Self:
        """Each is 'HEADING=FIELD' or 'NUMBER=FIELD'. Raises `ReadError`."""
        given: dict[str, Meaning] = {}
        for mapping in mappings:
            heading, _, name = mapping.rpartition("=")
            if not (heading := _plain(heading)) or not (meaning := _FIELD_OF.get(normalise(name))):
                raise ReadError(
                    f"the column mapping {mapping!r} should be HEADING=FIELD, such as 'Requester=name', "
                    f"where FIELD is one of {', '.join(FIELDS)}"
                )
            if given.setdefault(heading, meaning) != meaning:
                raise ReadError(f"the column {heading!r} is mapped both to {given[heading]} and to {meaning}")
        numbers = {key: int(key) for key in given if key.isdecimal() and len(key) < 6}
        return cls(
            {key: meaning for key, meaning in given.items() if key not in numbers},
            {number: given[key] for key, number in numbers.items()},
        )

    @classmethod
    def by_label(cls, meanings: Mapping[str, Meaning]) -> Self:
        """For tables that have been read already."""
        return cls({_plain(label): meaning for label, meaning in meanings.items()}, required=False)

    def where_present(self) -> Self:
        """For a command's further files, which need not have the first one's columns."""
        return replace(self, numbers={}, required=False)

    def for_examples(self) -> Self:
        return replace(self, finds_people=False)

    def meaning(self, label: str) -> Meaning | None:
        by_number = next((meaning for number, meaning in self.numbers.items() if label == unnamed(number)), None)
        return by_number or (self.headings.get(_plain(label)) if self.headings else None)

    def check_present(self, labels: Collection[str]) -> None:
        present = set(map(_plain, labels))
        missing = [repr(heading) for heading in self.headings if heading not in present]
        missing += [str(number) for number in self.numbers if unnamed(number) not in present]
        if missing and self.required:
            raise ReadError(f"has no column {missing[0]}" + (f". It has {quoted(labels)}" if labels else ""))


def unnamed(number: int) -> str:
    """The label of a column that has no heading, or is mapped by its number."""
    return f"column {number}"


def is_unnamed(label: str) -> bool:
    return bool(re.fullmatch(r"column \d+", label))


def flag(label: str, meaning: Meaning) -> str:
    """What to type, for a message."""
    return "--column " + shlex.quote(f"{' '.join(label.split())}={meaning}")


def _plain(heading: str) -> str:
    return " ".join(heading.casefold().split())
