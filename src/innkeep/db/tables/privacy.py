from sqlalchemy import BigInteger, Index, Integer, Table

from innkeep.db.tables.columns import Document, Time, belongs_to, metadata, optional, required, seq

# It has no foreign keys, because an event outlives whatever it is about.
audit_events = Table(
    "audit_events",
    metadata,
    seq(),
    required("id", unique=True),
    required("kind"),
    required("action"),
    required("reason"),
    required("source"),
    optional("caller_id"),
    optional("key_id"),
    optional("user_id", index=True),
    optional("owner_id", index=True),
    optional("agent"),
    optional("resource", index=True),
    optional("status", Integer),
    required("count", BigInteger),
    required("first_at", Time),
    required("last_at", Time, index=True),
    Index(None, "kind", "seq"),
    Index(None, "caller_id", "seq"),
)

# The shared sessions that a user has been in, where an erasure must look for what the user left.
visits = Table(
    "visits",
    metadata,
    belongs_to("subject_id", "subjects.id", primary_key=True),
    belongs_to("session_key", "sessions.key", primary_key=True, index=True),
    required("created_at", Time),
)

erasures = Table(
    "erasures",
    metadata,
    required("id", primary_key=True),
    required("caller_id"),
    required("receipt", Document),
    optional("work", Document),  # what is left to do outside the database, so that it survives a crash
    optional("finished_at", Time, index=True),
)
