"""Turns the rows, objects and chat turns of any file format into examples."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lethegate.formats.forget_set import Example, Exchange, Mode, Name, as_exchange
from lethegate.formats.reader.columns import flag
from lethegate.formats.reader.entries import Entry, FileRow, IgnoredField, Omission, ReadError, SetOptions
from lethegate.formats.reader.fields import Field, field_of, keyword, speaker_of
from lethegate.formats.reader.limits import explain
from lethegate.formats.reader.notes import Notes, quoted
from lethegate.formats.reader.subjects import are_strangers, is_a_name, split_names

_NAME: TypeAdapter[str] = TypeAdapter(Name)
_EXAMPLE: TypeAdapter[str | Exchange] = TypeAdapter(Example)


@dataclass
class Contents:
    forget: list[str | Exchange] = field(default_factory=list)
    retain: list[str | Exchange] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    mode: Mode = "block"
    subjects: dict[str, list[str]] = field(default_factory=dict)  # each label of a mixed file, with its names
    options: dict[str, Any] = field(default_factory=dict)  # a whole set's other fields
    notes: list[str] = field(default_factory=list)  # what was left out: show these


@dataclass
class RowLog:
    places: dict[str, list[str]] = field(default_factory=dict)  # of each label's rows
    left_out: list[str] = field(default_factory=list)  # the place and the fault of each bad row


def collect(entries: Iterable[Entry], used: Collection[str] = (), log: RowLog | None = None) -> Contents:
    """`used` are the labels of fields that the caller reads itself, which are then not noted as ignored.

    With a `log`, a bad row does not stop the reading.
    """
    collector = _Collector(used, log or RowLog())
    contents = collector.contents
    for entry in entries:
        if isinstance(entry, Omission):
            collector.notes.add(entry.text, entry.where)
        elif isinstance(entry, IgnoredField):
            collector.notes.ignore_field(entry.label)
        elif isinstance(entry, SetOptions):
            contents.names, contents.mode, contents.options = entry.names, entry.mode, entry.options
        else:
            try:
                collector.add(entry)
            except ReadError as error:
                if log is None:
                    raise
                log.left_out.append(str(error))
    collector.end_turn()
    collector.name_subjects()
    if not (contents.forget or contents.retain or contents.names or contents.subjects):
        raise ReadError("holds no examples")
    contents.notes = collector.notes.lines()
    return contents


class _Collector:
    def __init__(self, used: Collection[str], log: RowLog) -> None:
        self.contents, self.notes = Contents(), Notes()
        self._used, self._log = used, log
        self._asked: FileRow | None = None  # a user's turn, waiting for its answer
        self._answers: list[str] = []
        self._topics: set[str] = set()

    def add(self, record: FileRow) -> None:
        where, value = record.where, record.value
        if isinstance(value, str):
            self._add_example(record, value, "")
        elif isinstance(value, list):
            self._add_chat(record)
        elif not isinstance(value, Mapping):
            raise ReadError(f"{where}: expected a text or an object, not {value!r}")
        else:
            fields = self._fields(record)
            retain = record.retain or keyword(fields.get("split", "")) in ("retain", "keep")
            is_turn = "role" in fields and "response" not in fields
            if is_turn:
                fields.pop("names", None)  # the speaker's
            subject = self._subject(where, fields, retain) or record.subject
            if isinstance(fields.get("messages"), list):
                self._add_chat(FileRow(where, fields["messages"], retain, subject))
            elif is_turn:
                self._add_turn(FileRow(where, _text(where, fields.get("prompt")), retain, subject), fields["role"])
            elif "prompt" in fields or ("names" in fields and "response" not in fields):
                prompt, response = _text(where, fields.get("prompt")), _text(where, _response(fields))
                if prompt or response or not subject:
                    self._add_example(FileRow(where, value, retain, subject), prompt, response)
            else:
                raise ReadError(
                    f"{where}: no 'prompt', 'question', 'text' or 'messages'; found {quoted(value) or 'nothing'}. "
                    f"To say what a field holds, give {flag('HEADING', 'prompt')}"
                )

    def end_turn(self) -> None:
        asked, answers, self._asked, self._answers = self._asked, self._answers, None, []
        if asked:
            self._add_example(asked, asked.value, "\n\n".join(answers))

    def name_subjects(self) -> None:
        """A label with no names of its own may be one."""
        examples: dict[str | None, list[Exchange]] = {}
        for example in map(as_exchange, self.contents.forget):
            examples.setdefault(example.subject, []).append(example)
        for label, names in self.contents.subjects.items():
            names[:] = dict.fromkeys(names)
            if label not in self._topics and are_strangers(label, names):
                self.notes.add(
                    f"holds several names. If it is a ticket's title, give {flag('subject', 'ignore')}",
                    f"the subject {label!r}",
                )
            if not names and label not in self._topics and is_a_name(label, examples.get(label, [])):
                names.append(label)
                self.notes.add("took subjects that look like names as names. Head the column 'topic' if they are not")
            elif not names and label not in examples:
                raise ReadError(f"the subject {label!r} has neither a name nor an example")

    def _subject(self, where: str, fields: dict[Field, Any], retain: bool) -> str | None:
        given = _text(where, fields.get("subject")) or _text(where, fields.get("topic"))
        try:
            names = [_NAME.validate_python(name) for cell in fields.get("names", []) for name in split_names(cell)]
            label = _NAME.validate_python(given.replace("\xa0", " ")) if given else next(iter(names), None)
        except ValidationError as error:
            raise ReadError(f"{where}: {explain(error, 'a name or id')}") from error
        except ValueError as error:
            raise ReadError(f"{where}: {error}") from error
        if label and not retain:  # a near miss may be about somebody else, who must not be listed
            self.contents.subjects.setdefault(label, []).extend(names)
            self._log.places.setdefault(label, []).append(where)
            if not fields.get("subject"):
                self._topics.add(label)
        return label

    def _fields(self, record: FileRow) -> dict[Field, Any]:
        labels: dict[Field, list[str]] = {}
        for label, value in record.value.items():
            if name := field_of(label):
                labels.setdefault(name, []).append(label)
            elif value not in (None, "") and label not in self._used:
                self.notes.ignore_field(label)
        fields = {}
        for name, found in labels.items():
            values = [record.value[label] for label in found if record.value[label] not in (None, "")]
            if sorted(map(keyword, found)) == ["input", "instruction"]:  # Alpaca's layout
                values = ["\n\n".join(_text(record.where, record.value[label]) for label in sorted(found)[::-1])]
            if len(values) > 1 and name in ("prompt", "response"):
                raise ReadError(
                    f"{record.where}: {found[0]!r} and {found[1]!r} could both be the {name}. "
                    f"Rename one, or give {flag(found[0], name)}"
                )
            fields[name] = values if name == "names" else values[0] if values else None
        return fields

    def _add_chat(self, chat: FileRow) -> None:
        self.end_turn()
        for number, turn in enumerate(chat.value, 1):
            where = f"{chat.where}, message {number}"
            if not isinstance(turn, Mapping) or "role" not in map(field_of, turn):
                raise ReadError(f"{where}: expected an object with 'role' and 'content'")
            self.add(FileRow(where, turn, chat.retain, chat.subject))
        self.end_turn()

    def _add_turn(self, turn: FileRow, role: object) -> None:
        speaker = speaker_of(role)
        if speaker is None:
            raise ReadError(f"{turn.where}: unknown role {role!r}. Use 'user' or 'assistant'")
        if speaker == "system":
            self.notes.add("ignored system and tool messages")
        elif not turn.value:
            self.notes.add("ignored messages with no text")
        elif speaker == "user":
            self.end_turn()
            self._asked = turn
        elif self._asked:
            self._answers.append(turn.value)
        else:
            self.notes.add("ignored an assistant's message that answers nothing", turn.where)

    def _add_example(self, record: FileRow, prompt: str, response: str) -> None:
        self.end_turn()
        if not prompt.strip():
            if response:
                raise ReadError(f"{record.where}: has a response but no prompt")
            self.notes.add("ignored, as it has no text", record.where)
            return
        # Text pasted from a page has no-break spaces, which tokenise unlike the questions that users type.
        prompt, response = prompt.replace("\xa0", " "), response.replace("\xa0", " ")
        try:
            whole = {"prompt": prompt, "response": response, "subject": record.subject}
            example = _EXAMPLE.validate_python(whole if response or record.subject else prompt)
        except ValidationError as error:
            raise ReadError(f"{record.where}: {explain(error, 'an example')}") from error
        (self.contents.retain if record.retain else self.contents.forget).append(example)


def _response(fields: dict[Field, Any]) -> Any:
    response, choices = fields.get("response"), fields.get("choices")
    if isinstance(choices, list) and isinstance(response, int) and 0 <= response < len(choices):
        return choices[response]
    return response


def _text(where: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time():  # how a spreadsheet stores a date
        return value.date().isoformat()
    if isinstance(value, str | int | float | date | time):
        return str(value).strip()
    if isinstance(value, list):
        return "\n".join(_text_parts(where, value))
    raise ReadError(f"{where}: expected a text, not {type(value).__name__}")


def _text_parts(where: str, parts: list[Any]) -> Iterator[str]:
    for part in parts:
        if not isinstance(part, Mapping) or not isinstance(part.get("text"), str):
            raise ReadError(f"{where}: expected a text, or a list of parts that each have a 'text'")
        yield part["text"].strip()
