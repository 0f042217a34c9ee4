"""Every table, a module for each part of the product. Importing this package fills `metadata`."""

from innkeep.db.tables import (
    agents,
    between,
    cluster,
    conversations,
    identity,
    installation,
    memory,
    models,
    privacy,
    sessions,
    state,
)
from innkeep.db.tables.columns import metadata

__all__ = [
    "agents",
    "between",
    "cluster",
    "conversations",
    "identity",
    "installation",
    "memory",
    "metadata",
    "models",
    "privacy",
    "sessions",
    "state",
]
