"""What a database has on its disk."""

import psycopg

from lethegate.store.connection import FILE


def sqlite_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.glob(f"{FILE}*"))


def postgres_bytes(postgres, url):
    """Without the write-ahead log, and after the planner has had its chance to copy values."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("ANALYZE")
        connection.execute("CHECKPOINT")
        (oid,) = connection.execute("SELECT oid FROM pg_database WHERE datname = current_database()").fetchone()
    return b"".join(path.read_bytes() for path in (postgres.data / f"base/{oid}").iterdir())
