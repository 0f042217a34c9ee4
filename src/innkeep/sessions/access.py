"""Who may do what with a session. Every route to a session passes through here."""

import time
from dataclasses import replace
from enum import Enum, auto

from innkeep.agents import registry
from innkeep.agents.registry import Agent
from innkeep.agents.versions import Version
from innkeep.audit import Event, Kind, record
from innkeep.db import Connection
from innkeep.errors import Conflict, Forbidden, Invalid
from innkeep.grounds import Grounds
from innkeep.identity import Actor, Subject, subjects
from innkeep.sessions import records
from innkeep.sessions.records import Access, Session


class Use(Enum):
    TURN = auto()
    READ = auto()
    WRITE = auto()
    LOGS = auto()
    STOP = auto()
    DELETE = auto()


def why_refused(actor: Actor, session: Session, use: Use) -> str | None:
    """The whole rule, as a pure function. None means allowed."""
    if actor.oversees and use is not Use.TURN:
        return None
    if session.caller_id != actor.caller.id:
        return "belongs to someone else"
    is_owner = session.owner_id == actor.subject.id
    if is_owner and session.caller_key and use is Use.TURN:
        return f"answers only the calls of {session.callers[-1]}"
    if session.access == Access.SHARED:
        if use is Use.LOGS:
            return "is shared, so its log is for admins only"
        if use is Use.DELETE and not is_owner:
            return "is shared, so only its caller may delete it, with no user header"
        return None
    if is_owner or (actor.is_service and use in (Use.STOP, Use.DELETE)):
        return None
    if session.access == Access.UNCLAIMED:
        return None if use in (Use.TURN, Use.WRITE) else "has no owner yet; a user claims it by taking a turn in it"
    return "belongs to someone else"


def reach(db: Connection, actor: Actor, agent_name: str, session_id: str, use: Use) -> Session:
    """The session, if the actor may use it so."""
    session = records.find(db, agent_name, session_id)
    if session is None:
        registry.get(db, agent_name)
        raise records.missing(session_id)
    _authorise(actor, session, use)
    return session


def enter(db: Connection, actor: Actor, session: Session, use: Use) -> Session:
    """Authorise a use and count it as activity.

    A user's upload claims an unclaimed session as a turn does, or the next user would inherit the file.
    """
    _authorise(actor, session, use)
    records.record_visit(db, session, actor.subject)
    changes = {}
    if session.access == Access.UNCLAIMED and (use is Use.TURN or actor.subject.user is not None):
        changes = {"access": Access.PRIVATE.value, "owner_id": actor.subject.id}
        session = replace(session, access=Access.PRIVATE.value, owner_id=actor.subject.id)
    records.update(db, session.key, used_at=time.time(), **changes)
    return session


def create_ahead(
    db: Connection, actor: Actor, agent_name: str, *, chosen_id: str | None, pinned: str | None, shared: bool | None
) -> Session:
    agent = registry.get(db, agent_name)
    agent.require_enabled()
    if chosen_id is not None and (existing := records.find(db, agent_name, chosen_id)):
        _authorise(actor, existing, Use.READ)
        raise Conflict(f"The session {chosen_id} exists. Use it, or choose another id.")
    unless_shared = Access.UNCLAIMED if actor.is_service else Access.PRIVATE
    return create(db, actor, agent, chosen_id=chosen_id, pinned=pinned, shared=shared, unless_shared=unless_shared)


def create(
    db: Connection,
    actor: Actor,
    agent: Agent,
    *,
    chosen_id: str | None,
    pinned: str | None,
    shared: bool | None,
    unless_shared: Access = Access.PRIVATE,
) -> Session:
    """Where the request does not say whether the session is `shared`, the version does."""
    version = _hosted_version(db, agent, pinned)
    if version.shares_sessions if shared is None else shared:
        owner, access = subjects.ensure(db, actor.caller.id, None), Access.SHARED
    else:
        owner, access = actor.subject, unless_shared
    session = records.insert(db, records.draft(version, owner, access, chosen_id))
    actor.reached(owner.id, session.opaque_id, agent.name)
    if access is Access.SHARED:
        records.record_visit(db, session, actor.subject)
        reason = f"the {'request' if shared else 'version'} declares the session shared"
        event = Event(Kind.SHARING, "share_session", reason, caller_id=actor.caller.id, user_id=actor.subject.id)
        record(db, replace(event, agent=agent.name, resource=session.opaque_id))
    return session


def for_calls(
    db: Connection, subject: Subject, agent: Agent, caller: Session, named_id: str | None, pinned: str | None
) -> tuple[Session, bool]:
    """The callee's private session for this calling session and subject, and whether it is new. No id changes it."""
    session = records.serving(db, caller, subject, agent.name, pinned)
    if named_id is not None and (session is None or session.id != named_id):
        raise Forbidden(
            f"The session {named_id} is not the one that {agent.name} has for this session's calls. "
            "Leave out `agent_session_id`.",
            code="session_not_accessible",
        )
    if session:
        records.update(db, session.key, used_at=time.time())
        return session, False
    new = records.draft(_hosted_version(db, agent, pinned), subject, Access.PRIVATE)
    callers = [*caller.callers, caller.agent_name]
    return records.insert(db, replace(new, caller_key=caller.key, callers=callers, pinned=pinned is not None)), True


def _hosted_version(db: Connection, agent: Agent, pinned: str | None) -> Version:
    if agent.kind != "hosted":
        raise Invalid(f"{agent.name} is a {agent.kind} agent, which has no sessions and speaks only Responses.")
    return registry.choose_version(db, agent, pinned)


def _authorise(actor: Actor, session: Session, use: Use) -> None:
    if reason := why_refused(actor, session, use):
        raise Forbidden(f"The session {session.id} {reason}.", code="session_not_accessible").because(
            Grounds(f"the session {reason}", session.owner_id, session.opaque_id, session.agent_name)
        )
    actor.reached(session.owner_id, session.opaque_id, session.agent_name)
