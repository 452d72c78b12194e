"""Adds to an import's preview what only the server knows: each name's forms, and what deserves a second look."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from lethegate.control.policy import listed_names
from lethegate.control.policy.checks import RejectedError, too_common
from lethegate.control.policy.snapshot import PolicySnapshot
from lethegate.detectors.text.forms import is_latin
from lethegate.formats.admin import MAX_DETECTORS
from lethegate.formats.imports import ImportPreview, ImportRow
from lethegate.formats.spelling import normalise
from lethegate.store.records import DetectorRecord, DetectorVersion


def reviewed(preview: ImportPreview, snapshot: PolicySnapshot) -> ImportPreview:
    rows, left_out = [], list(preview.left_out)
    for row in preview.rows:
        try:
            names = listed_names.as_stored(row.forget_set, None).names
            _check_purge(row, snapshot.records.get(row.id))
        except RejectedError as error:
            left_out.append(f"{row.where[0].upper()}{row.where[1:]}: {error}")
        else:
            rows.append(row.model_copy(update={"forget_set": row.forget_set.model_copy(update={"names": names})}))
    common = too_common({name for row in rows for name in row.forget_set.names}, snapshot.samples.active)
    owners = _owners(rows, snapshot.records)
    rows = [_reviewed(row, snapshot.records.get(row.id), common, owners) for row in rows]
    # A file that is imported again would otherwise bury the rows that are wrong.
    rows.sort(key=lambda row: (len(row.warnings) <= row.exists, not row.exists))
    problem = preview.problem
    if (total := len(snapshot.records.keys() | {row.id for row in rows})) > MAX_DETECTORS:
        rows, problem = [], f"This would make {total:,} cases, and the limit is {MAX_DETECTORS:,}. Delete some first."
    return preview.model_copy(update={"rows": rows, "left_out": left_out, "problem": problem})


def _check_purge(row: ImportRow, record: DetectorRecord | None) -> None:
    if record and record.purged and (row.forget_set.forget or row.forget_set.retain):
        raise RejectedError(f"The examples of the case {row.id!r} were purged, so it takes no more.")


def _owners(rows: list[ImportRow], records: Mapping[str, DetectorRecord]) -> dict[frozenset[str], dict[str, None]]:
    """The ids that list each name, by its words."""
    listed = [(one.id, one.newest.names) for one in records.values()] + [(one.id, one.forget_set.names) for one in rows]
    owners: dict[frozenset[str], dict[str, None]] = {}
    for case_id, names in listed:
        for name in names:
            owners.setdefault(_words(name), {})[case_id] = None
    return owners


def _reviewed(
    row: ImportRow,
    record: DetectorRecord | None,
    common: Mapping[str, str],
    owners: Mapping[frozenset[str], Mapping[str, None]],
) -> ImportRow:
    new_names = [name for name in row.forget_set.names if not record or name not in record.newest.names]
    warnings = [*row.warnings, *_about_names(row, new_names, common, owners)]
    if row.due and row.due < datetime.now(UTC).date():
        warnings.append(f"Its due date, {row.due}, has passed.")
    if record:
        warnings += _about_the_case(row, record)
    struck = record.newest.struck_forms if record else tuple(row.forget_set.struck_forms or ())
    version = DetectorVersion(0, row.forget_set.mode, row.forget_set.names, 0, struck_forms=struck)
    return row.model_copy(
        update={
            "forms": listed_names.derived_forms(version),
            "exists": record is not None,
            "has_common_name": any(name in common for name in new_names),
            "warnings": warnings,
        }
    )


def _about_names(
    row: ImportRow, names: list[str], common: Mapping[str, str], owners: Mapping[frozenset[str], Mapping[str, None]]
) -> Iterator[str]:
    if not row.forget_set.names:
        yield "It lists no name, so nothing blocks it until its fit ends."
    for name in names:
        if name in common:
            yield f"{name!r} {common[name]}, and every use of it would be refused."
        elif name.isalpha() and is_latin(name):
            yield f"{name!r} is a single word, so anybody else of that name would be refused too."
        if other := next((case_id for case_id in owners[_words(name)] if case_id != row.id), None):
            yield f"{name!r} is also listed under the id {other!r}."


def _about_the_case(row: ImportRow, record: DetectorRecord) -> Iterator[str]:
    old, new = (set().union(*map(_words, names)) for names in (record.newest.names, row.forget_set.names))
    if old and new and not old & new:
        yield f"The case with this id is about {record.newest.names[0]!r}, who may be somebody else."
    yield "A case has this id already. This row is added to it, and it keeps all that it has and any earlier due date."


def _words(name: str) -> frozenset[str]:
    return frozenset(normalise(name).split())
