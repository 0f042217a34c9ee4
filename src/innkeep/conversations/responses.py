"""Stored responses. Each belongs to one subject and one agent; its items are rows of their own."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, bindparam, exists, select

from innkeep.conversations import calls
from innkeep.conversations import items as item_records
from innkeep.db import Connection
from innkeep.db.rows import Row, as_record
from innkeep.db.statement import Statement
from innkeep.db.tables.between import calls as call_rows
from innkeep.db.tables.conversations import items, responses
from innkeep.errors import Conflict, Invalid, NotFound, Refusal
from innkeep.grounds import Grounds
from innkeep.identity import Actor, Subject
from innkeep.ids import new_wire_id
from innkeep.wire import Json

UNFINISHED = ("queued", "in_progress")
_ISSUED_ID = re.compile(r"(ca)?resp_[0-9a-f]{32,50}")  # an agent may store a response under an id of its own
_BY_ID = Statement(select(responses).where(responses.c.id == bindparam("id")))
_UPDATE = Statement(responses.update().where(responses.c.id == bindparam("this_id")))
_CALL_ANSWERED = select(call_rows.c.id).filter_by(callee_turn_id=bindparam("id")).scalar_subquery()
_GIVEN = [column for column in responses.c if column.name not in ("seq", "answers_call")]
_IF_NEW = select(_CALL_ANSWERED, *(bindparam(column.name, type_=column.type) for column in _GIVEN)).where(
    ~exists().where(responses.c.id == bindparam("id"))
)
_INSERT = Statement(responses.insert().from_select([responses.c.answers_call, *_GIVEN], _IF_NEW))
_INSERT_ITEM = Statement(items.insert().inline())
_OUTPUT = Statement(
    select(items.c.seq, items.c.id, items.c.body)
    .where(items.c.response_id == bindparam("id"), items.c.is_output)
    .order_by(items.c.seq)
)


@dataclass(frozen=True)
class Place:
    """Whose a new response is, and what it follows."""

    subject: Subject
    agent_name: str
    session_key: str | None
    conversation_id: str | None
    previous_id: str | None


@dataclass(frozen=True)
class Stored:
    id: str
    subject_id: str
    agent_name: str
    session_key: str | None
    conversation_id: str | None
    conversation_seen: int
    previous_id: str | None
    unfinished: bool
    reserved: bool
    call_id: str | None
    """Set for a background turn, whose call id must outlive the process."""
    recoveries: int
    body: Json
    created_at: float


def missing(response_id: str) -> NotFound:
    return NotFound(f"The response {response_id} does not exist for this user.")


def find(db: Connection, response_id: str) -> Stored | None:
    """Whoever's it is."""
    row = _BY_ID.first(db, id=response_id)
    return _from_row(row) if row else None


def owned(db: Connection, subject: Subject, response_id: str, agent_name: str | None = None) -> Stored:
    """The subject's response, and with `agent_name` only one of that agent's."""
    stored = find(db, response_id)
    if stored and stored.subject_id != subject.id:
        raise missing(response_id).because(Grounds("the response belongs to someone else", stored.subject_id))
    if stored is None or agent_name not in (None, stored.agent_name):
        raise missing(response_id)
    return stored


def reach(db: Connection, actor: Actor, response_id: str) -> Stored:
    try:
        stored = (find(db, response_id) if actor.oversees else None) or owned(db, actor.subject, response_id)
    except NotFound as refusal:
        # A route may go on to look among the upstream's responses, and refuse in other words.
        actor.grounds.extend([refusal.grounds] if refusal.grounds else [])
        raise
    actor.reached(stored.subject_id, stored.id if _ISSUED_ID.fullmatch(stored.id) else None, stored.agent_name)
    return stored


def whole(db: Connection, stored: Stored) -> Json:
    return {**stored.body, "output": [row.body for row in _OUTPUT.all(db, id=stored.id)]}


def find_whole(db: Connection, response_id: str) -> Json | None:
    stored = find(db, response_id)
    return whole(db, stored) if stored else None


def reserve(db: Connection, place: Place, response: Json, call_id: str) -> None:
    """Record a background turn before it starts, so that it can be read and recovered whatever the agent does."""
    _insert(db, place, response, reserved=True, call_id=call_id)


def create(db: Connection, place: Place, response: Json, input_items: Sequence[Json]) -> None:
    if stored := _insert(db, place, response, reserved=False, call_id=None):
        _add_items(db, stored, input_items, response.get("output") or [])
        return
    stored = owned(db, place.subject, response["id"], place.agent_name)
    if not stored.reserved:
        raise Conflict(f"The response {stored.id} already exists.")
    _add_items(db, stored, input_items, [])
    update(db, stored, response)


def update(db: Connection, stored: Stored, response: Json) -> None:
    unfinished = response.get("status") in UNFINISHED
    if unfinished and not stored.unfinished:
        return  # a late snapshot must not reopen a turn that has been settled
    if stored.body.get("status") == "cancelled" != response.get("status"):
        return  # nor undo a cancellation that the agent was too busy to hear of
    if (body := _without_output(response)) != stored.body or stored.reserved:
        _UPDATE.run(db, {"this_id": stored.id, "body": body, "unfinished": unfinished, "reserved": False})
    # Output that is already stored keeps its place in the history.
    output, before = response.get("output") or [], _OUTPUT.all(db, id=stored.id)
    kept = 0
    for row, item in zip(before, output, strict=False):
        if row.id != item.get("id"):
            break
        if row.body != item:
            db.execute(items.update().where(items.c.seq == row.seq).values(body=item))
        kept += 1
    if dropped := [row.seq for row in before[kept:]]:
        db.execute(items.delete().where(items.c.seq.in_(dropped)))
    _add_items(db, stored, [], output[kept:])


def as_error(failure: Refusal) -> Json:
    """The `error` of a failed response. Its code comes from a closed list in the clients' types."""
    return {"code": "server_error", "message": failure.message}


def settle(db: Connection, response_id: str, status: str, error: Json | None = None) -> Json | None:
    """End a response that its agent will not end. Returns it as it then stands, if it was stored at all."""
    stored = find(db, response_id)
    if stored and stored.unfinished:
        body = {**stored.body, "status": status, "error": error}
        _UPDATE.run(db, {"this_id": response_id, "body": body, "unfinished": False})
    return find_whole(db, response_id)


def unfinished(db: Connection, *conditions: ColumnElement[bool]) -> list[Stored]:
    return [_from_row(row) for row in db.execute(select(responses).where(responses.c.unfinished, *conditions))]


def unfinished_in(db: Connection, session_key: str) -> list[Stored]:
    return unfinished(db, responses.c.session_key == session_key)


def count_recovery(db: Connection, stored: Stored) -> None:
    _UPDATE.run(db, {"this_id": stored.id, "recoveries": stored.recoveries + 1})


def withdraw(db: Connection, response_id: str) -> bool:
    """Undo `reserve`, unless the agent has taken the turn after all. True if no turn is left running."""
    db.execute(responses.delete().where(responses.c.id == response_id, responses.c.reserved))
    return not unfinished(db, responses.c.id == response_id)


def delete(db: Connection, stored: Stored) -> None:
    """Its items leave every history; a chain that ran through it keeps the rest."""
    if stored.unfinished:
        raise Invalid(f"The response {stored.id} is still running. Cancel it, or wait for it, first.")
    followers = responses.update().filter_by(subject_id=stored.subject_id, previous_id=stored.id)
    db.execute(followers.values(previous_id=stored.previous_id))
    db.execute(responses.delete().where(responses.c.id == stored.id))
    calls.delete_of_turn(db, stored.id)


def delete_older(db: Connection, than: float) -> int:
    """Responses in a conversation go with the conversation instead."""
    calls.delete_older(db, than)
    expired = responses.c.conversation_id.is_(None) & (responses.c.created_at < than) & ~responses.c.unfinished
    return db.execute(responses.delete().where(expired)).rowcount


def _insert(db: Connection, place: Place, response: Json, *, reserved: bool, call_id: str | None) -> Stored | None:
    """None if the id is taken."""
    values = {
        "id": response["id"],
        "subject_id": place.subject.id,
        "agent_name": place.agent_name,
        "session_key": place.session_key,
        "conversation_id": place.conversation_id,
        "conversation_seen": item_records.last_seq(db, place.conversation_id),
        "previous_id": place.previous_id,
        "unfinished": response.get("status") in UNFINISHED,
        "reserved": reserved,
        "call_id": call_id,
        "recoveries": 0,
        "body": _without_output(response),
        "created_at": time.time(),
    }
    return Stored(**values) if _INSERT.run(db, values) else None


def _add_items(db: Connection, stored: Stored, inputs: Sequence[Json], outputs: Sequence[Json]) -> None:
    place = {
        "subject_id": stored.subject_id,
        "agent_name": stored.agent_name,
        "response_id": stored.id,
        "conversation_id": stored.conversation_id,
    }
    rows = []
    for position, item in enumerate((*inputs, *outputs)):
        body = item if item.get("id") else {**item, "id": new_wire_id("item", stored.id)}
        rows.append({**place, "id": str(body["id"]), "is_output": position >= len(inputs), "body": body})
    if rows:
        _INSERT_ITEM.run(db, *rows)


def _without_output(response: Json) -> Json:
    return {key: value for key, value in response.items() if key != "output"}


def _from_row(row: Row) -> Stored:
    return as_record(Stored, row)
