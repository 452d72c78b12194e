"""Detectors and the policy's version."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "detectors",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("forget_set", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("active_version", sa.Integer),
        sa.Column("active_forget_set", sa.Text),
        sa.Column("fit", sa.LargeBinary),
    )
    op.bulk_insert(op.create_table("policy", sa.Column("version", sa.Integer, nullable=False)), [{"version": 0}])
