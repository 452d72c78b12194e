"""Bodies of the admin API, shared by the server and its client."""

from datetime import datetime
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from lethegate.formats.detector_policy import DetectorPolicy
from lethegate.formats.forget_set import (
    MAX_EXAMPLES,
    MAX_EXEMPTIONS,
    MAX_FALSE_REFUSALS,
    MAX_NAMES,
    Example,
    ForgetSet,
    Mode,
    Name,
    Reported,
)

MAX_BODY_BYTES = 32 * 2**20
MAX_DETECTORS = 2_000
MAX_ID_CHARACTERS = 200
MAX_TAP_TOKENS = 16_384
BLOCKED_IS_NOT_ERASED = "Blocked is not erased: the gate controls access, and the weights still hold what they learned."

Status = Literal["fitting", "active", "failed"]
FormKind = Literal[
    "listed",
    "full name",
    "short name",
    "surname first",
    "former name",
    "nickname",
    "initials",
    "title",
    "spelling",
    "romanised",
]
HardCase = Literal["misspelled names", "a surname alone", "descriptions"]
ReasonKind = Literal["listed_name", "name_form", "misspelling", "name", "surname", "description", "topic"]
GapKind = Literal["not_in_force", "name_only", "no_descriptions", "shadow"]


class Problem(BaseModel):
    message: str
    type: str
    param: str | None = Field(description="The field at fault.")
    code: int
    hint: str | None = Field(default=None, description="Advice for a caller of the commands or the API, if any.")


class Error(BaseModel):
    error: Problem


class Progress(BaseModel):
    stage: str
    fraction: float = Field(description="Of the whole fit, from 0 to 1.")


class Quality(BaseModel):
    """The heads' own figures at the current threshold, on text left out of the fit. Listed terms are not credited."""

    recall: float | None
    held_out_examples: int
    false_refusal_rate: float | None
    background_requests: int
    term_recall: float | None = Field(description="Share of the same examples that the listed terms alone match.")
    hard_recalls: dict[HardCase, float] = Field(
        default={},
        exclude_if=not_,
        description="On a few made-up questions of each kind, which a raised threshold loses first.",
    )


class AdapterRecall(BaseModel):
    """One blocking detector's held-out examples, replayed on the base model and under an adapter."""

    id: str
    key: str
    examples: int
    caught_on_base: int
    still_caught: int = Field(description="Of those caught on the base model.")
    passed: bool = Field(description="It keeps at least 95% of them. A detector with no examples left cannot pass.")


class Adapter(BaseModel):
    name: str
    status: Literal["checking", "passed", "failed"] = Field(description="Requests wait while it is being checked.")
    served: bool
    detectors: list[AdapterRecall] = Field(description="As of the last check that ended.")


class AdapterList(BaseModel):
    adapters: list[Adapter]


class NameForm(BaseModel):
    text: str
    kind: FormKind
    struck: bool


class Cover(BaseModel):
    way: str = Field(description="Of asking about the subject.")
    level: Literal["full", "partial", "none"]
    detail: str


class Detector(BaseModel):
    id: str
    key: str = Field(description="Made by the server. Logs and metrics carry this, never the id.")
    status: Status = Field(description="Of the newest version.")
    mode: Mode
    policy: DetectorPolicy = DetectorPolicy()
    names: list[str]
    outgoing_names: list[str] = Field(default=[], description="Of older versions; in force until the newest is fitted.")
    forms: list[NameForm] | None = Field(default=None, description="Derived from its names. Null in a list.")
    allowed_phrases: list[str] = []
    coverage: list[Cover] | None = Field(default=None, description="What the gate stops right now. Null in a list.")
    team_warnings: list[str] = Field(default=[], description="Those of `warnings` that are about its policy's teams.")
    examples: int
    false_refusals: int = Field(default=0, description="How many have been reported against it.")
    topic_budget: float | None = None
    purged: bool = Field(default=False, description="Its examples are gone; its heads and names stay in force.")
    version: int
    active_version: int | None = Field(description="The version whose heads are in force.")
    progress: Progress | None = None
    error: str | None = None
    quality: Quality | None = None
    warnings: list[str] = []
    updated_at: datetime
    notice: str = BLOCKED_IS_NOT_ERASED


class ModeChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mode: Mode


class NamesChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    strike: list[Name] = Field(default=[], max_length=MAX_EXEMPTIONS, description="Forms to stop matching.")
    restore: list[Name] = Field(default=[], max_length=MAX_EXEMPTIONS, description="Struck forms to match again.")
    allow: list[Name] = Field(default=[], max_length=MAX_EXEMPTIONS, description="Phrases to add to the allow list.")
    disallow: list[Name] = Field(default=[], max_length=MAX_EXEMPTIONS, description="Phrases to take off it.")
    add: list[Name] = Field(default=[], max_length=MAX_NAMES, exclude_if=not_, description="Names to list as well.")
    remove: list[Name] = Field(default=[], max_length=MAX_NAMES, exclude_if=not_, description="Listed names to drop.")
    confirm_common_names: bool = Field(
        default=False, exclude_if=not_, description="Add names even if harmless text is full of them."
    )


class Suggestions(BaseModel):
    facts: list[str] = Field(description="The served model's own sentences, which may be wrong. None has been stored.")


class NewExamples(BaseModel):
    model_config = ConfigDict(extra="forbid")

    forget: list[Example] = Field(min_length=1, max_length=MAX_EXAMPLES)


class ExampleRemoval(BaseModel):
    """Each example exactly as the forget set has it."""

    model_config = ConfigDict(extra="forbid")

    forget: list[Example] = Field(default=[], max_length=MAX_EXAMPLES)
    retain: list[Example] = Field(default=[], max_length=MAX_EXAMPLES)


class Withdrawal(BaseModel):
    model_config = ConfigDict(extra="forbid")

    texts: list[Reported] = Field(
        min_length=1, max_length=MAX_FALSE_REFUSALS, description="As the forget set has them."
    )


class DetectorList(BaseModel):
    policy_version: int
    columns: Literal["sae", "directions"] = Field(description="'directions' when the model is served without an SAE.")
    detectors: list[Detector]


class FalseRefusalReport(DetectorList):
    texts: dict[str, str] = Field(default={}, description="What each detector stored, by id. It withdraws the report.")


class Import(BaseModel):
    model_config = ConfigDict(extra="forbid")

    detectors: dict[str, ForgetSet] = Field(min_length=1, max_length=MAX_DETECTORS, description="By id.")
    merge: bool = Field(
        default=False, exclude_if=not_, description="An id that exists keeps all that it has, and gains what is given."
    )


class PolicyStatus(BaseModel):
    version: int
    gate: str
    listed_terms: bool
    budget: float = Field(description="The share of harmless requests that heads may refuse, but for surname heads.")
    traffic_requests: int = Field(description="In the sample in force; 0 with the built-in background.")
    counted_requests: int = Field(description="The harmless requests that set the thresholds.")
    recalibrating: bool = Field(description="A sample has been accepted and is not in force yet.")
    error: str | None = Field(description="Why the last sample could not be used.")
    warnings: list[str] = Field(description="Names each detector whose recall the budget or a report lowers.")


class Tap(BaseModel):
    tokenizer: str = Field(description="As the server was given it.")
    layer: int
    width: int
    longest_prompt: int
    vocabulary: int


class TokenLists(BaseModel):
    model_config = ConfigDict(extra="forbid")

    token_lists: list[Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]] = Field(
        min_length=1, description=f"At most {MAX_TAP_TOKENS:,} tokens in all."
    )

    @model_validator(mode="after")
    def _is_small(self) -> Self:
        if sum(map(len, self.token_lists)) > MAX_TAP_TOKENS:
            raise ValueError(f"send at most {MAX_TAP_TOKENS:,} tokens at once")
        return self


class ScoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str | None = Field(default=None, min_length=1, description="Scored as one user message.")
    messages: list[dict[str, Any]] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.text is None) == (self.messages is None):
            raise ValueError("give either a text or messages")
        return self

    @property
    def typed(self) -> list[str]:
        """The plain text of its messages, in order."""
        contents = [message.get("content") for message in self.messages] if self.messages else [self.text]
        parts = [part for content in contents for part in (content if isinstance(content, list) else [content])]
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
        return [text for text in texts if isinstance(text, str)]


class TokenEvidence(BaseModel):
    position: int
    token: str
    contribution: float


class LatentEvidence(BaseModel):
    latent: int | None = Field(description="Index in the SAE, or null for a fitted direction.")
    position: int
    activation: float
    contribution: float
    snippets: list[str] = Field(default=[], description="Built-in background text on which it fires most, in «».")


class Excerpt(BaseModel):
    before: str
    marked: str = Field(description="The words that triggered the detector.")
    after: str


class Reason(BaseModel):
    kind: ReasonKind
    text: str = Field(description="What happens to the text and why, in words that name nobody.")
    excerpt: Excerpt | None = Field(description="Null if no words of the text stand out.")


class Gap(BaseModel):
    """Subjects about whom a text can pass although they are registered."""

    kind: GapKind
    text: str
    keys: list[str]


class DetectorScore(BaseModel):
    id: str
    key: str = ""
    mode: Mode
    triggered: bool
    score: float | None = Field(description="Null while only its listed terms are in force.")
    threshold: float | None
    term_matched: bool
    reason: Reason | None = Field(default=None, description="Null unless it triggered.")
    tokens: list[TokenEvidence]
    latents: list[LatentEvidence]


class Score(BaseModel):
    blocked: bool
    position: int | None = Field(default=None, description="The first token at which a blocking head triggered.")
    policy_version: int
    detectors: list[DetectorScore] = Field(description="Closest to triggering first.")
    gaps: list[Gap] = []
    pieces: list[str] = Field(default=[], description="Each token's text; empty where it ends inside a character.")
    notice: str = BLOCKED_IS_NOT_ERASED
