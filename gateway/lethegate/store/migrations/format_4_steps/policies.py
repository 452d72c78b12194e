"""Each detector's teams and action, and each team's own choice."""

import sqlalchemy as sa
from alembic import op


def upgrade_policies() -> None:
    op.add_column("detectors", sa.Column("policy", sa.Text, nullable=False, server_default="{}"))
    op.create_table("teams", sa.Column("name", sa.Text, primary_key=True), sa.Column("policy", sa.Text, nullable=False))
