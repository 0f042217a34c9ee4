from sqlalchemy import BigInteger, Boolean, Index, Table, UniqueConstraint

from innkeep.db.tables.columns import Document, Time, belongs_to, metadata, optional, required, seq

state_stores = Table(
    "state_stores",
    metadata,
    required("id", primary_key=True),
    belongs_to("agent_id", "agents.id"),
    belongs_to("subject_id", "subjects.id", nullable=True, index=True),  # none for a store declared shared
    required("name"),
    required("user_isolation", Boolean),
    required("item_ttl_seconds", BigInteger),
    optional("description", Document),
    required("tags", Document),
    required("created_at", Time),
    required("updated_at", Time),
    UniqueConstraint("agent_id", "subject_id", "name"),
)

state_items = Table(
    "state_items",
    metadata,
    seq(),
    required("id"),
    belongs_to("store_id", "state_stores.id"),
    required("key"),
    required("value", Document),
    required("tags", Document),
    required("etag"),
    required("created_at", Time),
    required("updated_at", Time),
    optional("expires_at", Time, index=True),
    UniqueConstraint("store_id", "key"),
    Index(None, "store_id", "seq"),
    Index(None, "store_id", "id"),
)
