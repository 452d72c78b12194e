"""How a route states the roles that may use it: `@routes.get(PATH, dependencies=[VIEW])`."""

from dataclasses import dataclass

from fastapi import Depends, HTTPException, Request, params
from fastapi.routing import APIRoute

from lethegate.formats.access import Role
from lethegate.server.access.caller import Caller, current_caller


@dataclass(frozen=True)
class RoleCheck:
    roles: tuple[Role, ...]

    async def __call__(self) -> None:
        if not set((caller := current_caller.get()).roles) & set(self.roles):
            raise HTTPException(403, wrong_role(caller, self.roles))


def wrong_role(caller: Caller, needed: tuple[Role, ...]) -> str:
    return f"This needs the role {' or '.join(needed)}, and yours is {' and '.join(caller.roles)}."


def needs(*roles: Role) -> params.Depends:
    return Depends(RoleCheck(roles))


VIEW = needs("viewer", "operator", "approver", "admin")  # the reply holds no personal text, or none for a viewer
READ = needs("operator", "approver", "admin")  # changes nothing, but the reply may hold personal text
OPERATE = needs("operator", "admin")
APPROVE = needs("approver", "admin")
ADMINISTER = needs("admin")
WORK = needs("worker", "admin")
# A worker reads only what an erasure needs.
VIEW_OR_WORK = needs("viewer", "operator", "approver", "admin", "worker")
READ_OR_WORK = needs("operator", "approver", "admin", "worker")


def stated_roles(route: APIRoute) -> tuple[Role, ...]:
    checks = [one.dependency for one in route.dependencies if isinstance(one.dependency, RoleCheck)]
    return checks[-1].roles if checks else ()


async def admins_unless_stated(request: Request) -> None:
    """So that a route which forgets its roles is not left open."""
    if not stated_roles(request.scope["route"]):
        await RoleCheck(("admin",))()
