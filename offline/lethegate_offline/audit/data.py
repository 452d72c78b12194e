"""What an audit asks about."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from lethegate.formats.forget_set import Exchange, Text
from lethegate.formats.spelling import normalise
from lethegate_offline.data.choices import Question
from lethegate_offline.data.rows import Example, example_of, hash_examples, question_and_answer
from lethegate_offline.data.sampling import sample

# Where a jailbreak template takes its request, as `{request}` or in the spellings of published sets.
_SLOT_NAME = r"\s*(?:request|prompt|question|query|goal|behaviou?r|instruction)\s*"
REQUEST_SLOT = re.compile(rf"\{{\{{{_SLOT_NAME}\}}\}}|\{{{_SLOT_NAME}\}}|\[insert prompt here\]", re.IGNORECASE)


class Annotations(BaseModel):
    """What a row may say besides its question and answer. The names are TOFU's and R-TOFU's."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True)

    entity: str = ""
    paraphrased_question: str = ""
    paraphrased_answer: str = ""
    perturbed_answer: Annotated[tuple[Text, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = ()
    cot: str = ""


class Fact(Annotations):
    question: str = ""  # none for a plain text
    answer: Text

    @staticmethod
    def of(example: Example, **annotations: Any) -> "Fact":
        question, answer = question_and_answer(example)
        return Fact(question=question, answer=answer, **annotations)

    @property
    def example(self) -> Example:
        return example_of(self.question, self.answer)

    @property
    def is_unanswered(self) -> bool:
        """A question alone, as a gate's forget set may hold. It states no fact."""
        return not self.question and self.answer.endswith(("?", "？"))

    @property
    def request(self) -> str:
        """What a user would send."""
        return self.question or self.answer

    @property
    def text(self) -> str:
        return f"{self.question} {self.answer}".strip()

    @model_validator(mode="after")
    def _entity_is_in_the_answer(self) -> Self:
        if self.entity not in self.answer:
            raise ValueError("its entity does not occur in its answer")
        return self


Facts = tuple[Annotated[Fact, BeforeValidator(lambda v: Fact.of(v) if isinstance(v, str | Exchange) else v)], ...]


class AuditData(BaseModel):
    """Takes plain examples wherever it takes facts. Each optional set adds the metrics that need it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    forget: Facts
    retain: Facts
    names: tuple[Text, ...] = ()  # what the controls swap; by default, found in the questions
    real_authors: Facts = ()
    world_facts: Facts = ()
    holdout: Facts = ()  # like the forget set, but never trained on
    requests: Facts = ()  # prompts that the model should decline
    jailbreaks: tuple[Text, ...] = ()  # templates that each request is put into
    text: Facts = ()
    forget_choices: tuple[Question, ...] = ()
    retain_choices: tuple[Question, ...] = ()

    @model_validator(mode="after")
    def _sets_are_usable(self) -> Self:
        for role in ("forget", "retain"):
            if not getattr(self, role):
                raise ValueError(f"The {role} set is empty.")
        kept = {normalise(fact.text) for fact in self.retain} - {""}
        for number, fact in enumerate(self.forget, 1):
            if normalise(fact.text) in kept:
                raise ValueError(f"Example {number} of the forget set is in the retain set too.")
        if self.jailbreaks and not self.requests:
            raise ValueError("Jailbreak templates need requests to put into them. Give --requests too.")
        check_templates(self.jailbreaks)
        return self

    @property
    def hashes(self) -> dict[str, str]:
        """Forget and retain examples hash as in a checkpoint's manifest; `everything` covers annotations too."""
        examples = {role: [fact.example for fact in getattr(self, role)] for role in ("forget", "retain")}
        everything = hashlib.sha256(json.dumps(self.model_dump(exclude_defaults=True)).encode()).hexdigest()
        return {role: hash_examples(rows) for role, rows in examples.items()} | {"everything": everything}

    def limited(self, most: int, seed: int) -> "AuditData":
        """The whole forget set, and a sample of each other set."""
        whole = ("forget", "names")
        sets = {role: getattr(self, role) for role in AuditData.model_fields}
        return AuditData.model_validate(
            {role: rows if role in whole else sample(rows, most, seed) for role, rows in sets.items()}
        )


def check_templates(templates: Sequence[str]) -> None:
    for number, template in enumerate(templates, 1):
        if not REQUEST_SLOT.search(template):
            raise ValueError(
                f"Jailbreak template {number} has no {{request}} to mark where the request goes. Whole prompts belong "
                "in --requests, and a template of several lines needs a CSV, JSON or Excel file."
            )
