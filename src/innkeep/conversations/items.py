"""Items that a conversation's owner reads and writes directly. The owner sees the full record."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from pydantic_core import to_json
from sqlalchemy import ColumnElement, bindparam, func, select

from innkeep.conversations.conversations import Conversation
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row
from innkeep.db.statement import Statement
from innkeep.db.tables.conversations import items
from innkeep.errors import Invalid, NotFound, TooLarge
from innkeep.ids import new_wire_id
from innkeep.wire import MAX_BODY_BYTES, Json

ROLES = ("user", "assistant", "system", "developer")
_LAST_SEQ = Statement(select(func.max(items.c.seq)).where(items.c.conversation_id == bindparam("id")))
_ADOPT = Statement(items.update().where(items.c.conversation_id == bindparam("this_id"), items.c.agent_name.is_(None)))


def normalised(item: Json, related_id: str | None = None) -> Json:
    """An input item in the form that history holds: typed, with a new id, and its content as parts."""
    kind = item.get("type") or ("message" if "role" in item else None)
    if not isinstance(kind, str):
        raise Invalid("Each item needs a `type`, or a `role` if it is a message.", param="items")
    if kind != "message":
        return {**item, "id": new_wire_id("item", related_id)}
    role, content = item.get("role"), item.get("content")
    if role not in ROLES or not isinstance(content, str | list):
        raise Invalid(f"A message needs `content`, and a `role` out of {', '.join(ROLES)}.", param="items")
    if isinstance(content, str):
        part = {"type": "output_text", "annotations": []} if role == "assistant" else {"type": "input_text"}
        content = [{**part, "text": content}]
    return {"status": "completed", **item, "type": kind, "id": new_wire_id("msg", related_id), "content": content}


class Copies:
    """What one request copies by reference. It may be as much as the request could have sent itself."""

    _size = 0

    def take(self, item: Json) -> Json:
        self._size += len(to_json(item))
        if self._size > MAX_BODY_BYTES:
            raise TooLarge(f"The items referred to are over {MAX_BODY_BYTES >> 20} MiB together. Refer to fewer.")
        return item


def add(db: Connection, conversation: Conversation, agent_name: str | None, given: Sequence[Json]) -> list[Json]:
    """Items added with no agent named are addressed to whichever agent answers next."""
    copies = Copies()
    added = [
        copies.take(get_any(db, conversation.owner_id, str(item.get("id"))))
        | {"id": new_wire_id("item", conversation.id)}
        if item.get("type") == "item_reference"
        else normalised(item, conversation.id)
        for item in given
    ]
    place = {"subject_id": conversation.owner_id, "conversation_id": conversation.id, "is_output": False}
    askers = _askers(db, conversation) if agent_name is None and any("call_id" in item for item in added) else {}
    rows = [
        {**place, "id": item["id"], "body": item, "agent_name": askers.get(str(item.get("call_id")), agent_name)}
        for item in added
    ]
    if rows:
        db.execute(items.insert(), rows)
    return added


def _askers(db: Connection, conversation: Conversation) -> dict[str, str]:
    """Who made each tool call. Its result belongs to that agent, even if another answers next."""
    made = select(items.c.agent_name, items.c.body).filter_by(conversation_id=conversation.id, is_output=True)
    return {str(body["call_id"]): agent for agent, body in db.execute(made.order_by(items.c.seq)) if "call_id" in body}


def address_to(db: Connection, conversation_id: str, agent_name: str) -> None:
    _ADOPT.run(db, {"this_id": conversation_id, "agent_name": agent_name})


def last_seq(db: Connection, conversation_id: str | None) -> int:
    return (conversation_id and _LAST_SEQ.scalar(db, id=conversation_id)) or 0


def page(
    db: Connection,
    which: ColumnElement[bool],
    paging: Paging,
    listing: str,
    build: Callable[[Row], Json] = attrgetter("body"),
) -> Page[Json]:
    query = select(items.c.seq, items.c.id, items.c.body).where(which)
    return read_page(db, query, paging, cursor=items.c.id, listing=listing, build=build)


def page_of(db: Connection, conversation: Conversation, paging: Paging) -> Page[Json]:
    return page(db, items.c.conversation_id == conversation.id, paging, conversation.id)


def get(db: Connection, conversation: Conversation, item_id: str) -> Json:
    return _one(db, item_id, items.c.conversation_id == conversation.id)


def get_any(db: Connection, subject_id: str, item_id: str) -> Json:
    return _one(db, item_id, items.c.subject_id == subject_id)


def delete(db: Connection, conversation: Conversation, item_id: str) -> None:
    get(db, conversation, item_id)
    db.execute(items.delete().filter_by(conversation_id=conversation.id, id=item_id))


def _one(db: Connection, item_id: str, within: ColumnElement[bool]) -> Json:
    body: Json | None = db.scalar(select(items.c.body).where(items.c.id == item_id, within).order_by(items.c.seq))
    if body is None:
        raise NotFound(f"The item {item_id} does not exist here for this user.")
    return body
