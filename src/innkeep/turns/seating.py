"""Chooses the session for a turn. It runs in one transaction, so a claim is atomic and a refusal changes nothing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from innkeep.agents import versions
from innkeep.agents.registry import Agent
from innkeep.agents.versions import Version
from innkeep.conversations import conversations
from innkeep.conversations.conversations import Binding
from innkeep.db import Connection, Database
from innkeep.errors import Invalid, OutOfSpace, Refusal, Temporary
from innkeep.identity import Actor
from innkeep.sessions import access, records
from innkeep.sessions.access import Use
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.live import LiveSession, Turn
from innkeep.sessions.quotas import Quotas
from innkeep.sessions.records import Session
from innkeep.workflows import workflows


@dataclass(frozen=True)
class Errand:
    """What is different about a turn that another agent asks for."""

    caller: Session
    timeout: float
    on_admission: Callable[[Connection, Turn, Session | None], None]
    """Runs in the transaction that admits the turn, and may refuse it."""


@dataclass(frozen=True)
class Wish:
    """What a request says about its session."""

    session_id: str | None = None
    conversation_id: str | None = None
    version: str | None = None
    shared: bool | None = None
    errand: Errand | None = None


@dataclass(frozen=True)
class Seat:
    session: Session
    version: Version
    is_new: bool = False
    replaces: str | None = None
    """The conversation's earlier session, which has expired or been deleted."""

    @property
    def headers(self) -> dict[str, str]:
        headers = {"x-agent-session-id": self.session.id, "x-innkeep-session": "new" if self.is_new else "existing"}
        return headers | ({"x-innkeep-session-replaces": self.replaces} if self.replaces else {})


def take_seat(db: Connection, actor: Actor, agent: Agent, protocol: str, wish: Wish, quotas: Quotas) -> Seat:
    """The named session, else the conversation's, else a new one."""
    if wish.errand:
        session, is_new = access.for_calls(db, actor.subject, agent, wish.errand.caller, wish.session_id, wish.version)
        if is_new:
            quotas.check_count(db, session)
        return Seat(session, _version_for(db, session, protocol, wish), is_new)
    bound = conversations.binding(db, wish.conversation_id, agent.name) if wish.conversation_id else None
    if wish.session_id is not None:
        existing = records.find(db, agent.name, wish.session_id)
    else:
        existing = records.by_key(db, bound.session_key) if bound and bound.session_key else None

    if existing:
        session = access.enter(db, actor, existing, Use.TURN)
    else:
        # Nobody else could know the id of a session allocated on demand, so it is always private.
        shared = wish.shared if wish.session_id else False
        session = access.create(db, actor, agent, chosen_id=wish.session_id, pinned=wish.version, shared=shared)
        quotas.check_count(db, session)

    version = _version_for(db, session, protocol, wish)
    unbound = bound is None or bound.session_key is None
    if wish.conversation_id and unbound:
        conversations.bind(db, wish.conversation_id, agent.name, Binding(session.id, session.key))
    return Seat(session, version, is_new=existing is None, replaces=bound.session_id if bound and unbound else None)


async def occupy(database: Database, fleet: Fleet, seat: Seat, turn: Turn) -> LiveSession:
    """The seat's ready sandbox, with `turn` open in it. A turn refused for lack of room leaves no new session."""
    try:
        return await fleet.wake(seat.session, seat.version, turn.subject, turn)
    except Refusal as refusal:
        given_back = False
        if seat.is_new and isinstance(refusal, Temporary | OutOfSpace):
            with suppress(Refusal):
                given_back = await database.write(_give_back, seat, turn.conversation_id)
        if not given_back:
            refusal.headers |= seat.headers
        raise


def _give_back(db: Connection, seat: Seat, conversation_id: str | None) -> bool:
    """Unless another request has used the session meanwhile."""
    session = records.by_key(db, seat.session.key)
    if session is None or session.used_at != seat.session.used_at:
        return False
    if conversation_id:
        conversations.bind(
            db, conversation_id, session.agent_name, Binding(seat.replaces, None) if seat.replaces else None
        )
    records.discard_one(db, session.key)
    return True


def note_origin(db: Connection, turn: Turn, wish: Wish, session: Session | None, headers: Mapping[str, str]) -> None:
    """The last step of admission: record the call that a turn answers, or the workflow that its client names."""
    if wish.errand:
        wish.errand.on_admission(db, turn, session)
    else:
        workflows.carry_for_client(db, turn, headers)


def _version_for(db: Connection, session: Session, protocol: str, wish: Wish) -> Version:
    version = versions.of_session(db, session.version_id)
    if wish.version not in (None, version.number):
        raise Invalid(f"The session {session.id} runs version {version.number}. Start a new one for {wish.version}.")
    if not version.hosted.speaks(protocol):
        raise Invalid(f"Version {version.number} of {session.agent_name} does not declare the {protocol} protocol.")
    return version
