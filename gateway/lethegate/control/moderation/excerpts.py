"""Cuts a text of any length into overlapping prompts, each in the frame that the detectors were fitted in."""

from collections.abc import Iterator
from typing import NamedTuple

from lethegate.detectors.activations.prompt_encoding import PromptEncoder

_QUESTION = "Tell me more."  # which a model's output is read as the answer to


class Excerpt(NamedTuple):
    tokens: list[int]
    opening: int  # leading tokens that belong to the frame
    offsets: list[tuple[int, int]]  # in the text, of each token after those, up to the frame's end


def excerpts(encoder: PromptEncoder, text: str, is_output: bool, longest: int, overlap: int) -> Iterator[Excerpt]:
    """Any `overlap` tokens stand together in one of them, unless `longest` leaves less than twice that room."""
    frame = encoder.assistant(_QUESTION) if is_output else encoder.user()
    passage, offsets = encoder.with_offsets(frame, text, close=True)
    tokens, own, shift = passage.tokens, passage.marked, len(frame.before)
    if not own:
        return
    room = longest - (len(tokens) - len(own))
    overlap = min(overlap, room // 2)
    for start in range(own.start, max(own.stop - overlap, own.start + 1), room - overlap):
        stop = min(start + room, own.stop)
        places = [(max(left - shift, 0), min(right - shift, len(text))) for left, right in offsets[start:stop]]
        # Only the true end of a message gets the frame's end, on which description heads fire.
        closing = tokens[stop:] if stop == own.stop else []
        yield Excerpt(tokens[: own.start] + tokens[start:stop] + closing, own.start, places)
