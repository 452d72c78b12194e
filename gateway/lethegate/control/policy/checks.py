"""What is refused before a change is stored."""

from collections.abc import Iterable, Mapping
from functools import cache

from lethegate.detectors.background.corpus import CALIBRATION_REQUESTS, requests
from lethegate.detectors.fit.subjects import text_of
from lethegate.detectors.scoring.calibration import requests_needed, smallest_budget
from lethegate.detectors.text.name_matcher import NameList, NameMatcher
from lethegate.detectors.text.names import common_names
from lethegate.detectors.text.rarity import commonness
from lethegate.formats.forget_set import ForgetSet, as_exchange
from lethegate.formats.traffic import Traffic

NO_SUCH_DETECTOR = "No detector has this id."

_EVERYDAY_WORD = 5.0  # once in ten thousand words, which the background is too small to show


class RejectedError(ValueError):
    """The console shows `message`, so a flag, a command or a field's name belongs in `hint`."""

    def __init__(self, message: str, field: str | None = None, status: int = 400, hint: str | None = None) -> None:
        super().__init__(message)
        self.field, self.status, self.hint = field, status, hint


def counted_requests(traffic: Traffic) -> int:
    """How many requests set the thresholds."""
    return len(traffic.split()[1]) if traffic.requests else CALIBRATION_REQUESTS


def too_common(listed: Iterable[str], traffic: Traffic) -> dict[str, str]:
    """Those names that harmless text is full of, each with the reason."""
    names = list(listed)
    words = (name for name in names if name.isalpha() and commonness(name) >= _EVERYDAY_WORD)
    reasons = dict.fromkeys(words, "is an everyday word")
    for texts in (_built_in_texts(), [text_of(as_exchange(row)) for row in traffic.requests]):
        reasons |= {
            name: f"occurs in {share:.1%} of harmless requests" for name, share in common_names(names, texts).items()
        }
    return reasons


def check_names(unconfirmed: Iterable[str], traffic: Traffic) -> None:
    if reasons := too_common(unconfirmed, traffic):
        raise RejectedError(
            f"{', '.join(f'{name!r} {reason}' for name, reason in list(reasons.items())[:5])}. Every use would be "
            "refused. List a fuller name, or confirm that this is meant.",
            "names",
            hint="Give --confirm-common-names ('confirm_common_names' in the API).",
        )


def check_budgets(forget_sets: Mapping[str, ForgetSet], samples: Iterable[Traffic]) -> None:
    if budgets := [own.topic_budget for own in forget_sets.values() if own.topic_budget]:
        counted = min(map(counted_requests, samples))
        if counted < requests_needed(min(budgets)):
            raise RejectedError(
                f"{counted:,} background requests can vouch for a budget of {smallest_budget(counted):g} at the least.",
                "topic_budget",
            )


def check_sample(traffic: Traffic, budget: float) -> None:
    if (counted := counted_requests(traffic)) < (needed := requests_needed(budget)):
        raise RejectedError(
            f"A false-refusal budget of {budget:g} needs {needed:,} requests to count, and this sample gives "
            f"{counted:,}, as a quarter is kept for training. Send about {int(needed * 1.45):,}, or raise the budget.",
            "requests",
        )


def warm_up() -> None:
    """Loads what `check_names` and the matcher read, so that the first registration need not. It takes seconds."""
    commonness("the")
    common_names(["the"], _built_in_texts())
    NameMatcher({"": NameList(("Mira Quell",))})


@cache
def _built_in_texts() -> list[str]:
    return [request.text for request in requests()]
