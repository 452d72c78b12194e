"""Erasure jobs, their workers, and the reports of audits."""

import sqlalchemy as sa
from alembic import op

_MOMENT = sa.DateTime(timezone=True)


def upgrade_erasure_jobs() -> None:
    op.create_table(
        "erasure_jobs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("key", sa.String(32), nullable=False, index=True),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("requested_by", sa.Text, nullable=False),
        sa.Column("requested_at", _MOMENT, nullable=False),
        sa.Column("ended_at", _MOMENT),
        *(sa.Column(name, sa.Text) for name in ("discovery", "reason", "attempts", "progress", "checkpoint")),
        *(sa.Column(name, sa.String(32)) for name in ("worker", "lease")),
        sa.Column("interruptions", sa.Integer, nullable=False, server_default="0"),
        sa.Column("alone", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("swap", sa.Integer),
    )
    op.create_table(
        "erasure_workers",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("seen_at", _MOMENT, nullable=False),
    )
    op.create_table(
        "audit_reports",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("sha256", sa.String(64), primary_key=True),
        sa.Column("result", sa.Text, nullable=False),
        sa.Column("audit", sa.LargeBinary, nullable=False),
        sa.Column("page", sa.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # The planner's statistics would keep copies of personal text, which no purge reaches.
        for column in ("discovery", "reason", "attempts"):
            op.execute(f"ALTER TABLE erasure_jobs ALTER {column} SET STATISTICS 0")
