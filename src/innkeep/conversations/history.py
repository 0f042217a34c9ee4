"""What came before a turn, as one agent may read it. History is derived from links, so storage stays linear."""

from collections.abc import Sequence
from itertools import starmap
from operator import itemgetter

from sqlalchemy import CTE, BindParameter, ColumnElement, bindparam, case, false, func, or_, select

from innkeep.conversations import conversations, responses
from innkeep.conversations import items as item_records
from innkeep.conversations.responses import Stored
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging
from innkeep.db.rows import Row
from innkeep.db.statement import Statement, among
from innkeep.db.tables.conversations import items
from innkeep.db.tables.conversations import responses as response_rows
from innkeep.errors import NotFound
from innkeep.identity import Subject
from innkeep.kit import across_handoff
from innkeep.wire import Json

_NO_END = 2**63 - 1


def _links(last_id: str | BindParameter[str]) -> CTE:
    """A response and all that it follows. Links were checked when made, so all have one owner."""
    link = response_rows.c
    columns = (link.id, link.previous_id, link.conversation_id, link.conversation_seen)
    chain = select(*columns).where(link.id == last_id).cte(recursive=True)
    return chain.union(select(*columns).join(chain, link.id == chain.c.previous_id))


_LINKS = _links(bindparam("last_id"))
_CONVERSATIONS_OF_CHAIN = Statement(
    select(_LINKS.c.conversation_id, func.max(_LINKS.c.conversation_seen))
    .where(_LINKS.c.conversation_id.is_not(None))
    .group_by(_LINKS.c.conversation_id)
)
_BODY = case((items.c.agent_name == bindparam("no_bodies_of"), None), else_=items.c.body).label("body")
_ITEMS = select(items.c.seq, items.c.id, items.c.agent_name, _BODY)
_OF_CHAIN = Statement(_ITEMS.where(items.c.response_id.in_(select(_LINKS.c.id))))
_OF_CONVERSATION = Statement(
    _ITEMS.where(items.c.conversation_id == bindparam("id"), items.c.seq <= bindparam("until"))
)
_HAS_ID = among(items.c.id, "ids")
# Subject and session are checked afterwards: given the choice, SQLite would go through all of their items.
_WITH_IDS = select(items.c.seq, items.c.id, items.c.subject_id, items.c.agent_name, items.c.body).where(_HAS_ID)
_BY_IDS = Statement(_WITH_IDS)
_BY_IDS_WITH_SESSION = Statement(_WITH_IDS.outerjoin(response_rows).add_columns(response_rows.c.session_key))
_OWNERS = Statement(select(items.c.id, items.c.subject_id).where(_HAS_ID))


def item_ids(
    db: Connection, subject: Subject, reader: str, previous_id: str | None, conversation_id: str | None
) -> list[str]:
    """Oldest first."""
    rows = _before_turn(db, subject, previous_id, conversation_id, no_bodies_of=reader)
    return list(dict.fromkeys(item_id for _, item_id, _, body in rows if body is None or across_handoff(body)))


def read(
    db: Connection, subject: Subject, reader: str, previous_id: str | None, conversation_id: str | None
) -> list[Json]:
    """The items themselves, oldest first."""
    return [
        item for row in _before_turn(db, subject, previous_id, conversation_id) if (item := _as_read_by(reader, row))
    ]


def retrieve(
    db: Connection, subject: Subject, reader: str, ids: Sequence[str], only_of_session: str | None = None
) -> list[Json | None]:
    """In the order asked, with None for what is missing, someone else's, or kept from this reader."""
    found: dict[str, Json] = {}
    if only_of_session:
        rows = [row for row in _BY_IDS_WITH_SESSION.all(db, ids=ids) if row.session_key == only_of_session]
    else:
        rows = _BY_IDS.all(db, ids=ids)
    for row in sorted(rows, key=itemgetter(0)):
        if row.subject_id == subject.id and row.id not in found and (item := _as_read_by(reader, row)):
            found[row.id] = item
    return [found.get(item_id) for item_id in ids]


def confine(
    db: Connection, subject: Subject, session_key: str, response_id: str | None, conversation_id: str | None
) -> None:
    """A session that serves calls sees only what it was sent, not the rest of its user's history."""
    if conversation_id:
        raise conversations.missing(conversation_id)
    if response_id and responses.owned(db, subject, response_id).session_key != session_key:
        raise responses.missing(response_id)


def refuse_foreign(db: Connection, subject: Subject, ids: Sequence[str]) -> None:
    """An id that nobody holds passes: its item may have been deleted while the turn ran."""
    held = _OWNERS.all(db, ids=ids)
    if foreign := {item_id for item_id, _ in held} - {item_id for item_id, owner in held if owner == subject.id}:
        raise NotFound(f"The item {min(foreign)} does not exist for this user.")


def input_page(db: Connection, stored: Stored, paging: Paging, reader: str | None = None) -> Page[Json]:
    """A response's history and its own input: all of it for the owner, and for a `reader` what may cross."""
    own_input = (items.c.response_id == stored.id) & ~items.c.is_output
    in_conversation = _conversation_until(stored.conversation_id, stored.conversation_seen)
    which = or_(own_input, _chain(db, stored.previous_id), in_conversation)
    if reader is not None:
        others = select(items.c.seq, items.c.agent_name, items.c.body).where(
            which, items.c.agent_name.is_distinct_from(reader)
        )
        crossing = {row.seq: _as_read_by(reader, row) for row in db.execute(others)}
        which &= items.c.seq.not_in([seq for seq, item in crossing.items() if item is None])
        return item_records.page(db, which, paging, stored.id, lambda row: crossing.get(row.seq) or row.body)
    return item_records.page(db, which, paging, stored.id)


def _before_turn(
    db: Connection, subject: Subject, previous_id: str | None, conversation_id: str | None, no_bodies_of: str = ""
) -> list[Row]:
    rows: list[Row] = []
    seen: dict[str, int] = {}
    if previous_id:
        responses.owned(db, subject, previous_id)
        rows += _OF_CHAIN.all(db, last_id=previous_id, no_bodies_of=no_bodies_of)
        seen = _seen_by_chain(db, previous_id)
    if conversation_id:
        seen[conversations.owned(db, subject, conversation_id).id] = _NO_END
    for each, until in seen.items():
        rows += _OF_CONVERSATION.all(db, id=each, until=until, no_bodies_of=no_bodies_of)
    return [row for _, row in sorted({row[0]: row for row in rows}.items())]


def _seen_by_chain(db: Connection, last_id: str) -> dict[str, int]:
    """The conversations that a chain ran through, each with the `seq` of the last item that it saw there."""
    return {each: until for each, until in _CONVERSATIONS_OF_CHAIN.all(db, last_id=last_id)}  # noqa: C416


def _chain(db: Connection, last_id: str | None) -> ColumnElement[bool]:
    """The items of a response and of all that it follows."""
    if last_id is None:
        return false()
    in_conversations = starmap(_conversation_until, _seen_by_chain(db, last_id).items())
    return or_(items.c.response_id.in_(select(_links(last_id).c.id)), *in_conversations)


def _conversation_until(conversation_id: str | None, until: int) -> ColumnElement[bool]:
    return (items.c.conversation_id == conversation_id) & (items.c.seq <= until) if conversation_id else false()


def _as_read_by(reader: str, row: Row) -> Json | None:
    body: Json = row.body
    return body if row.agent_name == reader else across_handoff(body)
