"""Named keys, of which only hashes are stored. Each change raises the policy's version, so that replicas read it."""

import secrets
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from lethegate.formats.access import Key, KeyChange, KeySettings, NewKey
from lethegate.formats.history import Action
from lethegate.store.connection import Connection, in_utc
from lethegate.store.history import event
from lethegate.store.tables import metadata

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("sha256", sa.String(64), nullable=False, unique=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("team", sa.Text),
    sa.Column("exempt", sa.Boolean, nullable=False),
    sa.Column("may_probe", sa.Boolean, nullable=False),
    sa.Column("requests_per_minute", sa.Integer),
    sa.Column("created_by", sa.Text, nullable=False),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    sa.Column("expires_at", sa.DateTime(timezone=True)),
    sa.Column("revoked_at", sa.DateTime(timezone=True)),
)


class KeyStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def all(self) -> list[Key]:
        with self._connection.reading() as connection:
            return [_key(row) for row in connection.execute(sa.select(api_keys).order_by("created_at", "id"))]

    def get(self, key_id: str) -> Key | None:
        with self._connection.reading() as connection:
            row = connection.execute(sa.select(api_keys).where(api_keys.c.id == key_id)).first()
        return _key(row) if row else None

    def unrevoked(self) -> dict[str, Key]:
        """By the hash of the secret."""
        with self._connection.reading() as connection:
            rows = connection.execute(sa.select(api_keys).where(api_keys.c.revoked_at.is_(None)))
            return {row.sha256: _key(row) for row in rows}

    def add(self, new: NewKey, sha256: str, actor: str) -> Key:
        made = {"id": secrets.token_hex(6), "sha256": sha256, "created_by": actor, "created_at": datetime.now(UTC)}
        key = self._write(api_keys.insert().values(_columns(new.model_dump()) | made), "key_created", actor)
        assert key
        return key

    def change(self, key_id: str, settings: KeyChange, actor: str) -> Key | None:
        """None if it is unknown or revoked, here and in `revoke`."""
        values = _columns(settings.model_dump())
        return self._write(_update(key_id).values(values), "key_changed", actor)

    def revoke(self, key_id: str, actor: str) -> Key | None:
        return self._write(_update(key_id).values(revoked_at=datetime.now(UTC)), "key_revoked", actor)

    def _write(self, statement: sa.Insert | sa.Update, action: Action, actor: str) -> Key | None:
        with self._connection.changing() as (connection, version):
            if (row := connection.execute(statement.returning(api_keys)).first()) is None:
                return None
            key = _key(row)
            details = key.model_dump(mode="json", include={"name", "role", *KeySettings.model_fields})
            connection.execute(event(version, action, actor, key_id=key.id, **details))
        return key


def has_expired(key: Key) -> bool:
    return key.expires_at is not None and key.expires_at <= datetime.now(UTC)


def _update(key_id: str) -> sa.Update:
    return api_keys.update().where(api_keys.c.id == key_id, api_keys.c.revoked_at.is_(None))


def _columns(fields: dict[str, Any]) -> dict[str, Any]:
    """SQLite would drop a time's offset without applying it."""
    return {name: value.astimezone(UTC) if isinstance(value, datetime) else value for name, value in fields.items()}


def _key(row: sa.Row[Any]) -> Key:
    key = Key(status="active", **in_utc(row))
    key.status = "revoked" if key.revoked_at else "expired" if has_expired(key) else "active"
    return key
