"""Whom a detector applies to, what it does on a trigger, and what a team has chosen. None of this needs a fit."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from lethegate.formats.access import PartialChange, Team

MAX_TEAMS = 1_000
MAX_TEAMS_PER_DETECTOR = 100
MAX_MESSAGE_CHARACTERS = 1_000

Action = Literal["refuse", "mask"]
ContextMentions = Literal["refuse", "remove"]
Teams = Annotated[
    list[Team], Field(min_length=1, max_length=MAX_TEAMS_PER_DETECTOR), AfterValidator(lambda teams: sorted(set(teams)))
]
Message = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_MESSAGE_CHARACTERS)]


class DetectorPolicy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    teams: Teams | None = Field(default=None, description="The teams that it applies to. Null for all callers.")
    action: Action = Field(default="refuse", description="`mask` replaces the mention and goes on.")
    message: Message | None = Field(default=None, description="What a refused request is told. Null for `--refusal`.")
    context_mentions: ContextMentions | None = Field(
        default=None, description="Null leaves it to the caller's team, and then to `--context-mentions`."
    )

    def is_weaker_than(self, other: "DetectorPolicy") -> bool:
        """Whether it drops a caller whom `other` covers, or masks where `other` refuses."""
        is_narrower = self.teams is not None and (other.teams is None or not set(other.teams) <= set(self.teams))
        return is_narrower or (self.action, other.action) == ("mask", "refuse")


class PolicyChange(DetectorPolicy, PartialChange):
    """A field that is left out stays as it is."""

    def applied_to(self, policy: DetectorPolicy) -> DetectorPolicy:
        return policy.model_copy(update=self.given())


class TeamPolicy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    context_mentions: ContextMentions = Field(description="For every detector that has no choice of its own.")


class TeamStatus(BaseModel):
    name: str
    context_mentions: ContextMentions | None = Field(description="Null leaves it to `--context-mentions`.")
    detectors: int = Field(description="How many name this team. Those for all callers apply to it as well.")


class TeamList(BaseModel):
    teams: list[TeamStatus] = Field(description="Those that have a choice of their own, or that a detector names.")
