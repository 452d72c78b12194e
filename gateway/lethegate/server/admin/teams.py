"""Admin routes for teams. A detector's own policy is changed among the routes for detectors."""

from collections import Counter

from fastapi import APIRouter

from lethegate.control.plane import ControlPlane
from lethegate.formats.access import Team
from lethegate.formats.detector_policy import TeamList, TeamPolicy, TeamStatus
from lethegate.server.access import OPERATE, VIEW
from lethegate.server.admin.parameters import Actor
from lethegate.server.routes import ADMIN

TEAMS = f"{ADMIN}/teams"


def router(control: ControlPlane) -> APIRouter:
    routes, registry = APIRouter(), control.registry

    @routes.get(TEAMS, dependencies=[VIEW])
    async def list_teams() -> TeamList:
        """Lists the teams that the policy knows of."""
        policies = registry.policy.terms.policies
        named = Counter(team for policy in policies.detectors.values() for team in policy.teams or ())
        choices = {name: policy.context_mentions for name, policy in policies.teams.items()}
        return TeamList(
            teams=[
                TeamStatus(name=name, context_mentions=choices.get(name), detectors=named[name])
                for name in sorted({*named, *choices})
            ]
        )

    @routes.put(TEAMS + "/{name}", dependencies=[OPERATE])
    async def put_team(name: Team, policy: TeamPolicy, actor: Actor) -> TeamList:
        """Sets what happens to a mention in the context of this team's requests. It is in force before it answers."""
        await registry.set_team(name, policy, actor)
        await control.fleet.settle()
        return await list_teams()

    @routes.delete(TEAMS + "/{name}", status_code=204, dependencies=[OPERATE])
    async def reset_team(name: Team, actor: Actor) -> None:
        """Leaves that to `--context-mentions` again. The team's keys and detectors stay as they are."""
        await registry.set_team(name, None, actor)
        await control.fleet.settle()

    return routes
