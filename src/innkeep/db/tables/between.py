"""What passes between agents: calls, handoffs and workflow state."""

from sqlalchemy import Boolean, Index, Integer, Table, text

from innkeep.db.tables.columns import Document, Time, belongs_to, metadata, optional, refers_to, required, seq

_OPEN = text("ended_at IS NULL")

# A turn's id is that of its response or invocation. Neither is always stored, so these ids are no foreign keys.
calls = Table(
    "calls",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("subject_id", "subjects.id", index=True),
    belongs_to("conversation_id", "conversations.id", nullable=True, index=True),
    belongs_to("parent_id", "calls.id", nullable=True, index=True),
    required("kind"),
    optional("root_turn_id", index=True),  # the client's turn that this is part of
    required("depth", Integer),
    required("caller_agent"),
    required("caller_session_id"),
    required("caller_session_key"),
    optional("caller_turn_id"),
    required("callee_agent"),
    optional("callee_session_id"),
    optional("callee_turn_id", index=True),
    optional("workflow_id"),
    required("status"),
    required("keeps_content", Boolean),
    optional("input", Document),
    optional("output", Document),
    optional("error_code"),
    required("started_at", Time),
    required("due_at", Time),  # a call that is still running then has lost its server
    optional("ended_at", Time),
    optional("expires_at", Time, index=True),
    Index("ix_calls_open", "caller_session_key", sqlite_where=_OPEN, postgresql_where=_OPEN),
)

workflows = Table(
    "workflows",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("subject_id", "subjects.id", index=True),
    required("name"),
    required("creator"),
    refers_to("conversation_id", "conversations.id"),
    refers_to("session_key", "sessions.key"),  # for one that an agent made outside a conversation
    required("created_at", Time),
    required("expires_at", Time, index=True),
)

# The workflow that a client or a call gave to a turn.
workflow_turns = Table(
    "workflow_turns",
    metadata,
    required("turn_id", primary_key=True),
    belongs_to("workflow_id", "workflows.id", index=True),
)

workflow_values = Table(
    "workflow_values",
    metadata,
    belongs_to("workflow_id", "workflows.id", primary_key=True),
    required("name", primary_key=True),
    required("declaration", Document),
    required("version", Integer),
)

# An accepted value is a proposal that has a version.
proposals = Table(
    "proposals",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("workflow_id", "workflows.id"),
    required("name"),
    required("content", Document),  # the value and its evidence
    required("author"),
    optional("turn_id"),
    required("created_at", Time),
    optional("version", Integer),
    optional("accepted_at", Time),
    Index(None, "workflow_id", "version", "name", unique=True),
    Index(None, "workflow_id", "seq"),
)
