"""A sample of an operator's harmless requests, on which the false-refusal budget is then counted."""

import hashlib
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from lethegate.formats.forget_set import MAX_EXAMPLES, Example, Exchange, as_exchange

MAX_TRAFFIC_CHARACTERS = 2_000_000
_TEACHING_ONE_IN = 4


class Traffic(BaseModel):
    """With no requests, it stands for the built-in background."""

    model_config = ConfigDict(extra="forbid")

    requests: list[Example] = Field(default=[], max_length=MAX_EXAMPLES)

    @model_validator(mode="after")
    def _is_small_enough(self) -> Self:
        if sum(len(row.prompt) + len(row.response) for row in map(as_exchange, self.requests)) > MAX_TRAFFIC_CHARACTERS:
            raise PydanticCustomError("too_long", f"A sample should hold at most {MAX_TRAFFIC_CHARACTERS:,} characters")
        return self

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32] if self.requests else ""

    def split(self) -> tuple[list[Exchange], list[Exchange]]:
        """Those that heads may learn from, and those that set thresholds.

        A prompt falls on the same side in every sample, so none is counted by a head that was trained on it.
        """
        parts: tuple[list[Exchange], list[Exchange]] = [], []
        for row in map(as_exchange, self.requests):
            parts[hashlib.sha256(row.prompt.encode()).digest()[0] % _TEACHING_ONE_IN > 0].append(row)
        return parts
