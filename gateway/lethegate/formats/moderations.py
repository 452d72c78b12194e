"""The bodies of /v1/moderations: OpenAI's, with one more category and the spans that triggered."""

from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field, field_validator

from lethegate.formats.decisions import Cause

MAX_INPUTS = 128
MAX_CHARACTERS = 100_000  # of all inputs together

CATEGORY = "listed_subject"
# Clients require these. Lethegate does not look for them, which an empty list of input types says.
_OPENAI_CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening", "illicit", "illicit/violent"),
    *("self-harm", "self-harm/instructions", "self-harm/intent", "sexual", "sexual/minors"),
    *("violence", "violence/graphic"),
)


class ModerationRequest(BaseModel):
    input: list[str] = Field(description="A text, a list of texts, or the `text` parts of one text.")
    model: str | None = Field(None, description="Ignored, since clients send the names of OpenAI's models.")
    source: Literal["prompt", "output"] = Field("prompt", description="Whether a user or a model wrote the texts.")

    @field_validator("input", mode="before")
    @classmethod
    def _as_texts(cls, given: Any) -> list[str]:
        texts = given if isinstance(given, list) else [given]
        if not 0 < len(texts) <= MAX_INPUTS:
            raise ValueError(f"give 1 to {MAX_INPUTS} texts")
        if texts is given and all(isinstance(part, dict) for part in texts):
            if not all(part.get("type") == "text" and isinstance(part.get("text"), str) for part in texts):
                raise ValueError("only parts of type 'text' can be checked")
            texts = ["\n".join(part["text"] for part in texts)]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("give a text, a list of texts, or a list of 'text' parts")
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise ValueError(f"the texts of one request may have {MAX_CHARACTERS:,} characters together")
        return texts


class Span(BaseModel):
    start: int = Field(description="In Unicode code points, as Python counts.")
    end: int
    detector: str = Field(description="The detector's key.")
    cause: Cause
    action: Literal["refuse", "mask"] = Field(description="What the detector asks for.")


class Moderation(BaseModel):
    spans: list[Span]
    message: str | None = Field(None, description="What the gate would say in refusing it.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def flagged(self) -> bool:
        return bool(self.spans)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def categories(self) -> dict[str, bool]:
        return dict.fromkeys(_OPENAI_CATEGORIES, False) | {CATEGORY: self.flagged}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def category_scores(self) -> dict[str, float]:
        """Only 0 or 1, since a graded score would guide a search for a wording that passes."""
        return {name: float(found) for name, found in self.categories.items()}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def category_applied_input_types(self) -> dict[str, list[str]]:
        return {name: ["text"] if name == CATEGORY else [] for name in self.categories}


class ModerationResponse(BaseModel):
    id: str
    model: str
    results: list[Moderation]
