"""How the operator wants requests gated and refused."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    refusal: str
    discreet: bool
    hold_back: int
    allow_media: bool
    remove_mentions: bool
