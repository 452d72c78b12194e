"""Admin bodies for importing an export of tickets: its preview, and the cases that are then saved."""

import datetime as dt
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from lethegate.formats.admin import MAX_DETECTORS, NameForm
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.history import DueDate

ColumnField = Literal[
    "id",
    "name",
    "first-name",
    "middle-name",
    "last-name",
    "alias",
    "email",
    "phone",
    "due",
    "prompt",
    "response",
    "role",
    "messages",
    "choices",
    "split",
    "subject",
    "topic",
    "ignore",
]
DateOrder = Literal["day_first", "month_first"]

FIELD_LABELS: dict[ColumnField, str] = {
    "id": "Case id",
    "name": "Full name",
    "first-name": "First name",
    "middle-name": "Middle name",
    "last-name": "Last name",
    "alias": "Aliases",
    "email": "Email address",
    "phone": "Phone number",
    "due": "Due date",
    "prompt": "Example",
    "response": "Example's answer",
    "role": "Speaker of a chat",
    "messages": "Whole chat",
    "choices": "Choice of answers",
    "split": "Forget or retain",
    "subject": "Subject of the examples",
    "topic": "Topic of the examples",
    "ignore": "Not used",
}


class PreviewOptions(BaseModel):
    # Neither the file's name nor its headings: they may be a person's, and proxies log URLs.
    format: str = Field(pattern=r"^[A-Za-z]{1,16}$", description="The file's suffix, such as csv or xlsx.")
    encoding: str = Field(default="utf-8", pattern=r"^[A-Za-z0-9_.:-]{1,40}$")
    column: list[Annotated[str, StringConstraints(pattern=rf"^[1-9][0-9]{{0,4}}=({'|'.join(FIELD_LABELS)})$")]] = Field(
        default=[], description="NUMBER=FIELD, with a column's `number`. The others keep their suggested fields."
    )
    header: bool | None = Field(default=None, description="Whether the file has a row of headings, if that is unclear.")
    dates: DateOrder | None = Field(default=None, description="How to read 01/02/2027, if the file does not show it.")


class Column(BaseModel):
    number: int = Field(description="From 1.")
    heading: str
    samples: list[str]
    field: ColumnField = Field(description="What it was read as.")


class ImportRow(BaseModel):
    id: str
    where: str = Field(description="Its first place in the file.")
    forget_set: ForgetSet = Field(description="As an import takes it. Add `struck_forms` to strike any of `forms`.")
    forms: list[NameForm] = Field(default=[], description="Derived from its names.")
    due: dt.date | None
    exists: bool = Field(default=False, description="A case has this id, and would be added to.")
    has_common_name: bool = Field(
        default=False, description="It is saved only with `confirm_common_names` in its forget set."
    )
    warnings: list[str]


class ImportPreview(BaseModel):
    columns: list[Column]
    fields: dict[ColumnField, str] = Field(default=FIELD_LABELS, description="What the messages call each field.")
    header: bool = Field(description="Whether a row was taken as the headings.")
    problem: str | None = Field(description="What must be settled before there can be any rows.")
    asks_for_dates: bool = Field(description="The due dates can be read in two ways, so `dates` is needed.")
    rows: list[ImportRow] = Field(description="One for each case. Those with warnings come first.")
    left_out: list[str] = Field(description="Each row of the file that cannot be imported, with its place and cause.")
    notes: list[str] = Field(description="About the file as a whole.")


class NewCase(BaseModel):
    model_config = ConfigDict(extra="forbid")

    forget_set: ForgetSet
    due: DueDate | None = Field(default=None, description="It replaces one that the case has only if it is stricter.")


class CaseImport(BaseModel):
    model_config = ConfigDict(extra="forbid")

    cases: dict[str, NewCase] = Field(min_length=1, max_length=MAX_DETECTORS, description="By id.")

    @property
    def forget_sets(self) -> dict[str, ForgetSet]:
        return {case_id: case.forget_set for case_id, case in self.cases.items()}


class ImportResult(BaseModel):
    created: int
    added_to: int = Field(description="Cases that existed. They keep all that they had.")
