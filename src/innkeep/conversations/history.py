"""What came before a turn, as one agent may read it. History is derived from links, so storage stays linear."""

from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, case, false, or_, select

from innkeep.conversations import conversations, responses
from innkeep.conversations import items as item_records
from innkeep.conversations.handoff import across_handoff
from innkeep.conversations.responses import Stored
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging
from innkeep.db.rows import Query, Row
from innkeep.db.tables.conversations import items
from innkeep.db.tables.conversations import responses as response_rows
from innkeep.errors import NotFound
from innkeep.identity import Subject
from innkeep.wire import Json

IDS_PER_QUERY = 5000


def item_ids(
    db: Connection, subject: Subject, reader: str, previous_id: str | None, conversation_id: str | None
) -> list[str]:
    """Oldest first."""
    foreign_body = case((items.c.agent_name == reader, None), else_=items.c.body).label("foreign_body")
    query = select(items.c.id, foreign_body).where(_before_turn(db, subject, previous_id, conversation_id))
    rows = db.execute(query.order_by(items.c.seq))
    return list(dict.fromkeys(item_id for item_id, body in rows if body is None or across_handoff(body)))


def read(
    db: Connection, subject: Subject, reader: str, previous_id: str | None, conversation_id: str | None
) -> list[Json]:
    """The items themselves, oldest first."""
    return _readable(db, reader, _before_turn(db, subject, previous_id, conversation_id))


def retrieve(db: Connection, subject: Subject, reader: str, ids: Sequence[str]) -> list[Json | None]:
    """In the order asked, with None for what is missing, someone else's, or kept from this reader."""
    found: dict[str, Json] = {}
    query = select(items.c.id, items.c.agent_name, items.c.body).filter_by(subject_id=subject.id).order_by(items.c.seq)
    for row in _with_ids(db, query, ids):
        if row.id not in found and (item := _as_read_by(reader, row)):
            found[row.id] = item
    return [found.get(item_id) for item_id in ids]


def refuse_foreign(db: Connection, subject: Subject, ids: Sequence[str]) -> None:
    """An id that nobody holds passes: its item may have been deleted while the turn ran."""
    own = {row.id for row in _with_ids(db, select(items.c.id).filter_by(subject_id=subject.id), ids)}
    for foreign in _with_ids(db, select(items.c.id).limit(1), list(set(ids) - own)):
        raise NotFound(f"The item {foreign.id} does not exist for this user.")


def input_page(db: Connection, stored: Stored, paging: Paging, reader: str | None = None) -> Page[Json]:
    """A response's history and its own input: all of it for the owner, and for a `reader` what may cross."""
    own_input = (items.c.response_id == stored.id) & ~items.c.is_output
    which = or_(own_input, _chain(db, stored.previous_id), _conversation_until(stored))
    if reader is not None:
        others = select(items.c.seq, items.c.agent_name, items.c.body).where(
            which, items.c.agent_name.is_distinct_from(reader)
        )
        crossing = {row.seq: _as_read_by(reader, row) for row in db.execute(others)}
        which &= items.c.seq.not_in([seq for seq, item in crossing.items() if item is None])
        return item_records.page(db, which, paging, stored.id, lambda row: crossing.get(row.seq) or row.body)
    return item_records.page(db, which, paging, stored.id)


def _before_turn(
    db: Connection, subject: Subject, previous_id: str | None, conversation_id: str | None
) -> ColumnElement[bool]:
    sources: list[ColumnElement[bool]] = []
    if previous_id:
        sources.append(_chain(db, responses.owned(db, subject, previous_id).id))
    if conversation_id:
        sources.append(items.c.conversation_id == conversations.owned(db, subject, conversation_id).id)
    return or_(false(), *sources)


def _chain(db: Connection, last_id: str | None) -> ColumnElement[bool]:
    """The items of a response and of all that it follows. Links were checked when made, so all have one owner."""
    if last_id is None:
        return false()
    link = response_rows.c
    columns = (link.id, link.previous_id, link.conversation_id, link.conversation_seen)
    chain = select(*columns).where(link.id == last_id).cte(recursive=True)
    chain = chain.union(select(*columns).join(chain, link.id == chain.c.previous_id))
    in_conversations = select(chain).where(chain.c.conversation_id.is_not(None)).order_by(chain.c.conversation_seen)
    latest = {row.conversation_id: row for row in db.execute(in_conversations)}
    return or_(items.c.response_id.in_(select(chain.c.id)), *map(_conversation_until, latest.values()))


def _conversation_until(response: Stored | Row) -> ColumnElement[bool]:
    if response.conversation_id is None:
        return false()
    return (items.c.conversation_id == response.conversation_id) & (items.c.seq <= response.conversation_seen)


def _readable(db: Connection, reader: str, which: ColumnElement[bool]) -> list[Json]:
    rows = db.execute(select(items.c.agent_name, items.c.body).where(which).order_by(items.c.seq))
    return [item for row in rows if (item := _as_read_by(reader, row))]


def _as_read_by(reader: str, row: Row) -> Json | None:
    body: Json = row.body
    return body if row.agent_name == reader else across_handoff(body)


def _with_ids(db: Connection, query: Query, ids: Sequence[str]) -> Iterator[Row]:
    for start in range(0, len(ids), IDS_PER_QUERY):
        yield from db.execute(query.where(items.c.id.in_(ids[start : start + IDS_PER_QUERY])))
