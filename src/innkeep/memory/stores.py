"""Memory stores. A store is configuration, and holds nothing of any user's."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints
from pydantic_core import from_json
from sqlalchemy import bindparam, cast, select, types

from innkeep.db import Connection
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.store import parent_deleted
from innkeep.db.tables.memory import memory_stores
from innkeep.errors import BadGateway, Conflict, NotFound
from innkeep.ids import new_id
from innkeep.memory.policy import Definition, Policy
from innkeep.wire import Json, Metadata, Text

OWNER = "owner"


class StoreChange(BaseModel):
    description: Annotated[Text, StringConstraints(max_length=512)] | None = None
    metadata: Metadata | None = None


class NewStore(StoreChange):
    # Routes end in ":verb" after the name, and a slash does not survive in a path.
    name: Annotated[str, StringConstraints(max_length=256, pattern=r"^[^\x00-\x1f/:.][^\x00-\x1f/:]*$")]
    definition: Definition


@dataclass(frozen=True)
class Store:
    id: str
    name: str
    description: str | None
    dimensions: int | None
    created_at: float
    updated_at: float
    metadata: dict[str, str]
    definition: Definition
    policy: Policy

    @property
    def owner(self) -> str | None:
        return self.metadata.get(OWNER, "").strip() or None

    def expiry(self, now: float) -> float | None:
        ttl = self.definition.options.default_ttl_seconds
        return now + ttl if ttl else None

    def check_dimensions(self, dimensions: int) -> None:
        if self.dimensions not in (None, dimensions):
            raise BadGateway(
                f"The embedding model now gives {dimensions} dimensions, and this store holds {self.dimensions}. "
                "Restore the model, or export the memories and import them into a new store.",
                code="embedding_model_changed",
            )

    def to_wire(self) -> Json:
        return {
            "object": "memory_store",
            "id": self.id,
            "name": self.name,
            "description": self.description,
            "metadata": self.metadata,
            "definition": self.definition.model_dump(exclude_none=True),
            "created_at": int(self.created_at),
            "updated_at": int(self.updated_at),
        }


# The documents are read as text, so that a store is parsed and its patterns compiled once and not for each request.
STORES = select(
    memory_stores.c.seq,
    *memory_stores.c["id", "name", "description", "dimensions", "created_at", "updated_at"],
    cast(memory_stores.c.metadata, types.Text),
    cast(memory_stores.c.definition, types.Text),
)
_BY_NAME = STORES.where(memory_stores.c.name == bindparam("name"))


@lru_cache(1024)
def build(row: Sequence[Any]) -> Store:
    metadata, definition = from_json(row[-2]), Definition.model_validate_json(row[-1])
    return Store(*row[1:-2], metadata=metadata, definition=definition, policy=Policy.of(definition, metadata))  # type: ignore[misc]


def get(db: Connection, name: str) -> Store:
    row = None if "\0" in name else db.execute(_BY_NAME, {"name": name}).first()
    if row is None:
        raise missing(name)
    return build(row)


def missing(name: str) -> NotFound:
    return NotFound(f"There is no memory store named {name[:256]!r}. An admin creates stores.")


def by_id(db: Connection, store_id: str) -> Store:
    if (row := db.execute(STORES.where(memory_stores.c.id == store_id)).first()) is None:
        raise parent_deleted()
    return build(row)


def page(db: Connection, paging: Paging) -> Page[Store]:
    return read_page(db, STORES, paging, cursor=memory_stores.c.id, listing=None, build=build)


def create(db: Connection, new: NewStore) -> Store:
    if db.execute(_BY_NAME, {"name": new.name}).first():
        raise Conflict(f"The memory store {new.name!r} exists. Use it, or choose another name.")
    now = time.time()
    values = new.model_dump() | {"metadata": new.metadata or {}, "created_at": now, "updated_at": now}
    db.execute(memory_stores.insert().values(id=new_id("memstore"), **values))
    return get(db, new.name)


def update(db: Connection, name: str, change: StoreChange) -> Store:
    """Metadata is replaced, but the owner stays unless it is named: dropping it would open the store to any agent."""
    store, values = get(db, name), change.model_dump(exclude_none=True)
    if change.metadata is not None and store.owner:
        values["metadata"] = {OWNER: store.owner, **change.metadata}
    _set(db, store, **values, updated_at=time.time())
    return get(db, name)


def claim(db: Connection, store: Store, agent: str) -> Store:
    _set(db, store, metadata={**store.metadata, OWNER: agent})
    return get(db, store.name)


def fix_dimensions(db: Connection, store: Store, dimensions: int) -> None:
    if store.dimensions is None and (store := by_id(db, store.id)).dimensions is None:
        _set(db, store, dimensions=dimensions)
    store.check_dimensions(dimensions)


def delete(db: Connection, name: str) -> None:
    db.execute(memory_stores.delete().where(memory_stores.c.id == get(db, name).id))


def _set(db: Connection, store: Store, **values: Any) -> None:
    db.execute(memory_stores.update().where(memory_stores.c.id == store.id).values(**values))
