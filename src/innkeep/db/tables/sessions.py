from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, Table, Text, UniqueConstraint

from innkeep.db.tables.columns import Document, Time, belongs_to, metadata, optional, required, seq

sessions = Table(
    "sessions",
    metadata,
    seq(),
    required("key", unique=True),  # names the volume and the log; unlike `id`, it is never used again
    required("id"),
    required("agent_name"),
    # These two do not cascade: a session may only go through `discarded_sessions`, or its files would stay.
    Column("version_id", Text, ForeignKey("versions.id"), nullable=False, index=True),
    Column("owner_id", Text, ForeignKey("subjects.id"), nullable=False),
    required("version_number"),
    required("caller_id"),
    required("access"),
    required("failed", Boolean),
    required("created_at", Time),
    required("used_at", Time, index=True),
    optional("stopped_at", Time, index=True),
    required("disk_bytes", BigInteger, server_default="0"),  # as last counted
    optional("caller_key"),  # no foreign key, since a session may only go through `discarded_sessions`
    required("callers", Document),
    required("pinned", Boolean),
    UniqueConstraint("agent_name", "id"),
    Index(None, "caller_key", "owner_id", "agent_name"),
    Index(None, "agent_name", "seq"),
    Index(None, "owner_id", "disk_bytes"),
    Index(None, "owner_id", "agent_name", "seq"),
)

# Deleted sessions whose sandbox, files or log may still exist. A row outlives a crash, so the removal finishes.
discarded_sessions = Table("discarded_sessions", metadata, required("key", primary_key=True))

invocations = Table(
    "invocations",
    metadata,
    required("id", primary_key=True),
    belongs_to("subject_id", "subjects.id", index=True),
    belongs_to("session_key", "sessions.key", index=True),
)
