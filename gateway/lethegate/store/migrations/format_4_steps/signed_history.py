"""Takes the reasons for overrides out of the history, chains what is left, and makes room for a signing key."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from alembic import op

from lethegate.store.history_chain import chain_new_events

_REFUSAL = "'The history is append-only.'"


def upgrade_signed_history() -> None:
    is_postgres = op.get_bind().dialect.name == "postgresql"
    with _postgres_history_open() if is_postgres else _sqlite_history_open():
        _remove_reasons()
    op.create_table(
        "history_hashes",
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("hash", sa.String(64), nullable=False),
    )
    chain_new_events(op.get_bind())
    op.create_table("signing_key", sa.Column("pem", sa.Text, nullable=False))
    if is_postgres:
        changes = "UPDATE OR DELETE OR TRUNCATE"
        op.execute(f"CREATE TRIGGER kept BEFORE {changes} ON history_hashes EXECUTE FUNCTION keep_history()")
    else:
        _refuse_in_sqlite("no_hash_UPDATE", "UPDATE ON history_hashes")
        _refuse_in_sqlite("no_hash_DELETE", "DELETE ON history_hashes")


def _remove_reasons() -> None:
    """Each is also in its swap's row, where a purge reaches it."""
    connection = op.get_bind()
    history = sa.table("history", sa.column("number"), sa.column("action"), sa.column("details", sa.JSON))
    rollbacks = set(connection.execute(sa.text("SELECT number FROM swaps WHERE is_rollback")).scalars())
    with_reasons = history.c.action.in_(["swap_requested", "override_used"])
    for number, action, details in connection.execute(sa.select(history).where(with_reasons)).all():
        details["override"] = bool(details.get("override"))
        if action == "swap_requested":
            details["rollback"] = details["swap"] in rollbacks
        connection.execute(history.update().where(history.c.number == number).values(details=details))


@contextmanager
def _postgres_history_open() -> Iterator[None]:
    op.execute("ALTER TABLE history DISABLE TRIGGER kept")
    yield
    op.execute("ALTER TABLE history ENABLE TRIGGER kept")
    # This moves the table to a new file without the old rows, whatever other transactions are open.
    op.execute("ALTER TABLE history ALTER details TYPE json USING details::text::json")


@contextmanager
def _sqlite_history_open() -> Iterator[None]:
    op.execute("DROP TRIGGER no_UPDATE")
    yield
    _refuse_in_sqlite("no_UPDATE", "UPDATE ON history")


def _refuse_in_sqlite(trigger: str, change: str) -> None:
    op.execute(f"CREATE TRIGGER {trigger} BEFORE {change} BEGIN SELECT RAISE(ABORT, {_REFUSAL}); END")
