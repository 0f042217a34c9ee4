from sqlalchemy import Boolean, Integer, Table, UniqueConstraint

from innkeep.db.tables.columns import Document, Time, belongs_to, metadata, optional, required, seq

agents = Table(
    "agents",
    metadata,
    seq(),
    required("id", unique=True),
    required("name", unique=True),
    required("kind"),
    required("enabled", Boolean),
    required("versions_issued", Integer),
    required("settings", Document),
    required("created_at", Time),
)

versions = Table(
    "versions",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("agent_id", "agents.id"),
    required("agent_name"),
    required("number"),
    required("status"),
    required("draft", Boolean),
    required("definition", Document),
    required("metadata", Document),
    optional("description"),
    optional("error", Document),
    optional("start_mode", Document),
    optional("image_digest"),
    required("created_at", Time),
    UniqueConstraint("agent_id", "number"),
)
