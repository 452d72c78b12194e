"""A checkpoint can be removed. Its row stays, since evidence and later checkpoints rest on its audits."""

import sqlalchemy as sa
from alembic import op


def upgrade_removed_checkpoints() -> None:
    op.add_column("checkpoints", sa.Column("removed_at", sa.DateTime(timezone=True)))
