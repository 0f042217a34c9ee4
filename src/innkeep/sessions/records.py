"""Sessions as the database knows them."""

import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, bindparam, exists, select

from innkeep.agents.versions import Version
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row, as_record
from innkeep.db.statement import Statement
from innkeep.db.tables.cluster import leases
from innkeep.db.tables.privacy import visits
from innkeep.db.tables.sessions import discarded_sessions, sessions
from innkeep.errors import Invalid, NotFound
from innkeep.identity import Actor, Subject
from innkeep.ids import new_id
from innkeep.wire import Json

_SESSION_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}")
# Issued ids have a form of their own, so a deleted one is recognised without keeping a record of it.
_ISSUED_ID = re.compile(r"sess_[0-9a-f]{42}")
_BY_ID = Statement(
    select(sessions).where(sessions.c.agent_name == bindparam("agent"), sessions.c.id == bindparam("id"))
)
_BY_KEY = Statement(select(sessions).where(sessions.c.key == bindparam("key")))
_SERVING = Statement(
    select(sessions).filter_by(**{name: bindparam(name) for name in ("caller_key", "owner_id", "agent_name", "pinned")})
)
_UPDATE = Statement(sessions.update().where(sessions.c.key == bindparam("this_key")))
_UNLEASED = ~exists().where(leases.c.name == sessions.c.key)  # no other server runs it


class Access(StrEnum):
    PRIVATE = "private"
    UNCLAIMED = "unclaimed"
    SHARED = "shared"


@dataclass(frozen=True)
class Session:
    key: str
    id: str
    agent_name: str
    version_id: str
    version_number: str
    caller_id: str
    owner_id: str
    """For an unclaimed or shared session, the caller's own subject."""
    access: str
    created_at: float
    used_at: float
    stopped_at: float | None = None
    failed: bool = False
    caller_key: str | None = None
    """For a session that serves another agent's calls, the one session that makes them."""
    callers: Sequence[str] = ()
    """The agents whose calls led here, outermost first."""
    pinned: bool = False
    """Whether those calls name the version."""

    @property
    def opaque_id(self) -> str:
        """For records that must hold no content: an id that a client chose may be a name."""
        return self.id if _ISSUED_ID.fullmatch(self.id) else self.key

    @property
    def status(self) -> str:
        return "active" if self.stopped_at is None else "failed" if self.failed else "idle"

    def to_wire(self, retention_seconds: float) -> Json:
        return {
            "agent_session_id": self.id,
            "version_indicator": {"type": "version_ref", "agent_version": self.version_number},
            "status": self.status,
            "created_at": int(self.created_at),
            "last_accessed_at": int(self.used_at),
            "expires_at": int(self.used_at + retention_seconds),
            **({"stopped_at": int(self.stopped_at)} if self.stopped_at else {}),
            "access": self.access,
            **({"called_by": self.callers[-1]} if self.callers else {}),
            "owner": self.owner_id if self.access == Access.PRIVATE else None,
        }


def from_row(row: Row) -> Session:
    return as_record(Session, row)


def missing(session_id: str) -> NotFound:
    return NotFound(
        f"The session {session_id} does not exist; it may have expired or been deleted. Start a new one.",
        code="session_not_found",
        param="agent_session_id",
    )


def find(db: Connection, agent_name: str, session_id: str) -> Session | None:
    """Whoever's it is: `access.py` decides who may have it."""
    if not _SESSION_ID.fullmatch(session_id):
        raise Invalid(
            "A session id has 1 to 128 letters, digits and _.:- and does not start with one of .:-",
            param="agent_session_id",
        )
    row = _BY_ID.first(db, agent=agent_name, id=session_id)
    return from_row(row) if row else None


def by_key(db: Connection, key: str) -> Session | None:
    row = _BY_KEY.first(db, key=key)
    return from_row(row) if row else None


def serving(db: Connection, caller: Session, owner: Subject, agent_name: str, pinned: str | None) -> Session | None:
    """The session in which an agent answers the calls that `caller` makes for `owner`."""
    asked = {"caller_key": caller.key, "owner_id": owner.id, "agent_name": agent_name, "pinned": pinned is not None}
    return next((from_row(row) for row in _SERVING.all(db, **asked) if pinned in (None, row.version_number)), None)


def draft(version: Version, owner: Subject, access: Access, chosen_id: str | None = None) -> Session:
    """A new session, not yet stored."""
    if chosen_id and _ISSUED_ID.fullmatch(chosen_id):
        raise missing(chosen_id)
    now = time.time()
    return Session(
        key=new_id("session"),
        id=chosen_id or f"sess_{secrets.token_hex(21)}",
        agent_name=version.agent_name,
        version_id=version.id,
        version_number=version.number,
        caller_id=owner.caller_id,
        owner_id=owner.id,
        access=access.value,
        created_at=now,
        used_at=now,
    )


def insert(db: Connection, session: Session) -> Session:
    db.execute(sessions.insert(), asdict(session))
    return session


def record_visit(db: Connection, session: Session, subject: Subject) -> None:
    """Remember who has been in a shared session, so that erasing them knows where to look."""
    if session.access == Access.SHARED and not subject.is_stranger:
        visit = {"subject_id": subject.id, "session_key": session.key}
        if db.scalar(select(visits.c.created_at).filter_by(**visit)) is None:
            db.execute(visits.insert().values(**visit, created_at=time.time()))


def update(db: Connection, key: str, /, **values: Any) -> bool:
    """False if the session is gone."""
    return _UPDATE.run(db, {"this_key": key, **values}) > 0


def mark_stopped(db: Connection, key: str) -> None:
    db.execute(sessions.update().filter_by(key=key, stopped_at=None).values(stopped_at=time.time()))


def page(db: Connection, actor: Actor, agent_name: str, paging: Paging) -> Page[Session]:
    query = select(sessions).where(sessions.c.agent_name == agent_name)
    if not actor.oversees:
        query = query.where(sessions.c.owner_id == actor.subject.id)
    listing = (agent_name, actor.oversees or actor.subject.id)
    return read_page(db, query, paging, cursor=sessions.c.id, listing=listing, build=from_row)


def any_active(db: Connection, version_ids: list[str]) -> bool:
    return bool(
        db.scalar(select(exists().where(sessions.c.version_id.in_(version_ids), sessions.c.stopped_at.is_(None))))
    )


def versions_with_active(db: Connection) -> list[str]:
    return list(db.scalars(select(sessions.c.version_id).where(sessions.c.stopped_at.is_(None)).distinct()))


def mark_idle(db: Connection, version_id: str, idle_seconds: float, running: list[str]) -> None:
    unused = sessions.c.stopped_at.is_(None) & (sessions.c.used_at < time.time() - idle_seconds)
    which = sessions.update().where(
        unused, sessions.c.version_id == version_id, sessions.c.key.not_in(running), _UNLEASED
    )
    db.execute(which.values(stopped_at=sessions.c.used_at + idle_seconds))


def discard(db: Connection, which: ColumnElement[bool]) -> list[str]:
    """Delete sessions and those that served their calls, and queue the removal of their files. Returns their keys."""
    db.execute(discarded_sessions.insert().from_select(["key"], select(sessions.c.key).where(which)))
    keys = list(db.scalars(sessions.delete().where(which).returning(sessions.c.key)))
    return keys and keys + discard(db, sessions.c.caller_key.in_(select(discarded_sessions.c.key)))


def discard_one(db: Connection, key: str) -> list[str]:
    return discard(db, sessions.c.key == key)


def discard_of_versions(db: Connection, version_ids: list[str]) -> list[str]:
    return discard(db, sessions.c.version_id.in_(version_ids))


def discard_unused(db: Connection, since: float, running: list[str]) -> list[str]:
    return discard(db, (sessions.c.used_at < since) & sessions.c.key.not_in(running) & _UNLEASED)


def discarded(db: Connection) -> list[str]:
    return list(db.scalars(select(discarded_sessions.c.key)))


def forget_discarded(db: Connection, keys: list[str]) -> None:
    db.execute(discarded_sessions.delete().where(discarded_sessions.c.key.in_(keys)))
