"""State stores. Each subject has its own copy of an agent's store, settings included, unless it is declared shared."""

import time
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints, field_validator
from sqlalchemy import bindparam, select

from innkeep.db import Connection
from innkeep.db.rows import Row, as_record
from innkeep.db.statement import Statement
from innkeep.db.tables.state import state_stores
from innkeep.errors import Conflict, NotFound
from innkeep.identity import Subject
from innkeep.ids import new_id
from innkeep.settings import DAY
from innkeep.wire import Json, Text

NEVER_EXPIRES = -1
MAX_TAGS = 16

Name = Annotated[Text, StringConstraints(min_length=1, max_length=128)]
Tags = Annotated[
    dict[
        Annotated[Text, StringConstraints(min_length=1, max_length=64)],
        Annotated[Text, StringConstraints(max_length=256)],
    ],
    Field(max_length=MAX_TAGS),
]

_NAMED = select(state_stores).filter_by(agent_id=bindparam("agent_id"), name=bindparam("name"))
_OWNED = Statement(_NAMED.filter_by(subject_id=bindparam("subject_id")))
_SHARED = Statement(_NAMED.filter_by(subject_id=None))


class StoreChanges(BaseModel):
    description: Annotated[str, StringConstraints(max_length=1024)] | None = None
    tags: Tags | None = None


class NewStore(StoreChanges):
    name: Name
    user_isolation: bool = False
    item_ttl_seconds: int = Field(30 * DAY, ge=NEVER_EXPIRES, le=100 * 365 * DAY)

    @field_validator("item_ttl_seconds")
    @classmethod
    def _is_a_lifetime(cls, seconds: int) -> int:
        if seconds == 0:
            raise ValueError("items would expire at once; give a number of seconds, or -1 for never")
        return seconds


@dataclass(frozen=True)
class Address:
    agent_id: str
    subject: Subject | None
    """None for a store that the version declares shared."""
    name: str


@dataclass(frozen=True)
class Store:
    id: str
    name: str
    user_isolation: bool
    item_ttl_seconds: int
    description: str | None
    tags: dict[str, str]
    created_at: float
    updated_at: float

    def to_wire(self) -> Json:
        times = {"created_at": int(self.created_at), "updated_at": int(self.updated_at)}
        return {**vars(self), "object": "state_store", **times}


def find(db: Connection, address: Address) -> Store | None:
    row = (_OWNED if address.subject else _SHARED).first(db, **_columns(address))
    return _from_row(row) if row else None


def get(db: Connection, address: Address) -> Store:
    if store := find(db, address):
        return store
    raise NotFound("This state store does not exist for this user. `get_or_create` makes it.")


def create(db: Connection, address: Address, new: NewStore) -> Store:
    if find(db, address):
        raise Conflict("A state store with this name exists.")
    now = time.time()
    values = new.model_dump() | _columns(address) | {"tags": new.tags or {}, "created_at": now, "updated_at": now}
    db.execute(state_stores.insert().values(id=new_id("ss"), **values))
    return get(db, address)


def update(db: Connection, address: Address, changes: StoreChanges) -> Store:
    values = changes.model_dump(exclude_unset=True)
    if "tags" in values:
        values["tags"] = changes.tags or {}
    db.execute(state_stores.update().filter_by(id=get(db, address).id).values(updated_at=time.time(), **values))
    return get(db, address)


def delete(db: Connection, address: Address) -> Json:
    store = find(db, address)
    if store:
        db.execute(state_stores.delete().filter_by(id=store.id))
    return {"id": store and store.id, "object": "state_store", "name": address.name, "deleted": True}


def _columns(address: Address) -> dict[str, Any]:
    return {"agent_id": address.agent_id, "subject_id": address.subject and address.subject.id, "name": address.name}


def _from_row(row: Row) -> Store:
    return as_record(Store, row)
