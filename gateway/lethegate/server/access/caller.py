"""Who made the current request."""

from contextvars import ContextVar
from dataclasses import dataclass

from lethegate.formats.access import Role


@dataclass(frozen=True)
class Caller:
    key_id: str  # made by the server, so logs, metrics and records may carry it
    name: str  # what the history calls them
    role: Role
    team: str | None = None
    exempt: bool = False


ANONYMOUS = Caller("anonymous", "anonymous", "caller")  # on a server whose inference needs no key

# Set before any route runs, in every API server. Tasks that a request starts inherit it.
current_caller: ContextVar[Caller] = ContextVar("current_caller", default=ANONYMOUS)
