"""Decision records, and the counts that outlive them."""

import sqlalchemy as sa
from alembic import op


def upgrade_decisions() -> None:
    op.create_table(
        "decisions",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False, index=True),
        sa.Column("request_id", sa.Text, nullable=False, index=True),
        sa.Column("api", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("team", sa.Text),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("detector", sa.String(32), nullable=False, index=True),
        sa.Column("cause", sa.Text),
        sa.Column("source", sa.Text),
        sa.Column("margin", sa.Float),
        sa.Column("policy_version", sa.Integer, nullable=False),
        sa.Column("checkpoint", sa.Text, nullable=False),
        sa.Column("reply_id_sha256", sa.String(64), index=True),
        sa.Column("caller_id_sha256", sa.String(64), index=True),
        sa.Column("trace_id", sa.String(32)),
        sa.Column("parent_span_id", sa.String(16)),
    )
    op.create_table(
        "decision_counts",
        sa.Column("detector", sa.String(32), primary_key=True),
        sa.Column("outcome", sa.Text, primary_key=True),
        sa.Column("requests", sa.BigInteger, nullable=False),
    )
