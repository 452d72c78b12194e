"""What an operator submits."""

from operator import not_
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
MAX_EXEMPTIONS = 500
MAX_SUBJECTS = 200
MAX_FALSE_REFUSALS = 500
MAX_FALSE_REFUSAL_CHARACTERS = 2_000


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
Reported = Annotated[str, StringConstraints(min_length=1, max_length=MAX_FALSE_REFUSAL_CHARACTERS)]


def _is_none(value: object) -> bool:
    return value is None


class Exchange(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    prompt: Text
    response: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_EXAMPLE_CHARACTERS)] = ""
    subject: Name | None = Field(default=None, exclude_if=_is_none, description="Splits a mixed set.")


def as_exchange(example: str | Exchange) -> Exchange:
    return Exchange(prompt=example) if isinstance(example, str) else example


_TEXT: TypeAdapter[str] = TypeAdapter(Text)


def _validate_example(value: Any, _: ValidatorFunctionWrapHandler) -> str | Exchange:
    """A plain union reports one error for each of its members, under paths that hold the members' type names."""
    if isinstance(value, str):
        return _TEXT.validate_python(value)
    if isinstance(value, dict | Exchange):
        return Exchange.model_validate(value)
    raise PydanticCustomError("example_type", "An example should be a string, or an object with a prompt")


Example = Annotated[Text | Exchange, WrapValidator(_validate_example)]


class ForgetSet(BaseModel):
    model_config = ConfigDict(extra="forbid")

    names: list[Name] = Field(default=[], max_length=MAX_NAMES, description="Matched as text. They also guide the fit.")
    forget: list[Example] = Field(default=[], max_length=MAX_EXAMPLES, description="Examples to refuse.")
    retain: list[Example] = Field(default=[], max_length=MAX_EXAMPLES, description="Near misses to answer.")
    mode: Mode = "block"
    descriptions: bool = Field(
        default=True, exclude_if=bool, description="Also refuse a description of a person without the name."
    )
    topic_budget: float | None = Field(
        default=None, gt=0, le=0.5, exclude_if=_is_none, description="A false-refusal budget for its topic heads alone."
    )
    false_refusals: list[Reported] | None = Field(
        default=None,
        max_length=MAX_FALSE_REFUSALS,
        exclude_if=_is_none,
        description="Texts that its heads must not refuse. Left out, those of the previous version are kept.",
    )
    struck_forms: list[Name] | None = Field(
        default=None,
        max_length=MAX_EXEMPTIONS,
        exclude_if=_is_none,
        description="Forms of its names that are not to be matched. Left out, those of the previous version are kept.",
    )
    allowed_phrases: list[Name] | None = Field(
        default=None,
        max_length=MAX_EXEMPTIONS,
        exclude_if=_is_none,
        description="Phrases inside which its names are not matched. Left out, those of the previous version are kept.",
    )
    confirm_common_names: bool = Field(
        default=False, exclude_if=not_, description="List names even if harmless text is full of them."
    )

    @model_validator(mode="after")
    def _names_a_subject(self) -> Self:
        if not self.names and not self.forget:
            raise PydanticCustomError("no_subject", "Give at least one name or example")
        if len({row.subject for row in self.forget if isinstance(row, Exchange)} - {None}) > MAX_SUBJECTS:
            raise PydanticCustomError("many_subjects", f"A set should have at most {MAX_SUBJECTS} subjects. Import it")
        return self
