"""Who is calling, what they may do, and how much of it."""

from lethegate.server.access.caller import ANONYMOUS, Caller, current_caller
from lethegate.server.access.roles import (
    ADMINISTER,
    APPROVE,
    OPERATE,
    READ,
    READ_OR_WORK,
    VIEW,
    VIEW_OR_WORK,
    WORK,
    needs,
)

__all__ = [
    "ADMINISTER",
    "ANONYMOUS",
    "APPROVE",
    "OPERATE",
    "READ",
    "READ_OR_WORK",
    "VIEW",
    "VIEW_OR_WORK",
    "WORK",
    "Caller",
    "current_caller",
    "needs",
]
