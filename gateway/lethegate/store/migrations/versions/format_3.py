"""Checkpoints, swaps, replicas and the history; a detector's fits move to a table of their own."""

import sqlalchemy as sa
from alembic import op

from lethegate.formats.fit import Fit

revision = "3"
down_revision = "2"

_MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("detectors", sa.Column("purged", sa.Boolean, nullable=False, server_default=sa.false()))
    for table in ("detectors", "traffic"):
        op.add_column(table, sa.Column("revision", sa.Integer, nullable=False, server_default="0"))
    op.add_column("policy", sa.Column("checkpoint", sa.Text, nullable=False, server_default="base"))
    _move_fits()
    _create_swap_tables()
    _create_history()
    if op.get_bind().dialect.name == "postgresql":
        # The planner's statistics would keep copies of examples, which no purge reaches.
        for column in ("id", "forget_set", "active_forget_set"):
            op.execute(f"ALTER TABLE detectors ALTER COLUMN {column} SET STATISTICS 0")


def _move_fits() -> None:
    fits = op.create_table(
        "fits",
        sa.Column("key", sa.String(32), primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("fit", sa.LargeBinary, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
    )
    for key, fit in op.get_bind().execute(sa.text("SELECT key, fit FROM detectors WHERE fit IS NOT NULL")).all():
        op.bulk_insert(fits, [{"key": key, "fingerprint": Fit.from_bytes(fit).fingerprint, "fit": fit, "revision": 0}])
    op.drop_column("detectors", "fit")


def _create_swap_tables() -> None:
    op.create_table(
        "checkpoints",
        sa.Column("id", sa.String(32), primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("source", "manifest", "base_sha256")),
        sa.Column("added_at", _MOMENT, nullable=False),
    )
    op.create_table(
        "swaps",
        sa.Column("number", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("checkpoint", "previous", "status", "actor")),
        *(sa.Column(name, sa.Text) for name in ("worker", "override", "error")),
        sa.Column("is_rollback", sa.Boolean, nullable=False),
        sa.Column("pause_seconds", sa.Float),
        sa.Column("started_at", _MOMENT, nullable=False),
        sa.Column("ended_at", _MOMENT),
        sa.Column("revision", sa.Integer, nullable=False),
    )
    op.create_table(
        "replicas",
        sa.Column("id", sa.String(32), primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "checkpoint", "fingerprint")),
        sa.Column("policy_version", sa.Integer, nullable=False),
        *(sa.Column(name, _MOMENT, nullable=False) for name in ("joined_at", "lease_ends")),
    )


def _create_history() -> None:
    op.create_table(
        "history",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("at", _MOMENT, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("actor", "action")),
        sa.Column("subject", sa.String(32), index=True),
        sa.Column("checkpoint", sa.Text),
        sa.Column("policy_version", sa.Integer, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
    )
    refusal = "'The history is append-only.'"
    if op.get_bind().dialect.name == "postgresql":
        body = f"BEGIN RAISE EXCEPTION {refusal}; END"
        op.execute(f"CREATE FUNCTION keep_history() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
        op.execute("CREATE TRIGGER kept BEFORE UPDATE OR DELETE OR TRUNCATE ON history EXECUTE FUNCTION keep_history()")
        return
    for verb in ("UPDATE", "DELETE"):
        op.execute(f"CREATE TRIGGER no_{verb} BEFORE {verb} ON history BEGIN SELECT RAISE(ABORT, {refusal}); END")
    # Earlier formats were SQLite only, and kept just the time of each detector's newest version.
    op.execute(
        "INSERT INTO history (at, actor, action, subject, policy_version, details) "
        "SELECT updated_at, 'admin', 'registered', key, policy.version, json_object('version', detectors.version, "
        "'mode', json_extract(forget_set, '$.mode'), 'examples', json_array_length(forget_set, '$.forget')) "
        "FROM detectors, policy ORDER BY updated_at"
    )
