"""The operator's traffic sample."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    columns = sa.Column("active", sa.Text, nullable=False), sa.Column("pending", sa.Text), sa.Column("error", sa.Text)
    op.bulk_insert(op.create_table("traffic", *columns), [{"active": "{}"}])
