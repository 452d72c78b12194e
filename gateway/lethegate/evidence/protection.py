"""Replays a subject's history, to find what protected them at each moment, and when nothing did."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from lethegate.formats.evidence import Exposure, ExposureCause
from lethegate.formats.history import Event

SET_PARTS = ("listed_names", "examples", "false_refusals")


@dataclass(frozen=True)
class Protection:
    """Follows `is_blocked` and `Standings`. Where an event says too little, it assumes the weaker protection."""

    modes: dict[int, str] = field(default_factory=dict)  # by version; empty once the detector is deleted
    has_names: bool | None = False  # release 0.1 did not record it
    sizes: dict[str, int] = field(default_factory=dict)  # of the newest version, as far as they were recorded
    fitted_mode: str | None = None
    all_callers: bool = True
    masks: bool = False
    unconfirmed: bool = False  # its heads could not be shown to work on the served weights
    erased: bool = False
    is_swapping_anyway: bool = False  # an override is exposing the subject, one replica after another

    @property
    def mode(self) -> str | None:
        return self.modes[max(self.modes)] if self.modes else None

    @property
    def is_enforced(self) -> bool:
        return self.fitted_mode == "block" or (self.mode == "block" and bool(self.has_names))

    @property
    def gap_in_block(self) -> ExposureCause | None:
        if self.mode is None:
            return "deleted"
        if not self.is_enforced:
            return "shadow" if self.mode == "shadow" else "unrecorded" if self.has_names is None else "preparing"
        if not self.all_callers:
            return "some_callers"
        return "unconfirmed" if self.unconfirmed or self.is_swapping_anyway else None

    @property
    def exposure(self) -> ExposureCause | None:
        return None if self.erased and not self.is_swapping_anyway else self.gap_in_block


class Step(NamedTuple):
    event: Event
    before: Protection
    after: Protection


def replay(events: list[Event], listed_terms: bool) -> list[Step]:
    steps, now = [], Protection()
    for event in events:
        before, now = now, _after(now, event, listed_terms)
        steps.append(Step(event, before, now))
    return steps


def exposures(steps: list[Step], is_exposed_now: bool) -> Iterator[Exposure]:
    """Some changes leave no event, such as a restart on another model, so the present has the last word."""
    period = None
    for event, _, after in steps:
        if period and period.cause != after.exposure:
            yield period.model_copy(update={"end": event.at, "in_failed_swap": event.action == "swap_failed"})
            period = None
        if after.exposure and not period:
            period = Exposure(start=event.at, end=None, ongoing=False, cause=after.exposure)
    if period:
        yield period.model_copy(update={"ongoing": is_exposed_now})
    elif is_exposed_now:
        yield Exposure(start=None, end=None, ongoing=True, cause="unconfirmed")


def _after(now: Protection, event: Event, listed_terms: bool) -> Protection:
    details: dict[str, Any] = event.details
    match event.action:
        case "registered":
            names = details.get("listed_names")
            return replace(
                now,
                modes=now.modes | {details["version"]: details["mode"]},
                has_names=listed_terms and (None if names is None else names > 0),
                sizes={part: details[part] for part in SET_PARTS if part in details},
                erased=now.erased and "audited_facts" in details,
            )
        case "fitted" if event.checkpoint is None:  # the others are for weights that are not served yet
            unconfirmed = now.unconfirmed and details.get("same_heads", not details["refit"])
            return replace(now, fitted_mode=now.modes.get(details["version"]), unconfirmed=unconfirmed)
        case "mode_changed":
            mode = details["mode"]
            return replace(now, modes=dict.fromkeys(now.modes, mode), fitted_mode=now.fitted_mode and mode)
        case "purged":
            return replace(now, sizes=now.sizes | {"examples": 0, "false_refusals": 0})
        case "policy_changed":
            return replace(now, all_callers=details["all_callers"], masks=details["on_trigger"] == "mask")
        case "deleted":
            return Protection(erased=now.erased, is_swapping_anyway=now.is_swapping_anyway)
        case "checkpoint_added":
            return replace(now, erased=details.get("erased", now.erased))
        case "override_used" if details["waived"] == "exposure":
            return replace(now, is_swapping_anyway=True)
        case "swapped":
            return replace(now, erased=details["erased"], unconfirmed=now.is_swapping_anyway, is_swapping_anyway=False)
        case "swap_failed":
            return replace(now, is_swapping_anyway=False)
    return now
