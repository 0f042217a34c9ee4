"""One rule for each table: whose rows they are. Inventory, export and erasure all read it, so they cannot disagree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Table, case, func, select

from innkeep.db import Connection
from innkeep.db.rows import Query
from innkeep.db.tables import between, conversations, identity, memory, metadata, models, privacy, sessions, state
from innkeep.settings import DAY, Settings

Expiry = Callable[[Settings], ColumnElement[Any] | None]


@dataclass(frozen=True)
class Holding:
    """A table of users' data."""

    kind: str
    table: Table
    via: str
    """The foreign key that leads towards the owner."""
    readers: str
    lifetime: str
    expiry: Expiry | None = None
    """When a row goes. Unset: its `expires_at`, if it has one."""
    omit: tuple[str, ...] = ()
    """Columns that are never shown: credentials, and what is derived from the rest."""

    def owned_by(self, subject_id: str | ColumnElement[str]) -> ColumnElement[bool]:
        column = self.table.c[self.via]
        (link,) = column.foreign_keys
        if link.column.table is identity.subjects:
            return column == subject_id
        parent = next(holding for holding in HOLDINGS if holding.table is link.column.table)
        return column.in_(select(link.column).where(parent.owned_by(subject_id)))

    def expires_at(self, settings: Settings) -> ColumnElement[Any] | None:
        return self.expiry(settings) if self.expiry else self.table.c.get("expires_at")

    def rows(self, subject_id: str, settings: Settings) -> Query:
        """Oldest first, where the table has an order."""
        shown = [column for column in self.table.c if column.name not in ("seq", "expires_at", *self.omit)]
        expiry = self.expires_at(settings)
        query = select(*shown, *([] if expiry is None else [expiry.label("expires_at")]))
        return query.where(self.owned_by(subject_id)).order_by(*self.table.primary_key.columns or [self.table.c[0]])


def _in_history(since: ColumnElement[Any]) -> Expiry:
    return lambda settings: since + settings.history_retention_days * DAY if settings.history_retention_days else None


def _session_expiry(settings: Settings) -> ColumnElement[Any]:
    return sessions.sessions.c.used_at + settings.session_retention_days * DAY


_ALONE_SINCE = case((conversations.responses.c.conversation_id.is_(None), conversations.responses.c.created_at))
_USER = "the user and admins"
_TAKING_PART = "the user, admins, and the agents that take part"
_MEMORY = "the user, the user's caller, admins, and the store's owning and reading agents"
_STATE = "its agent, when working for this user; admins"
_WORKFLOW = "the user, admins, and the agents that the workflow names"
_SERVER = "the server and admins"
_HISTORY = "until deleted, or for the history retention"

# fmt: off
HOLDINGS = (
    Holding("sessions", sessions.sessions, "owner_id", "the user, its agent and admins",
            "with its files and log, for the session retention after its last use", _session_expiry),
    Holding("shared_session_visits", privacy.visits, "subject_id", _SERVER, "as long as the shared session"),
    Holding("invocations", sessions.invocations, "subject_id", _USER, "as long as its session"),
    Holding("conversations", conversations.conversations, "owner_id", _TAKING_PART, _HISTORY,
            _in_history(conversations.conversations.c.used_at)),
    Holding("conversation_bindings", conversations.bindings, "conversation_id", _SERVER, "as long as its conversation"),
    Holding("responses", conversations.responses, "subject_id", _TAKING_PART,
            f"as long as its conversation; outside one, {_HISTORY}", _in_history(_ALONE_SINCE), omit=("call_id",)),
    Holding("items", conversations.items, "subject_id", _TAKING_PART, "as long as its conversation or response"),
    Holding("state_stores", state.state_stores, "subject_id", _STATE, "until its agent deletes it, or is deleted"),
    Holding("state_items", state.state_items, "store_id", _STATE, "the store's item TTL after the last write"),
    Holding("calls", between.calls, "subject_id", _USER, "as long as the turn or conversation that made it"),
    Holding("workflows", between.workflows, "subject_id", _WORKFLOW, "the workflow's TTL"),
    Holding("workflow_turns", between.workflow_turns, "workflow_id", _SERVER, "as long as its workflow"),
    Holding("workflow_values", between.workflow_values, "workflow_id", _WORKFLOW, "as long as its workflow"),
    Holding("proposals", between.proposals, "workflow_id", _WORKFLOW, "as long as its workflow"),
    Holding("memory_scopes", memory.memory_scopes, "subject_id", _MEMORY, "until the scope or its store is deleted"),
    Holding("memories", memory.memories, "scope_id", _MEMORY, "with its vector, for the store's TTL", omit=("vector",)),
    Holding("memory_revisions", memory.memory_versions, "memory_id", _MEMORY, "no longer than its memory"),
    Holding("memory_updates", memory.memory_updates, "scope_id", _MEMORY,
            "its text until it is extracted; its record for a while after", omit=("lease",)),
    Holding("memory_refusals", memory.memory_refusals, "scope_id", _MEMORY, "no longer than its scope"),
    Holding("upstream_ids", models.upstream_ids, "subject_id", _SERVER, "until the user is erased"),
)
# fmt: on

# Every other table, and why an erasure does not count its rows.
NOT_HOLDINGS = {
    "subjects": "the user's name; deleting this row is the erasure",
    "audit_events": "opaque ids only, kept for the audit retention",
    "erasures": "receipts, with opaque ids and counts",
    "discarded_sessions": "random keys, until their files are gone",
    "page_ends": "digests and positions, for minutes",
    "callers": "named by operators; that of an unmapped principal goes with its last subject",
    **dict.fromkeys(("api_keys", "principals", "installation", "servers", "leases"), "operators' configuration"),
    **dict.fromkeys(("agents", "versions", "version_files", "memory_stores"), "what admins deploy"),
}


def tables_without_a_rule() -> set[str]:
    return set(metadata.tables) - {holding.table.name for holding in HOLDINGS} - set(NOT_HOLDINGS)


def count(db: Connection, subject_id: str) -> dict[str, int]:
    counts = [select(func.count()).select_from(each.table).where(each.owned_by(subject_id)) for each in HOLDINGS]
    found = db.execute(select(*(each.scalar_subquery() for each in counts))).one()
    return {holding.kind: number for holding, number in zip(HOLDINGS, found, strict=True)}
