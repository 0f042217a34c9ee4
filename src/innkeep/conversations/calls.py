"""The record of who called or handed off to whom, for which subject, and what crossed."""

import time
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic_core import to_json
from sqlalchemy import ColumnElement, bindparam, func, or_, select

from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row, as_record
from innkeep.db.statement import Statement
from innkeep.db.tables.between import calls
from innkeep.errors import NotFound
from innkeep.identity import Actor, Subject
from innkeep.wire import Json

KEPT_BYTES = 64 << 10

_INSERT = Statement(calls.insert().inline())
_FINISH = Statement(calls.update().where(calls.c.id == bindparam("this_id")))
_KEEPS_CONTENT = Statement(select(calls.c.keeps_content).where(calls.c.id == bindparam("id")))
_ANSWERED_BY = Statement(select(calls).where(calls.c.callee_turn_id == bindparam("turn_id")))
_COUNT_UNDER = Statement(select(func.count()).where(calls.c.root_turn_id == bindparam("turn_id")))


@dataclass(frozen=True, kw_only=True)
class Record:
    id: str
    kind: Literal["call", "handoff"]
    subject_id: str
    conversation_id: str | None
    root_turn_id: str | None
    """None, like `caller_turn_id`, where several turns shared the calling session and no call id told them apart."""
    parent_id: str | None
    depth: int
    caller_agent: str
    caller_session_id: str
    caller_session_key: str
    caller_turn_id: str | None
    callee_agent: str
    callee_session_id: str | None = None
    callee_turn_id: str | None = None
    workflow_id: str | None = None
    status: str
    keeps_content: bool
    input: Json | None = None
    output: Json | None = None
    error_code: str | None = None
    started_at: float
    due_at: float
    ended_at: float | None = None
    expires_at: float | None = None

    def to_wire(self) -> Json:
        wire = {"object": "agent.call", **asdict(self)}
        del wire["due_at"], wire["keeps_content"], wire["caller_session_key"]
        return wire | ({"status": "interrupted"} if self.ended_at is None and self.due_at < time.time() else {})


@dataclass(frozen=True)
class Ending:
    status: str
    output: Any = None
    error_code: str | None = None
    size: int | None = None
    """Where `output` is only the start."""


def as_kept(content: Any, *, keep: bool, size: int | None = None) -> Json:
    """What crossed, for the record: its size always, and its content or, of a large one, the start."""
    data = content if isinstance(content, bytes) else to_json(content)
    size = size or len(data)
    if not keep:
        return {"bytes": size}
    if size > KEPT_BYTES or isinstance(content, bytes):
        return {"bytes": size, "content": data[:KEPT_BYTES].decode(errors="replace"), "truncated": size > KEPT_BYTES}
    return {"bytes": size, "content": content, "truncated": False}


def add(db: Connection, record: Record) -> None:
    _INSERT.run(db, vars(record))


def finish(db: Connection, call_id: str, ending: Ending) -> None:
    keep = _KEEPS_CONTENT.scalar(db, id=call_id)
    if keep is not None:
        output = None if ending.output is None else as_kept(ending.output, keep=keep, size=ending.size)
        values = {"status": ending.status, "error_code": ending.error_code, "output": output, "ended_at": time.time()}
        _FINISH.run(db, {"this_id": call_id, **values})


def interrupt(db: Connection, session_key: str | None = None) -> None:
    """End what one session, or any, was calling when its server went away. A call runs on its caller's server."""
    left_open = calls.update().where(calls.c.ended_at.is_(None)).values(status="interrupted", ended_at=time.time())
    db.execute(left_open.filter_by(caller_session_key=session_key) if session_key else left_open)


def answered_by(db: Connection, turn_id: str) -> Record | None:
    row = _ANSWERED_BY.first(db, turn_id=turn_id)
    return _from_row(row) if row else None


def count_under(db: Connection, root_turn_ids: Collection[str]) -> int:
    return sum(_COUNT_UNDER.scalar(db, turn_id=turn_id) or 0 for turn_id in root_turn_ids)


def count_rootless(db: Connection, subject: Subject, since: float) -> int:
    rootless = calls.c.root_turn_id.is_(None) & (calls.c.started_at >= since)
    return db.scalar(select(func.count()).where(calls.c.subject_id == subject.id, rootless)) or 0


def reach(db: Connection, actor: Actor, call_id: str) -> Record:
    row = db.execute(select(calls).where(calls.c.id == call_id, *_visible_to(actor))).first()
    if row is None:
        raise NotFound(f"The call {call_id} does not exist for this user.")
    actor.reached(row.subject_id, row.id, row.caller_agent)
    return _from_row(row)


def page(db: Connection, actor: Actor, paging: Paging, /, **filters: str | None) -> Page[Record]:
    given = {column: value for column, value in filters.items() if value is not None}
    query = select(calls).filter_by(**given).where(*_visible_to(actor))
    listing = (actor.oversees or actor.subject.id, *given.items())
    return read_page(db, query, paging, cursor=calls.c.id, listing=listing, build=_from_row)


def delete_of_turn(db: Connection, turn_id: str) -> None:
    """The calls below them, and the responses that answered them all, go too."""
    db.execute(calls.delete().where(or_(calls.c.root_turn_id == turn_id, calls.c.callee_turn_id == turn_id)))


def delete_expired(db: Connection) -> None:
    db.execute(calls.delete().where(calls.c.expires_at < time.time()))


def delete_older(db: Connection, than: float) -> None:
    """Those in a conversation go with the conversation instead."""
    db.execute(calls.delete().where(calls.c.conversation_id.is_(None), calls.c.ended_at < than))


def _visible_to(actor: Actor) -> list[ColumnElement[bool]]:
    return [] if actor.oversees else [calls.c.subject_id == actor.subject.id]


def _from_row(row: Row) -> Record:
    return as_record(Record, row)
