"""What a detector's trigger means for one caller."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from lethegate.formats.detector_policy import Action, DetectorPolicy, TeamPolicy
from lethegate.formats.forget_set import Mode
from lethegate.vllm_backend.messages import Audience

Effect = Action | Literal["shadow", "exempt"]

DEFAULT_POLICY = DetectorPolicy()


@dataclass(frozen=True)
class Policies:
    """A detector that is not listed refuses every caller."""

    detectors: dict[str, DetectorPolicy] = field(default_factory=dict)  # by key
    teams: dict[str, TeamPolicy] = field(default_factory=dict)

    @cached_property
    def any_masks(self) -> bool:
        return any(policy.action == "mask" for policy in self.detectors.values())

    def of(self, detector: str) -> DetectorPolicy:
        return self.detectors.get(detector, DEFAULT_POLICY)

    def effect(self, trigger: tuple[str, Mode], audience: Audience) -> Effect | None:
        """None if the detector is for other teams."""
        detector, mode = trigger
        if not audience.is_among(self.of(detector).teams):
            return None
        return "shadow" if mode == "shadow" else "exempt" if audience.exempt else self.of(detector).action

    def removes_from_context(self, detector: str, audience: Audience, by_default: bool) -> bool:
        """The detector's choice comes first, and then the team's."""
        team = self.teams.get(audience.team or "")
        choice = self.of(detector).context_mentions or (team.context_mentions if team else None)
        return by_default if choice is None else choice == "remove"
