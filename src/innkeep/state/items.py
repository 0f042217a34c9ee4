"""Items of a state store: JSON that the server never looks into, with an ETag and a lifetime."""

import secrets
import time
from collections.abc import Mapping

from pydantic import BaseModel, field_validator
from pydantic_core import to_json
from sqlalchemy import ColumnElement, bindparam, exists, func, select

from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Row
from innkeep.db.statement import Statement
from innkeep.db.tables.state import state_items
from innkeep.errors import Conflict, Invalid, NotFound, PreconditionFailed
from innkeep.ids import new_id
from innkeep.settings import MEBIBYTE
from innkeep.state import stores
from innkeep.state.stores import Address, Name, Store, Tags
from innkeep.wire import Json

MAX_VALUE_BYTES = MEBIBYTE
OBJECT = "state_store.item"

_ALL_BUT_VALUE = [column for column in state_items.c if column is not state_items.c.value]
_THIS_KEY = (state_items.c.store_id == bindparam("this_store")) & (state_items.c.key == bindparam("this_key"))
_WHOLE = Statement(select(state_items).where(_THIS_KEY))
_HEAD = Statement(select(*_ALL_BUT_VALUE).where(_THIS_KEY))
_INSERT = Statement(state_items.insert().returning(*_ALL_BUT_VALUE))
_UPDATE = Statement(state_items.update().where(_THIS_KEY).returning(*_ALL_BUT_VALUE))
_DELETE = Statement(state_items.delete().where(_THIS_KEY))


class Content(BaseModel):
    value: Json
    tags: Tags | None = None

    @field_validator("value")
    @classmethod
    def _fits(cls, value: Json) -> Json:
        if len(to_json(value)) > MAX_VALUE_BYTES:
            raise ValueError("a value may take 1 MiB as JSON; split it, or keep it in a file")
        return value


class NewItem(Content):
    key: Name


def get(db: Connection, address: Address, key: str) -> Json:
    row = _WHOLE.first(db, **_this(stores.get(db, address), key))
    if row is None or _has_expired(row):
        raise NotFound("This state store has no item with this key.")
    return {**_describe(row), "value": row.value}


def create(db: Connection, address: Address, new: NewItem) -> Json:
    store = stores.get(db, address)
    if _current(db, store, new.key):
        raise Conflict("An item with this key exists. Set it instead, or choose another key.")
    return _write(db, store, new.key, new, exists=False)


def put(db: Connection, address: Address, key: str, content: Content, if_match: str | None) -> Json:
    store = stores.get(db, address)
    current = _current(db, store, key)
    _check_etag(current, if_match)
    return _write(db, store, key, content, exists=current is not None)


def delete(db: Connection, address: Address, key: str, if_match: str | None) -> Json:
    store = stores.get(db, address)
    current = _current(db, store, key)
    _check_etag(current, if_match)
    _DELETE.run(db, _this(store, key))
    return {"id": current and current.id, "object": OBJECT, "key": key, "deleted": True}


def keys(db: Connection, address: Address, tags: Mapping[str, str], paging: Paging) -> Page[Json]:
    store = stores.get(db, address)
    alive = state_items.c.expires_at.is_(None) | (state_items.c.expires_at > time.time())
    if len(tags) > stores.MAX_TAGS:
        raise Invalid(f"An item has {stores.MAX_TAGS} tags at most, so filter by no more.", param="tags")
    tagged = (_has_tag(db, name, value) for name, value in tags.items())
    query = select(*_ALL_BUT_VALUE).where(state_items.c.store_id == store.id, alive, *tagged)
    return read_page(db, query, paging, cursor=state_items.c.id, listing=store.id, build=_describe)


def delete_expired(db: Connection) -> int:
    return db.execute(state_items.delete().where(state_items.c.expires_at <= time.time())).rowcount


def _has_tag(db: Connection, name: str, value: str) -> ColumnElement[bool]:
    # Not by a JSON path, in which SQLite cannot spell a name that holds a quote or a backslash.
    entries = func.json_each_text if db.dialect.name == "postgresql" else func.json_each
    tag = entries(state_items.c.tags).table_valued("key", "value")
    return exists().select_from(tag).where(tag.c.key == name, tag.c.value == value)


def _current(db: Connection, store: Store, key: str) -> Row | None:
    """For a write: an expired item makes way for a new one."""
    row = _HEAD.first(db, **_this(store, key))
    if row and _has_expired(row):
        _DELETE.run(db, _this(store, key))
        return None
    return row


def _write(db: Connection, store: Store, key: str, content: Content, *, exists: bool) -> Json:
    now = time.time()
    values = {
        "value": content.value,
        "tags": content.tags or {},
        "etag": f'"{secrets.token_hex(12)}"',
        "updated_at": now,
        "expires_at": now + store.item_ttl_seconds if store.item_ttl_seconds > 0 else None,
    }
    if exists:
        return _describe(_UPDATE.all(db, **values, **_this(store, key))[0])
    new = {"id": new_id("ssi"), "store_id": store.id, "key": key, "created_at": now}
    return _describe(_INSERT.all(db, **values, **new)[0])


def _check_etag(current: Row | None, if_match: str | None) -> None:
    if if_match is None or (current and if_match in ("*", current.etag)):
        return
    raise PreconditionFailed(
        "The item has changed, or is gone, since that ETag. Read it again, then retry.",
        headers={"etag": current.etag} if current else None,
    )


def _this(store: Store, key: str) -> Json:
    return {"this_store": store.id, "this_key": key}


def _has_expired(row: Row) -> bool:
    return row.expires_at is not None and row.expires_at <= time.time()


def _describe(row: Row) -> Json:
    times = {"created_at": int(row.created_at), "updated_at": int(row.updated_at)}
    return {"id": row.id, "object": OBJECT, "key": row.key, "tags": row.tags, "etag": row.etag, **times}
