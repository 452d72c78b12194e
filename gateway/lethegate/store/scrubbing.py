"""Clears old rows out of PostgreSQL's files, and says so when it could not.

VACUUM FULL succeeds even when it skips a table or copies the old rows along, so neither is taken on trust. Encrypting
the text would not help: the key's own row would linger in just the same way.
"""

import time

import sqlalchemy as sa

TABLES = ("detectors", "fits", "traffic", "swaps", "approvals", "erasure_jobs")  # all that can hold personal text

OLDER_TRANSACTION = (
    "The removed text is still in PostgreSQL's files, because an older transaction, a backup or a standby may need "
    "it. Repeat the purge once that has ended."
)
_NOT_OWNER = (
    "The removed text is still in PostgreSQL's files, because the server's role does not own these tables: {0}. "
    "Have their owner run VACUUM FULL {0} while no older transaction is open."
)
_LOCKED = "The removed text is still in PostgreSQL's files, because these tables were in use: {0}. Repeat the purge."

_WAIT_SECONDS, _POLL_SECONDS = 3.0, 0.05
_LOCK_ERRORS = ("55P03", "40P01")  # a timeout and a deadlock
# This query's own snapshot stands for the transactions that are writing in other databases, which count too.
_OLDER = sa.text("""
    SELECT count(*) FROM (
        SELECT backend_xmin AS oldest FROM pg_stat_activity WHERE datname = current_database() OR datname IS NULL
        UNION ALL SELECT xmin FROM pg_replication_slots
    ) AS holders
    WHERE age(oldest) + coalesce(current_setting('vacuum_defer_cleanup_age', true)::int, 0) >= age(CAST(:now AS xid))
""")


def scrub(connection: sa.Connection) -> list[str]:
    """Gives what remains, in sentences. The connection must be in autocommit, and is not fit for other use after."""
    if not _older_transactions_end(connection):
        return [OLDER_TRANSACTION]
    # Every replica's reads queue behind a VACUUM FULL that waits, and their leases would run out.
    connection.exec_driver_sql("SET lock_timeout = '1s'")
    left: dict[str, list[str]] = {}
    for table in TABLES:
        if obstacle := _rewrite(connection, table):
            left.setdefault(obstacle, []).append(table)
    return [obstacle.format(", ".join(tables)) for obstacle, tables in left.items()]


def _older_transactions_end(connection: sa.Connection) -> bool:
    now = str(connection.execute(sa.select(sa.func.txid_current())).scalar_one() % 2**32)
    deadline = time.monotonic() + _WAIT_SECONDS
    while connection.execute(_OLDER, {"now": now}).scalar_one():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _rewrite(connection: sa.Connection, table: str) -> str | None:
    file = sa.text(f"SELECT pg_relation_filenode('{table}')")
    before = connection.execute(file).scalar_one()
    try:
        connection.exec_driver_sql(f"VACUUM FULL {table}")
    except sa.exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) not in _LOCK_ERRORS:
            raise
        return _LOCKED
    return _NOT_OWNER if connection.execute(file).scalar_one() == before else None
