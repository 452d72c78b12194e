"""Durable detectors. Every method is one transaction, on disk when it returns."""

from collections.abc import Mapping, Sequence
from datetime import UTC
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from lethegate.formats.fit import Fit
from lethegate.formats.forget_set import ForgetSet
from lethegate.formats.traffic import Traffic
from lethegate.store.folder import StateError
from lethegate.store.records import Active, Record, Samples, Version
from lethegate.store.tables import detectors, policy, traffic

FILE = "lethegate.db"


class Database:
    def __init__(self, folder: Path) -> None:
        path = folder / FILE
        path.touch(mode=0o600)
        # SQLAlchemy's errors would otherwise quote the rows, which are personal data.
        self._engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), hide_parameters=True)
        sa.event.listen(self._engine, "connect", _configure)
        sa.event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        config = Config()
        config.set_main_option("script_location", "lethegate.store:migrations")
        try:
            with self._engine.begin() as config.attributes["connection"]:
                command.upgrade(config, "head")
        except CommandError:
            raise StateError(f"{path} was written by a newer release of Lethegate. Upgrade to open it.") from None
        except sa.exc.DBAPIError as error:
            raise StateError(f"Cannot open {path}: {error.orig}.") from None

    def load(self) -> tuple[int, list[Record]]:
        """The policy's version and every detector, oldest change first."""
        with self._engine.connect() as connection:
            rows = connection.execute(sa.select(detectors).order_by(detectors.c.updated_at))
            return connection.execute(sa.select(policy.c.version)).scalar_one(), [_record(row) for row in rows]

    def forget_sets(self, key: str) -> dict[int, ForgetSet]:
        """The newest and the active one, by version. Empty if the detector is gone."""
        with self._engine.connect() as connection:
            row = connection.execute(sa.select(detectors).where(detectors.c.key == key)).first()
        return _forget_sets(row) if row else {}

    def samples(self) -> Samples:
        with self._engine.connect() as connection:
            row = connection.execute(sa.select(traffic)).one()
        pending = Traffic.model_validate_json(row.pending) if row.pending else None
        return Samples(Traffic.model_validate_json(row.active), pending, row.error)

    def store_samples(self, samples: Samples) -> None:
        self._write(_store(samples))

    def submit(self, versions: Sequence[tuple[Record, ForgetSet]]) -> int:
        """Store new versions. This and the next three return the new policy version."""
        return self._change(*(_submission(record, forget_set) for record, forget_set in versions))

    def recalibrate(self, samples: Samples, fits: Mapping[str, Fit]) -> int:
        return self._change(_store(samples), *(_update(key, fit=fit.to_bytes()) for key, fit in fits.items()))

    def activate(self, key: str, version: int, forget_set: ForgetSet, fit: Fit) -> int:
        return self._change(
            _update(key, active_version=version, active_forget_set=forget_set.model_dump_json(), fit=fit.to_bytes())
        )

    def delete(self, key: str) -> int:
        return self._change(detectors.delete().where(detectors.c.key == key))

    def fail(self, key: str, error: str) -> None:
        self._write(_update(key, error=error))

    def _change(self, *statements: sa.Executable) -> int:
        return self._write(*statements, policy.update().values(version=policy.c.version + 1))

    def _write(self, *statements: sa.Executable) -> int:
        try:
            with self._engine.begin() as connection:
                for statement in statements:
                    connection.execute(statement)
                return connection.execute(sa.select(policy.c.version)).scalar_one()
        except sa.exc.OperationalError as error:
            raise StateError(f"The database could not be written, so nothing changed: {error.orig}.") from None


def _configure(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # or the driver would run migrations outside a transaction
    connection.execute("PRAGMA secure_delete = ON")  # deleted examples are overwritten in the file
    connection.execute("PRAGMA synchronous = EXTRA")


def _update(key: str, **values: Any) -> sa.Update:
    return detectors.update().where(detectors.c.key == key).values(**values)


def _submission(record: Record, forget_set: ForgetSet) -> sa.Executable:
    values = {
        "version": record.newest.number,
        "forget_set": forget_set.model_dump_json(),
        "error": None,
        "updated_at": record.updated_at,
    }
    if record.newest.number == 1:
        return detectors.insert().values(key=record.key, id=record.id, **values)
    return _update(record.key, **values)


def _store(samples: Samples) -> sa.Update:
    pending = samples.pending.model_dump_json() if samples.pending else None
    return traffic.update().values(active=samples.active.model_dump_json(), pending=pending, error=samples.error)


def _forget_sets(row: sa.Row[Any]) -> dict[int, ForgetSet]:
    stored = {row.active_version: row.active_forget_set, row.version: row.forget_set}
    return {number: ForgetSet.model_validate_json(text) for number, text in stored.items() if number is not None}


def _record(row: sa.Row[Any]) -> Record:
    versions = {number: Version.of(number, forget_set) for number, forget_set in _forget_sets(row).items()}
    active = Active(versions[row.active_version], Fit.from_bytes(row.fit)) if row.fit else None
    return Record(row.key, row.id, versions[row.version], row.updated_at.replace(tzinfo=UTC), active, row.error)
