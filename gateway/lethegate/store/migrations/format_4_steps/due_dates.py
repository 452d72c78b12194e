"""The day by which each subject's request must be met."""

import sqlalchemy as sa
from alembic import op


def upgrade_due_dates() -> None:
    op.create_table(
        "due_dates",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("due", sa.Date, nullable=False),
        sa.Column("goal", sa.Text, nullable=False),
    )
