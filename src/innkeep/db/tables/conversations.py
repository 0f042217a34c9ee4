from sqlalchemy import BigInteger, Boolean, Index, Integer, Table

from innkeep.db.tables.columns import Document, Time, belongs_to, metadata, optional, refers_to, required, seq

conversations = Table(
    "conversations",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("owner_id", "subjects.id", index=True),
    required("caller_id"),
    required("unclaimed", Boolean),
    required("metadata", Document),
    required("created_at", Time),
    required("used_at", Time, index=True),
)

# The session in which each agent of a conversation runs.
bindings = Table(
    "bindings",
    metadata,
    belongs_to("conversation_id", "conversations.id", primary_key=True),
    required("agent_name", primary_key=True),
    required("session_id"),
    refers_to("session_key", "sessions.key"),
)

responses = Table(
    "responses",
    metadata,
    seq(),
    required("id", unique=True),
    belongs_to("subject_id", "subjects.id", index=True),
    required("agent_name"),
    refers_to("session_key", "sessions.key"),
    belongs_to("conversation_id", "conversations.id", nullable=True),
    required("conversation_seen", BigInteger),  # the `seq` of the conversation's last item before this response
    optional("previous_id"),
    required("unfinished", Boolean, index=True),
    required("reserved", Boolean),  # made by the server for a background turn, and not yet written by the agent
    optional("call_id"),
    belongs_to("answers_call", "calls.id", nullable=True, index=True),  # another agent's call
    required("recoveries", Integer),
    required("body", Document),  # without `output`, which is in `items`
    required("created_at", Time),
    Index(None, "conversation_id", "created_at"),
)

items = Table(
    "items",
    metadata,
    seq(),
    required("id"),
    belongs_to("subject_id", "subjects.id", index=True),
    optional("agent_name"),  # the agent that wrote it or was sent it
    belongs_to("response_id", "responses.id", nullable=True, index=True),
    belongs_to("conversation_id", "conversations.id", nullable=True),
    required("is_output", Boolean),
    required("body", Document),
    Index(None, "id", "subject_id"),
    Index(None, "conversation_id", "seq"),
    Index(None, "conversation_id", "agent_name"),
    sqlite_autoincrement=True,  # `conversation_seen` relies on a `seq` never being used twice
)
