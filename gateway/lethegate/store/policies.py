"""Stores detectors' and teams' policies. As in `Database`, `expected` is the policy version that a change rests on."""

import sqlalchemy as sa

from lethegate.formats.detector_policy import DetectorPolicy, TeamPolicy
from lethegate.store.connection import Connection
from lethegate.store.history import event
from lethegate.store.tables import detectors, metadata

teams = sa.Table(
    "teams", metadata, sa.Column("name", sa.Text, primary_key=True), sa.Column("policy", sa.Text, nullable=False)
)


def read_teams(connection: sa.Connection) -> dict[str, TeamPolicy]:
    return {name: TeamPolicy.model_validate_json(text) for name, text in connection.execute(sa.select(teams))}


class PolicyStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def set_detector(self, expected: int, key: str, policy: DetectorPolicy, actor: str) -> None:
        with self._connection.changing(expected) as (connection, version):
            change = detectors.update().where(detectors.c.key == key)
            connection.execute(change.values(policy=policy.model_dump_json(), revision=version))
            # The history is permanent, so it gets no text of the operator's.
            connection.execute(
                event(
                    version,
                    "policy_changed",
                    actor,
                    key,
                    all_callers=policy.teams is None,
                    teams=len(policy.teams or ()),
                    on_trigger=policy.action,
                    own_message=policy.message is not None,
                    context_mentions=policy.context_mentions,
                )
            )

    def set_team(self, expected: int, name: str, policy: TeamPolicy | None, actor: str) -> None:
        with self._connection.changing(expected) as (connection, version):
            connection.execute(teams.delete().where(teams.c.name == name))
            if policy:
                connection.execute(teams.insert().values(name=name, policy=policy.model_dump_json()))
            choice = policy.context_mentions if policy else None
            connection.execute(event(version, "team_changed", actor, team=name, context_mentions=choice))
