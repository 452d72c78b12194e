"""Who made the current request, and how much it asks for."""

from contextvars import ContextVar
from dataclasses import dataclass

from lethegate.formats.access import Role
from lethegate.vllm_backend.messages import Audience


@dataclass(frozen=True)
class Caller:
    key_id: str  # made by the server, so logs, metrics and records may carry it
    name: str  # what the history calls them
    role: Role
    team: str | None = None
    exempt: bool = False
    may_probe: bool = False
    requests_per_minute: int | None = None
    further_roles: tuple[Role, ...] = ()  # a person can be in several of the provider's groups

    @property
    def roles(self) -> tuple[Role, ...]:
        return self.role, *self.further_roles

    @property
    def audience(self) -> Audience:
        return Audience.of(self.team, self.exempt)


@dataclass(frozen=True)
class Demand:
    """What fair use needs to know of a request."""

    choices: int = 1
    end_user: str = ""  # a hash of whom the caller says it acts for
    digest: bytes = b""  # the same for a request that is only sent again
    address: str = ""  # a hash of where it came from, if it has no key


ANONYMOUS = Caller("anonymous", "anonymous", "caller")  # on a server whose inference needs no key
_ONE_CHOICE = Demand()

# Set before any route runs, in every API server. Tasks that a request starts inherit it.
current_caller: ContextVar[Caller] = ContextVar("current_caller", default=ANONYMOUS)
current_demand: ContextVar[Demand] = ContextVar("current_demand", default=_ONE_CHOICE)
