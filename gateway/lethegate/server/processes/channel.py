"""What a secondary API server and the primary tell each other, over a socket in a folder that only their user can open.

A connection's first message says what it is for. Its end means that the other side is done, or gone.
"""

import asyncio
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lethegate.control.policy.rules import Terms
from lethegate.formats.access import Role
from lethegate.formats.decisions import Decision
from lethegate.server.access.caller import Caller, Demand
from lethegate.server.call import Call

_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Join:
    """Opens a secondary's lasting connection, for `Enforce`, `Enforced` and `Finished`."""


@dataclass(frozen=True)
class Enforce:
    epoch: int
    terms: Terms | None  # None if unchanged


@dataclass(frozen=True)
class Enforced:
    pass


@dataclass(frozen=True)
class Finished:
    api: str
    outcome: str
    call: Call
    caller: Caller
    demand: Demand


@dataclass(frozen=True)
class Enter:
    """Answered with a `Caller` or a `Failure`."""

    secrets: Sequence[str]
    roles: tuple[Role, ...]


@dataclass(frozen=True)
class Admit:
    """Answered with a `Failure`, or with `Admitted` and later perhaps `CutShort`. Closed when the request ends."""

    caller: Caller
    demand: Demand


@dataclass(frozen=True)
class Admitted:
    """Sent again as the replica's lease is renewed."""

    headers: dict[str, str]
    until: float | None  # on the monotonic clock, which all processes share; None without a lease


@dataclass(frozen=True)
class CutShort:
    reason: str


@dataclass(frozen=True)
class CheckAdapter:
    """Answered with the reason to refuse the adapter, which is empty if there is none."""

    adapter: Any


@dataclass(frozen=True)
class RecordNow:
    """Answered with whether the records are on disk."""

    decisions: list[Decision]


@dataclass(frozen=True)
class Forward:
    """A request for the primary to answer. It sends back ASGI messages, and `Read` for each part of the body."""

    scope: dict[str, Any]


@dataclass(frozen=True)
class Read:
    pass


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def receive(self) -> Any:
        """None once the connection has ended."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def close(self) -> None:
        self._writer.close()
