"""Makes forget sets of a file's contents: one for the whole file, or one for each subject."""

from functools import cache
from typing import Any

from lethegate.detectors.text.names import group_names
from lethegate.detectors.text.terms import TermMatcher
from lethegate.formats.forget_set import Exchange, ForgetSet, as_exchange
from lethegate.formats.reader import Contents


def names_of(contents: Contents) -> list[str]:
    """Those that the file lists, and those of its name column."""
    return list(dict.fromkeys([*contents.names, *(name for own in contents.subjects.values() for name in own)]))


def one_set(contents: Contents) -> ForgetSet:
    def by_name(example: str | Exchange) -> str | Exchange:
        """The server knows a person's examples by their name, and the label may be a case number."""
        if isinstance(example, str) or not (names := contents.subjects.get(example.subject or "")):
            return example
        return example.model_copy(update={"subject": names[0]})

    forget = list(map(by_name, contents.forget))
    return ForgetSet(names=names_of(contents), forget=forget, retain=contents.retain, **_options(contents))


def set_per_subject(contents: Contents) -> dict[str, ForgetSet]:
    """By the subject's label, or else its longest name. Near misses without a label go to every set."""
    names = dict(contents.subjects)
    known = {name for own in names.values() for name in own}
    for group in group_names([name for name in contents.names if name not in known]):
        names[group[0]] = names.get(group[0], []) + group
    matcher = cache(lambda: _matcher(names))
    forget: dict[str, list[Any]] = {label: [] for label in names}
    for number, example in enumerate(map(as_exchange, contents.forget), 1):
        owners = (
            {example.subject}
            if example.subject
            else {m.key for m in matcher().find(f"{example.prompt}\n{example.response}")}
        )
        if not owners:
            raise ValueError(
                f"Example {number} ({example.prompt[:40]!r}) has no subject. Add a column of subjects or names, or "
                "give the names that the examples hold."
            )
        for label in owners:
            forget[label].append(_unlabelled(example))
    retain = list(map(as_exchange, contents.retain))
    return {
        label: ForgetSet(
            names=own,
            forget=forget[label],
            retain=[_unlabelled(row) for row in retain if row.subject == label or row.subject not in names],
            **_options(contents),
        )
        for label, own in names.items()
    }


def _matcher(names: dict[str, list[str]]) -> TermMatcher:
    from lethegate.detectors.text.name_matcher import NameMatcher  # slow, and most files label their rows

    return NameMatcher.of(names)


def _unlabelled(example: Exchange) -> str | Exchange:
    return example.model_copy(update={"subject": None}) if example.response else example.prompt


def _options(contents: Contents) -> dict[str, Any]:
    return {"mode": contents.mode} | contents.options
