"""Who answers next in a conversation. It follows from the record, so a turn that fails hands nothing off."""

import time
from dataclasses import dataclass

from sqlalchemy import select

from innkeep.conversations import calls, conversations
from innkeep.db import Connection
from innkeep.db.tables.between import calls as call_rows
from innkeep.db.tables.conversations import responses
from innkeep.errors import Invalid
from innkeep.identity import Actor
from innkeep.ids import new_id
from innkeep.sessions.live import Turn
from innkeep.sessions.records import Session
from innkeep.turns.agentless import NO_AGENT
from innkeep.wire import Json


@dataclass(frozen=True)
class Next:
    agent: str
    handed_off_by: str | None = None
    """Set from a handoff until the next turn."""


def name_next(db: Connection, session: Session, turn: Turn, agent: str) -> calls.Record:
    """A turn that names several agents hands off to the last."""
    if not (turn.conversation_id and turn.response_id and turn.stored):
        raise Invalid(
            "Only a stored turn in a conversation can hand off. The client has to send `conversation`, and an agent "
            "that was called as a tool just answers.",
            code="conversation_required",
        )
    now = time.time()
    record = calls.Record(
        id=new_id("handoff"),
        kind="handoff",
        subject_id=turn.subject.id,
        conversation_id=turn.conversation_id,
        root_turn_id=turn.response_id,
        parent_id=None,
        depth=0,
        caller_agent=session.agent_name,
        caller_session_id=session.id,
        caller_session_key=session.key,
        caller_turn_id=turn.response_id,
        callee_agent=agent,
        status="completed",
        keeps_content=True,
        started_at=now,
        due_at=now,
        ended_at=now,
    )
    db.execute(call_rows.delete().filter_by(root_turn_id=turn.response_id, kind="handoff"))
    calls.add(db, record)
    return record


def who_is_next(db: Connection, conversation_id: str) -> Next | None:
    """The agent that the last turn named, else the one that took it."""
    query = select(responses.c.id, responses.c.agent_name, responses.c.body).filter_by(conversation_id=conversation_id)
    last = db.execute(query.order_by(responses.c.created_at.desc()).limit(1)).first()
    if last is None or last.agent_name == NO_AGENT:
        return None
    named = db.scalar(select(call_rows.c.callee_agent).filter_by(root_turn_id=last.id, kind="handoff"))
    return Next(named, last.agent_name) if named and last.body["status"] == "completed" else Next(last.agent_name)


def next_agent(db: Connection, actor: Actor, conversation_id: str) -> str | None:
    found = who_is_next(db, conversations.reach(db, actor, conversation_id, conversations.Use.READ).id)
    return found.agent if found else None


def describe_next(db: Connection, conversation_id: str) -> Json:
    found = who_is_next(db, conversation_id)
    return {"next_agent": found and found.agent, "handed_off_by": found and found.handed_off_by}
