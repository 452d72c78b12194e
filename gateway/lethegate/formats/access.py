"""Admin bodies for keys, roles and approvals."""

from typing import Annotated, Literal

from pydantic import StringConstraints

Role = Literal["caller", "checker", "viewer", "operator", "approver", "admin"]
Team = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
