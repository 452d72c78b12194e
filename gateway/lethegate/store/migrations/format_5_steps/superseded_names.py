"""The names of versions that were replaced before their fit."""

import sqlalchemy as sa
from alembic import op


def upgrade_superseded_names() -> None:
    op.add_column("detectors", sa.Column("superseded_names", sa.Text, nullable=False, server_default="[]"))
