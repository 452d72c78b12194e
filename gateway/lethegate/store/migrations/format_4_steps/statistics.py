"""PostgreSQL's planner would keep copies of personal text, which no purge reaches."""

from alembic import op

_COLUMNS = {"swaps": ["override"], "traffic": ["active", "pending"], "detectors": ["policy"], "approvals": ["detail"]}


def upgrade_statistics() -> None:
    if op.get_bind().dialect.name == "postgresql":
        for table, columns in _COLUMNS.items():
            for column in columns:  # restating the type drops the statistics that it already has
                op.execute(f"ALTER TABLE {table} ALTER {column} TYPE text, ALTER {column} SET STATISTICS 0")
