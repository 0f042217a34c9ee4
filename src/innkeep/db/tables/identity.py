from sqlalchemy import Table, UniqueConstraint

from innkeep.db.tables.columns import Time, belongs_to, metadata, optional, required, seq

callers = Table(
    "callers",
    metadata,
    required("id", primary_key=True),
    required("name", unique=True),
    required("created_at", Time),
)

api_keys = Table(
    "api_keys",
    metadata,
    required("id", primary_key=True),
    belongs_to("caller_id", "callers.id", index=True),
    required("digest", unique=True),
    required("roles"),
    required("created_at", Time),
    optional("revoked_at", Time),
)

principals = Table(
    "principals",
    metadata,
    required("issuer", primary_key=True),
    required("id", primary_key=True),
    belongs_to("caller_id", "callers.id", index=True),
    required("roles"),
    required("created_at", Time),
)

subjects = Table(
    "subjects",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("caller_id", "callers.id"),
    required("user_name"),  # empty for the caller itself
    required("created_at", Time),
    UniqueConstraint("caller_id", "user_name"),
)
