"""The schema as of the newest migration."""

from sqlalchemy import Column, DateTime, Integer, LargeBinary, MetaData, String, Table, Text

metadata = MetaData()

detectors = Table(
    "detectors",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    # The newest version that an operator submitted.
    Column("version", Integer, nullable=False),
    Column("forget_set", Text, nullable=False),
    Column("error", Text),
    Column("updated_at", DateTime(timezone=True), nullable=False),
    # The version whose heads are in force. Its forget set stays, so that it can be refitted for another model.
    Column("active_version", Integer),
    Column("active_forget_set", Text),
    Column("fit", LargeBinary),
)

# One row. `pending` has been accepted, and becomes `active` together with every fit's peaks on it.
traffic = Table(
    "traffic", metadata, Column("active", Text, nullable=False), Column("pending", Text), Column("error", Text)
)

policy = Table("policy", metadata, Column("version", Integer, nullable=False))
