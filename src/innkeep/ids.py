"""Ids that the server issues. They are unguessable, but an id is never a permission."""

import secrets


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


def new_wire_id(prefix: str, related: str | None = None) -> str:
    """An id in the AgentServer SDK's format. It shares the partition key of `related`, as the SDK expects."""
    body = related.partition("_")[2] if related else ""
    partition = body[:18] if len(body) == 50 else f"{secrets.token_hex(8)}00"
    return f"{prefix}_{partition}{secrets.token_hex(16)}"
