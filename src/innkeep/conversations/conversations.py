"""Conversations: one subject's history, and the session in which each of its agents runs."""

import time
from dataclasses import dataclass
from enum import Enum, auto

from sqlalchemy import bindparam, select

from innkeep.db import Connection
from innkeep.db.statement import Statement
from innkeep.db.tables.conversations import bindings, conversations, items, responses
from innkeep.errors import NotFound
from innkeep.grounds import Grounds
from innkeep.identity import Actor, Subject
from innkeep.ids import new_wire_id
from innkeep.wire import Json

_BY_ID = Statement(select(conversations).where(conversations.c.id == bindparam("id")))
_UPDATE = Statement(conversations.update().where(conversations.c.id == bindparam("this_id")))
_BINDING = Statement(
    select(bindings.c.session_id, bindings.c.session_key).where(
        bindings.c.conversation_id == bindparam("id"), bindings.c.agent_name == bindparam("agent")
    )
)


class Use(Enum):
    TURN = auto()
    READ = auto()
    WRITE = auto()
    DELETE = auto()


@dataclass(frozen=True)
class Conversation:
    id: str
    owner_id: str
    """While it is unclaimed, the caller's own subject."""
    caller_id: str
    unclaimed: bool
    metadata: dict[str, str]
    created_at: float

    def to_wire(self) -> Json:
        return {"id": self.id, "object": "conversation", "created_at": int(self.created_at), "metadata": self.metadata}


@dataclass(frozen=True)
class Binding:
    session_id: str
    session_key: str | None
    """None once the session has expired or been deleted."""


def create(db: Connection, actor: Actor, metadata: dict[str, str]) -> Conversation:
    now = time.time()
    new = Conversation(new_wire_id("conv"), actor.subject.id, actor.caller.id, actor.is_service, metadata, now)
    db.execute(conversations.insert(), {**vars(new), "used_at": now})
    return new


def owned(db: Connection, subject: Subject, conversation_id: str) -> Conversation:
    conversation = _find(db, conversation_id)
    if conversation is None or conversation.owner_id != subject.id:
        raise _withheld(conversation_id, conversation)
    return conversation


def reach(db: Connection, actor: Actor, conversation_id: str, use: Use) -> Conversation:
    """The conversation, if the actor may use it so. A turn, or a user's write, claims an unclaimed one."""
    conversation = _find(db, conversation_id)
    if conversation is None or not _may(actor, conversation, use):
        raise _withheld(conversation_id, conversation)
    actor.reached(conversation.owner_id, conversation.id)
    if use in (Use.READ, Use.DELETE):
        return conversation
    _UPDATE.run(db, {"this_id": conversation_id, "used_at": time.time()})
    if conversation.unclaimed and (use is Use.TURN or actor.subject.user is not None):
        _UPDATE.run(db, {"this_id": conversation_id, "unclaimed": False, "owner_id": actor.subject.id})
        db.execute(items.update().where(items.c.conversation_id == conversation_id).values(subject_id=actor.subject.id))
        return owned(db, actor.subject, conversation_id)
    return conversation


def set_metadata(db: Connection, actor: Actor, conversation_id: str, metadata: dict[str, str]) -> Conversation:
    reach(db, actor, conversation_id, Use.WRITE)
    _UPDATE.run(db, {"this_id": conversation_id, "metadata": metadata})
    return reach(db, actor, conversation_id, Use.READ)


def delete(db: Connection, actor: Actor, conversation_id: str) -> None:
    reach(db, actor, conversation_id, Use.DELETE)
    db.execute(conversations.delete().where(conversations.c.id == conversation_id))


def delete_unused(db: Connection, since: float) -> int:
    answering = select(responses.c.conversation_id).where(
        responses.c.unfinished, responses.c.conversation_id.is_not(None)
    )
    expired = conversations.delete().where(conversations.c.used_at < since, conversations.c.id.not_in(answering))
    return db.execute(expired).rowcount


def binding(db: Connection, conversation_id: str, agent_name: str) -> Binding | None:
    row = _BINDING.first(db, id=conversation_id, agent=agent_name)
    return Binding(*row) if row else None


def bind(db: Connection, conversation_id: str, agent_name: str, to: Binding | None) -> None:
    db.execute(bindings.delete().filter_by(conversation_id=conversation_id, agent_name=agent_name))
    if to:
        db.execute(bindings.insert().values(conversation_id=conversation_id, agent_name=agent_name, **vars(to)))


def _may(actor: Actor, conversation: Conversation, use: Use) -> bool:
    if conversation.owner_id == actor.subject.id or (actor.oversees and use is not Use.TURN):
        return True
    if conversation.caller_id != actor.caller.id:
        return False
    return (actor.is_service and use is Use.DELETE) or (conversation.unclaimed and use in (Use.TURN, Use.WRITE))


def _find(db: Connection, conversation_id: str) -> Conversation | None:
    row = _BY_ID.first(db, id=conversation_id)
    if row is None:
        return None
    return Conversation(row.id, row.owner_id, row.caller_id, row.unclaimed, row.metadata, row.created_at)


def _withheld(conversation_id: str, found: Conversation | None) -> NotFound:
    refusal = missing(conversation_id)
    return (
        refusal.because(Grounds("the conversation belongs to someone else", found.owner_id, found.id))
        if found
        else refusal
    )


def missing(conversation_id: str) -> NotFound:
    return NotFound(f"The conversation {conversation_id} does not exist for this user.", param="conversation")
