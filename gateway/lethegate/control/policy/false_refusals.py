"""Turns "this was a false refusal" into a text for each detector that must learn from it."""

from collections.abc import Callable

from lethegate.control.policy.checks import RejectedError
from lethegate.formats.admin import Score
from lethegate.formats.forget_set import MAX_FALSE_REFUSAL_CHARACTERS

_TOKENS_BEFORE, _TOKENS_AFTER = 160, 32


def texts_to_learn(
    score: Score, text: str | None, decode: Callable[[int, int], str], only: str | None = None
) -> dict[str, str]:
    """By detector id: `text` if it is short, else the tokens around the evidence, which `decode` spells."""
    triggered = [detector for detector in score.detectors if detector.triggered and only in (None, detector.id)]
    if not triggered:
        who = "This detector does not trigger" if only else "No detector triggers"
        raise RejectedError(f"{who} on this. If an answer was refused, give the answer too.", status=409)
    if named := [detector.id for detector in triggered if detector.term_matched]:
        raise RejectedError(
            f"This holds a name that {named[0]!r} lists, so no refit can let it through. Allow the phrase, "
            "strike the form, or remove the name.",
            status=409,
            hint="See `lethegate detector allow`.",
        )
    if text and len(text) <= MAX_FALSE_REFUSAL_CHARACTERS:
        return {detector.id: text for detector in triggered}
    ends = {detector.id: max((token.position for token in detector.tokens), default=0) for detector in triggered}
    return {
        detector_id: decode(max(0, end - _TOKENS_BEFORE), end + _TOKENS_AFTER)[-MAX_FALSE_REFUSAL_CHARACTERS:]
        for detector_id, end in ends.items()
    }
