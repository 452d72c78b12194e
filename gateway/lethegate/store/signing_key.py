"""The key that signs evidence when the operator gives none. The database holds it, so that all replicas share it."""

import sqlalchemy as sa

from lethegate.store.connection import Connection
from lethegate.store.tables import signing_key


def stored_signing_key(connection: Connection, candidate: str) -> str:
    """The first candidate that any replica offered."""
    with connection.changing(step=0) as (transaction, _):
        if stored := transaction.execute(sa.select(signing_key.c.pem)).scalar():
            return stored
        transaction.execute(signing_key.insert().values(pem=candidate))
        return candidate
