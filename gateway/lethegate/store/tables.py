"""The schema as of the newest migration. A `revision` is the policy version that last changed its row."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Date,
    DateTime,
    Float,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    false,
)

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
    Column("purged", Boolean, nullable=False, server_default=false()),
    Column("revision", Integer, nullable=False, server_default="0"),
    Column("policy", Text, nullable=False, server_default="{}"),  # a `DetectorPolicy`, which outlasts versions
    # A JSON list: the names of versions that were replaced before their fit, in force until the newest is active.
    Column("superseded_names", Text, nullable=False, server_default="[]"),
)

# The active version's heads, for each set of weights that it has been checked on. A rollback finds its own here.
fits = Table(
    "fits",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("fit", LargeBinary, nullable=False),
    Column("revision", Integer, nullable=False),
)

# One row. `pending` has been accepted, and becomes `active` together with every fit's peaks on it.
traffic = Table(
    "traffic",
    metadata,
    Column("active", Text, nullable=False),
    Column("pending", Text),
    Column("error", Text),
    Column("revision", Integer, nullable=False, server_default="0"),
)

# One row, which every writer locks first.
policy = Table(
    "policy",
    metadata,
    Column("version", Integer, nullable=False),
    Column("checkpoint", Text, nullable=False, server_default="base"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("source", Text, nullable=False),
    Column("manifest", Text, nullable=False),
    Column("base_sha256", Text, nullable=False),  # the model that it was checked against
    Column("added_at", DateTime(timezone=True), nullable=False),
    Column("removed_at", DateTime(timezone=True)),
)

swaps = Table(
    "swaps",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("checkpoint", Text, nullable=False),
    Column("previous", Text, nullable=False),
    Column("is_rollback", Boolean, nullable=False),
    Column("status", Text, nullable=False),
    Column("worker", Text),  # the replica that is taking the present step
    Column("actor", Text, nullable=False),
    Column("override", Text),  # the only copy of the operator's reason, so that a purge can remove it
    Column("error", Text),
    Column("pause_seconds", Float),
    Column("started_at", DateTime(timezone=True), nullable=False),
    Column("ended_at", DateTime(timezone=True)),
    Column("revision", Integer, nullable=False),
)

# Empty under SQLite, whose one server holds a file lock instead.
replicas = Table(
    "replicas",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("name", Text, nullable=False),
    Column("policy_version", Integer, nullable=False),
    Column("checkpoint", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("joined_at", DateTime(timezone=True), nullable=False),
    Column("lease_ends", DateTime(timezone=True), nullable=False),
)

# Triggers refuse every update and deletion.
history = Table(
    "history",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("at", DateTime(timezone=True), nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", String(32), index=True),
    Column("checkpoint", Text),
    Column("policy_version", Integer, nullable=False),
    Column("details", JSON, nullable=False),
)

# One for each event, under the same triggers.
history_hashes = Table(
    "history_hashes",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("hash", String(64), nullable=False),
)

# At most one row.
signing_key = Table("signing_key", metadata, Column("pem", Text, nullable=False))

due_dates = Table(
    "due_dates",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("due", Date, nullable=False),
    Column("goal", Text, nullable=False),
)

# A subject has at most one that is open. Those that share a lease, or a checkpoint, are one batch.
erasure_jobs = Table(
    "erasure_jobs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("key", String(32), nullable=False, index=True),
    Column("status", Text, nullable=False, index=True),
    Column("requested_by", Text, nullable=False),
    Column("requested_at", DateTime(timezone=True), nullable=False),
    Column("ended_at", DateTime(timezone=True)),
    Column("discovery", Text),  # personal text, which goes when the job ends
    Column("reason", Text),  # this and the next are free text, which a purge removes
    Column("attempts", Text),
    Column("progress", Text),
    Column("checkpoint", Text),
    Column("worker", String(32)),
    Column("lease", String(32)),
    Column("interruptions", Integer, nullable=False, server_default="0"),  # broken leases, and stale edits
    Column("alone", Boolean, nullable=False, server_default=false()),  # it failed in a batch
    Column("swap", Integer),
)

erasure_workers = Table(
    "erasure_workers",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("name", Text, nullable=False),
    Column("seen_at", DateTime(timezone=True), nullable=False),
)

# They hold a subject's key and no personal text, so they outlive a purge, as the evidence does.
audit_reports = Table(
    "audit_reports",
    metadata,
    Column("key", String(32), primary_key=True),
    Column("sha256", String(64), primary_key=True),  # of `audit`, as manifests and evidence cite it
    Column("result", Text, nullable=False),  # an `AuditResult`
    Column("audit", LargeBinary, nullable=False),  # this and the next are compressed
    Column("page", LargeBinary, nullable=False),
)
