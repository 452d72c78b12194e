"""Transactions on SQLite or PostgreSQL. What one wrote is on disk when it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from lethegate.store.folder import StateError
from lethegate.store.history_chain import chain_new_events
from lethegate.store.scrubbing import scrub
from lethegate.store.tables import policy

FILE = "lethegate.db"

_DISK_FULL = "53100"
_MIGRATION_LOCK = 0x4C455448
# A silent network must fail a call within seconds, and a frozen replica must not keep the others' lock.
_POSTGRES_OPTIONS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
}
_POSTGRES_SESSION = "SET TIME ZONE 'UTC'; SET idle_in_transaction_session_timeout = '20s'; SET lock_timeout = '30s'"


class UnreachableError(StateError):
    """The database did not answer. A write may or may not have been made."""


class OvertakenError(Exception):
    """Another replica changed what this write rested on. Nothing was written."""


class Connection:
    def __init__(self, folder: Path, url: str | None = None) -> None:
        self.is_shared = url is not None
        self._engine = _postgres(url) if url is not None else _sqlite(folder / FILE)
        name = self._engine.url.set(query={}).render_as_string() if self.is_shared else folder / FILE
        config = Config()
        config.set_main_option("script_location", "lethegate.store:migrations")
        try:
            with self._engine.begin() as connection:
                if self.is_shared:  # replicas start together
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError:
            raise StateError(f"{name} was written by a newer release of Lethegate. Upgrade to open it.") from None
        except sa.exc.DBAPIError as error:
            raise StateError(f"Cannot open {name}: {_cause(error)}.") from None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Every query sees the same moment."""
        with self._explained("read"), self._engine.connect() as connection:
            yield connection.execution_options(isolation_level="REPEATABLE READ") if self.is_shared else connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._explained("written, so nothing changed"), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def changing(self, expected: int | None = None, step: int = 1) -> Iterator[tuple[sa.Connection, int]]:
        """Shuts out other changes, and gives the policy's next version. `expected` is the one that must be current."""
        with self.writing() as connection:
            raised = policy.update().values(version=policy.c.version + step).returning(policy.c.version)
            version = connection.execute(raised).scalar_one()
            if expected not in (None, version - step):
                raise OvertakenError
            yield connection, version
            chain_new_events(connection)

    def scrub(self) -> list[str]:
        """Clears old rows out of the files, and says what remains. SQLite overwrites a row as it goes."""
        if not self.is_shared:
            return []
        with self._explained("compacted"), self._engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").detach()
            return scrub(connection)

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except sa.exc.TimeoutError:
            raise UnreachableError("The database is too busy. Try again.") from None
        except sa.exc.DBAPIError as error:
            if self.is_shared and getattr(error.orig, "sqlstate", None) != _DISK_FULL:
                raise UnreachableError(f"The database cannot be used: {_cause(error)}.") from None
            raise StateError(f"The database could not be {action}: {_cause(error)}.") from None


def in_utc(row: sa.Row[Any]) -> dict[str, Any]:
    """SQLite drops time zones."""
    return {k: v.replace(tzinfo=UTC) if isinstance(v, datetime) else v for k, v in row._mapping.items()}


def _cause(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]  # later lines may quote a row


def _sqlite(path: Path) -> sa.Engine:
    path.touch(mode=0o600)
    # SQLAlchemy's errors would otherwise quote the rows, which are personal data.
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, hide_parameters=True, connect_args={"timeout": 30})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # or the driver would run migrations outside a transaction
        connection.execute("PRAGMA secure_delete = ON")  # deleted examples are overwritten in the file
        connection.execute("PRAGMA synchronous = EXTRA")

    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def _postgres(text: str) -> sa.Engine:
    wrong = StateError("--database takes a URL of the form postgresql://USER:PASSWORD@HOST/NAME.")
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise wrong from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise wrong
    url = url.set(drivername="postgresql+psycopg", query=_POSTGRES_OPTIONS | dict(url.query))
    engine = sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_timeout=10)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute(_POSTGRES_SESSION)
        connection.commit()

    return engine
