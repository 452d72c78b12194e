"""Reads one export of tickets into a preview, in a process of its own. Like `upload_reader`, it imports little."""

import json
import re
import shlex
import sys
from pathlib import Path

from pydantic import ValidationError

from lethegate.detectors.forget_sets import set_per_subject
from lethegate.formats.imports import FIELD_LABELS, ImportPreview, ImportRow, PreviewOptions
from lethegate.formats.reader.exports import AmbiguousDatesError, Export, ExportContents
from lethegate.formats.reader.limits import check_count, check_ids, explain
from lethegate.formats.reader.records import RowLog
from lethegate.server.upload_reader import write_result

_MAPPING = re.compile(r"""--column ('(?:[^']|'"'"')*'(?!")|\S+=[a-z-]+)( (?=--column))?""")
_WORDINGS = {
    "holds no examples": "No row can be imported",
    "Give --dates": "Choose the order of dates",
    "give --encoding": "choose its encoding",
    "Give --format json": "Save it with the suffix .json",
    "cannot tell the format from the name. Give --format, one of": "This kind of file cannot be read. Save it as",
    ". `lethegate detector import` makes a set for each subject": "",
}


def read_export(path: Path, options: PreviewOptions) -> ImportPreview | str:
    """Or why it cannot be read. The rows still lack what only the server knows."""
    try:
        export = Export(path, options)
    except ValueError as error:
        return _for_a_form(str(error))
    rows, notes, problem, asks_for_dates = [], [], None, False
    try:
        found = export.read()
        rows, notes = _rows(found, export.log), found.contents.notes
    except ValueError as error:
        problem = _for_a_form(explain(error) if isinstance(error, ValidationError) else str(error))
        asks_for_dates = isinstance(error, AmbiguousDatesError)
    return ImportPreview(
        columns=export.columns(),
        header=export.has_header,
        problem=problem,
        asks_for_dates=asks_for_dates,
        rows=rows,
        left_out=list(map(_for_a_form, export.log.left_out)),
        notes=list(map(_for_a_form, notes)),
    )


def _rows(found: ExportContents, log: RowLog) -> list[ImportRow]:
    rows = []
    check_count(found.contents.subjects)
    for label, forget_set in set_per_subject(found.contents).items():
        places = log.places.get(label) or ["the list of names"]
        try:
            check_ids([label])
        except ValueError as error:
            log.left_out.append(f"{places[0]}: {error}")
            continue
        days = {found.due_dates[where] for where in places if where in found.due_dates}
        warnings = [_for_a_form(text) for where in places for text in found.warnings.get(where, [])]
        warnings += ["Its rows have different due dates, and the earliest is taken."] * (len(days) > 1)
        rows.append(
            ImportRow(id=label, where=places[0], forget_set=forget_set, due=min(days, default=None), warnings=warnings)
        )
    return rows


def _for_a_form(message: str) -> str:
    """The reader advises flags, and this is read by somebody who chooses each column's meaning from a list."""
    message = _MAPPING.sub(_as_a_choice, message)
    for flag, words in _WORDINGS.items():
        message = message.replace(flag, words)
    return f"{message[:1].upper()}{message[1:].removesuffix('.')}."


def _as_a_choice(flag: re.Match[str]) -> str:
    heading, _, name = shlex.split(flag[1])[0].rpartition("=")
    column = "a column" if heading == "HEADING" else f"the column {heading!r}"
    label = next((label for field, label in FIELD_LABELS.items() if field == name), name)
    return f"{column} the meaning {label!r}{' and ' if flag[2] else ''}"


if __name__ == "__main__":
    write_result(read_export(Path(sys.argv[1]), PreviewOptions(**json.load(sys.stdin))))
