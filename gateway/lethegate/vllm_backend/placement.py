"""Decides where each column sits in the workers' buffers. Heads that read the same column share it."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from lethegate.formats.fit import Head
from lethegate.vllm_backend.messages import PolicyUpdate
from sae_gate.buffers import MAX_ENTRIES, MAX_HEADS, Heads
from sae_gate.prefix import MAXIMUM
from sae_gate.span import Columns


class PolicyTooLargeError(ValueError):
    pass


@dataclass(frozen=True)
class Rule:
    """A head as the gate enforces it."""

    detector: str
    head: Head
    threshold: float
    blocks: bool
    floor: float = 0.0  # the threshold that it would have if no harmless request had raised it
    teams: Sequence[str] | None = None  # None for all callers


@dataclass(frozen=True)
class Placement:
    """A column keeps its index while any head reads it, so running requests keep their state."""

    max_columns: int
    indices: dict[bytes, int] = field(default_factory=dict)
    # By id(head). Holding the head keeps that id from being reused.
    digests: dict[int, tuple[Head, list[bytes]]] = field(default_factory=dict)
    prefix: bool = False  # ARIA's gate, where a column has three statistics

    def moved_to(self, rules: Sequence[Rule]) -> tuple["Placement", PolicyUpdate]:
        """Raises PolicyTooLargeError if the rules do not fit."""
        digests = {id(r.head): self.digests.get(id(r.head)) or (r.head, _digests(r.head.columns)) for r in rules}
        rows = [digests[id(rule.head)][1] for rule in rules]
        wanted = set(itertools.chain.from_iterable(rows))
        if len(wanted) > self.max_columns:
            raise PolicyTooLargeError(
                f"The policy needs {len(wanted)} columns and the gate has {self.max_columns}. "
                "Delete some detectors, or have the server started with a higher maximum of columns."
            )
        if len(rules) > MAX_HEADS or sum(map(len, rows)) > MAX_ENTRIES:
            raise PolicyTooLargeError(f"The gate holds at most {MAX_HEADS} heads and {MAX_ENTRIES} head weights.")

        indices = {digest: index for digest, index in self.indices.items() if digest in wanted}
        taken = set(indices.values())
        free = (index for index in itertools.count() if index not in taken)
        kept, added = len(indices), []
        for rule, row in zip(rules, rows, strict=True):
            fresh = {digest: index for index, digest in enumerate(row) if digest not in indices}
            if fresh:
                indices.update(zip(fresh, free, strict=False))
                added.append(rule.head.columns[list(fresh.values())])

        entries = torch.tensor([indices[digest] for row in rows for digest in row], dtype=torch.int32)
        if self.prefix and rules:
            entries = 3 * entries + torch.cat([_statistics(rule.head) for rule in rules]).int()
        heads = Heads(
            starts=torch.tensor([0, *itertools.accumulate(map(len, rows))], dtype=torch.int32),
            columns=entries,
            weights=torch.cat([torch.zeros(0), *(rule.head.weights.float() for rule in rules)]),
            bias=torch.tensor([rule.head.bias for rule in rules], dtype=torch.float32),
            threshold=torch.tensor([rule.threshold for rule in rules], dtype=torch.float32),
            blocks=torch.tensor([rule.blocks for rule in rules], dtype=torch.bool),
        )
        update = PolicyUpdate(
            indices=torch.tensor(list(indices.values())[kept:], dtype=torch.int64),
            columns=Columns.join(added) if added else Columns(*(torch.zeros(0) for _ in range(4))),
            heads=heads,
            column_count=max(indices.values(), default=-1) + 1,
            detectors=[rule.detector for rule in rules],
            teams={rule.detector: list(rule.teams) for rule in rules if rule.teams is not None},
        )
        return Placement(self.max_columns, indices, digests, self.prefix), update


def _statistics(head: Head) -> torch.Tensor:
    return head.statistics if head.kind == "aria" else torch.full((len(head.columns),), MAXIMUM)


def _digests(columns: Columns) -> list[bytes]:
    table = torch.column_stack([tensor.float() for tensor in vars(columns).values()])
    return [hashlib.blake2b(row, digest_size=16).digest() for row in table.numpy()]
