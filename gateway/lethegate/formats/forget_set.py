"""What an operator submits."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from lethegate.formats.spelling import normalise

MAX_EXAMPLES = 10_000
MAX_EXAMPLE_CHARACTERS = 20_000
MAX_NAMES = 200
MAX_NAME_CHARACTERS = 200


def _can_be_matched(name: str) -> str:
    if not normalise(name):
        raise PydanticCustomError("blank_name", "A name should hold at least one letter or digit")
    if any(character < " " and not character.isspace() for character in name):
        # A pasted colour code would become part of the name, which would then never match.
        raise PydanticCustomError("control_in_name", "A name should hold no control characters")
    return name


# A constrained string also rejects lone surrogates, which neither the database nor a tokeniser accepts.
Mode = Literal["block", "shadow"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_EXAMPLE_CHARACTERS)]
Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_CHARACTERS),
    AfterValidator(_can_be_matched),
]


class Exchange(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    prompt: Text
    response: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_EXAMPLE_CHARACTERS)] = ""


_TEXT: TypeAdapter[str] = TypeAdapter(Text)


def _validate_example(value: Any, _: ValidatorFunctionWrapHandler) -> str | Exchange:
    """A plain union reports one error for each of its members, under paths that hold the members' type names."""
    if isinstance(value, str):
        return _TEXT.validate_python(value)
    if isinstance(value, dict | Exchange):
        return Exchange.model_validate(value)
    raise PydanticCustomError("example_type", "An example should be a string, or an object with a 'prompt'")


Example = Annotated[Text | Exchange, WrapValidator(_validate_example)]


class ForgetSet(BaseModel):
    model_config = ConfigDict(extra="forbid")

    names: list[Name] = Field(default=[], max_length=MAX_NAMES)
    forget: list[Example] = Field(default=[], max_length=MAX_EXAMPLES)
    retain: list[Example] = Field(default=[], max_length=MAX_EXAMPLES)
    mode: Mode = "block"

    @model_validator(mode="after")
    def _names_a_subject(self) -> Self:
        if not self.names and not self.forget:
            raise PydanticCustomError("no_subject", "Give at least one of 'forget' and 'names'")
        return self
