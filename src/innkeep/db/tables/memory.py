from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Table, UniqueConstraint

from innkeep.db.tables.columns import Document, Time, belongs_to, metadata, optional, required, seq

memory_stores = Table(
    "memory_stores",
    metadata,
    seq(),
    required("id", unique=True),
    required("name", unique=True),
    optional("description"),
    required("metadata", Document),
    required("definition", Document),
    optional("dimensions", Integer),  # of the first vector stored
    required("created_at", Time),
    required("updated_at", Time),
)

memory_scopes = Table(
    "memory_scopes",
    metadata,
    required("id", primary_key=True),
    belongs_to("store_id", "memory_stores.id", index=True),
    belongs_to("subject_id", "subjects.id"),
    required("label"),  # empty for the default one
    required("revision", BigInteger),  # rises with every change, which is how a server knows its cached index is stale
    UniqueConstraint("subject_id", "store_id", "label"),
)


def _wording() -> list[Column[object]]:
    """What a memory says at one time, and where that came from."""
    return [
        required("version", Integer),
        required("content"),
        optional("evidence"),
        optional("source"),
        required("writer"),
        required("updated_at", Time),
        optional("expires_at", Time, index=True),
    ]


memories = Table(
    "memories",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("scope_id", "memory_scopes.id"),
    required("kind"),
    required("extracted", Boolean),
    required("created_at", Time),
    *_wording(),
    required("vector", LargeBinary),
    Index(None, "scope_id", "seq"),
)

memory_versions = Table(
    "memory_versions",
    metadata,
    belongs_to("memory_id", "memories.id"),
    *_wording(),
    UniqueConstraint("memory_id", "version"),
)

memory_updates = Table(
    "memory_updates",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("scope_id", "memory_scopes.id"),
    required("writer"),
    required("status"),
    optional("due_at", Time, index=True),  # none once there is nothing left to do
    optional("lease"),
    optional("leased_until", Time),
    required("attempts", Integer),
    required("progress", Integer),  # how many of the lines have been applied
    optional("superseded_by"),
    required("operations", Document),  # by id, so that deleting a memory leaves none of its text here
    required("usage", Document),
    optional("error", Document),
    required("created_at", Time, index=True),
    optional("lines", Document),
    Index(None, "scope_id", "due_at"),
)

memory_refusals = Table(
    "memory_refusals",
    metadata,
    seq(),
    required("id"),
    belongs_to("scope_id", "memory_scopes.id", index=True),
    required("reason"),
    required("writer"),
    optional("update_id"),
    required("created_at", Time, index=True),
)
