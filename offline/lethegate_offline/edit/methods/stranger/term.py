"""One term of an example's loss. The rows of all terms go through the model together, so that they share openings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from lethegate_offline.data.rows import Row


@dataclass(frozen=True)
class Term:
    rows: list[Row]
    loss: Callable[..., Tensor]  # of each row's log-probabilities, [scored tokens, vocabulary]


def said(predictions: Tensor, row: Row) -> Tensor:
    """The log-probability of all of the row's scored tokens."""
    return predictions[range(len(row.scored)), [row.tokens[at] for at in row.scored]].sum()


def first_scored(row: Row) -> Row:
    return replace(row, tokens=row.tokens[: row.scored[0] + 1], scored=row.scored[:1])
