"""A sample, in random order, of a set that may be smaller than it."""

import random
from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")


def some(items: Sequence[Item], most: int, rng: random.Random) -> list[Item]:
    return rng.sample(items, min(most, len(items)))
