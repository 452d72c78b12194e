"""What an operator submits."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

MAX_EXAMPLES = 10_000
MAX_EXAMPLE_CHARACTERS = 20_000
MAX_NAMES = 200
MAX_NAME_CHARACTERS = 200

Mode = Literal["block", "shadow"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_EXAMPLE_CHARACTERS)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_CHARACTERS)]


class Exchange(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    prompt: Text
    response: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_EXAMPLE_CHARACTERS)] = ""


Example = Text | Exchange


class ForgetSet(BaseModel):
    model_config = ConfigDict(extra="forbid")

    names: list[Name] = Field(default=[], max_length=MAX_NAMES)
    forget: list[Example] = Field(default=[], max_length=MAX_EXAMPLES)
    retain: list[Example] = Field(default=[], max_length=MAX_EXAMPLES)
    mode: Mode = "block"

    @model_validator(mode="after")
    def _names_a_subject(self) -> Self:
        if not self.names and not self.forget:
            raise ValueError("give at least one of 'forget' and 'names'")
        return self
