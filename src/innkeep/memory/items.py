"""Memories and their earlier versions, as rows. Whoever calls this has already passed access and admission."""

import time
from collections.abc import Sequence
from dataclasses import asdict, fields, replace

from sqlalchemy import ColumnElement, Table, bindparam, func, select

from innkeep.db import Connection, odometer
from innkeep.db.paging import Page, Paging, read_page
from innkeep.db.rows import Query, Row
from innkeep.db.tables.memory import memories, memory_scopes, memory_versions
from innkeep.memory import access, stores
from innkeep.memory.access import Scope
from innkeep.memory.embedding import pack
from innkeep.memory.records import Kind, Memory, Version
from innkeep.models.embedder import Vectors

MAX_VERSIONS = 100

_WORDING = [field.name for field in fields(Version)]
COLUMNS = [memories.c[field.name] for field in fields(Memory)]
_TOUCH = (
    memory_scopes.update().where(memory_scopes.c.id == bindparam("scope")).values(revision=memory_scopes.c.revision + 1)
)


def alive(table: Table = memories) -> ColumnElement[bool]:
    """Expiry takes effect on the second, whenever the sweep comes by."""
    return table.c.expires_at.is_(None) | (table.c.expires_at > bindparam(None, callable_=time.time))


def of(scope_ids: Sequence[str]) -> Query:
    return select(*COLUMNS).where(memories.c.scope_id.in_(scope_ids), alive())


def build(row: Row) -> Memory:
    return Memory(*row[: len(COLUMNS)])


def find(db: Connection, memory_id: str) -> Memory | None:
    row = db.execute(select(*COLUMNS).where(memories.c.id == memory_id, alive())).first()
    return build(row) if row else None


def get(db: Connection, memory_id: str) -> Memory:
    if memory := find(db, memory_id):
        return memory
    raise access.missing(memory_id)


def page(db: Connection, scope: Scope, kind: Kind | None, paging: Paging) -> Page[Memory]:
    query = of(scope.ids).add_columns(memories.c.seq)
    query = query.where(memories.c.kind == kind) if kind else query
    return read_page(db, query, paging, cursor=memories.c.id, listing=(scope.store.id, scope.name), build=build)


def profile(db: Connection, scope: Scope, limit: int) -> list[Memory]:
    newest = of(scope.ids).where(memories.c.kind == "user_profile").order_by(memories.c.updated_at.desc())
    return [build(row) for row in db.execute(newest.limit(limit))]


def room(db: Connection, scope: Scope) -> int:
    held = db.scalar(select(func.count()).where(memories.c.scope_id == scope.id, alive()))
    return scope.store.policy.max_memories - (held or 0)


def history(db: Connection, memory_id: str) -> list[Version]:
    """The earlier versions, oldest first."""
    earlier = select(*memory_versions.c[*_WORDING]).where(memory_versions.c.memory_id == memory_id)
    return [Version(*row) for row in db.execute(earlier.where(alive(memory_versions)).order_by("version"))]


def insert(db: Connection, scope: Scope, new: Sequence[Memory], vectors: Sequence[Vectors] | Vectors) -> None:
    if new:
        stores.fix_dimensions(db, scope.store, len(vectors[0]))
        rows = [asdict(memory) | {"vector": pack(vector)} for memory, vector in zip(new, vectors, strict=True)]
        db.execute(memories.insert(), rows)
        for row in rows:
            odometer.advance(len(row["content"]) + len(row["evidence"] or "") + len(row["vector"]))
        touch(db, new[0].scope_id)


def revise(db: Connection, old: Memory, new: Version, vector: Vectors, merged: Sequence[Memory] = ()) -> Memory:
    """Give a memory new wording. What it said, and what any memories merged into it said, becomes its history."""
    earlier = history(db, old.id)
    arriving = [version for other in merged for version in (*history(db, other.id), other)]
    earlier += [replace(version, version=number) for number, version in enumerate([*arriving, old], old.version)]
    for other in merged:
        delete(db, other)
    return rewrite(db, old, [*earlier, replace(new, version=earlier[-1].version + 1)], vector)


def rewrite(db: Connection, memory: Memory, versions: Sequence[Version], vector: Vectors | None) -> Memory:
    """Replace all of a memory's versions. The last is the current one, and `vector` is its vector if that changes."""
    *earlier, current = [{name: getattr(each, name) for name in _WORDING} for each in versions[-MAX_VERSIONS:]]
    db.execute(memory_versions.delete().where(memory_versions.c.memory_id == memory.id))
    if earlier:
        db.execute(memory_versions.insert(), [version | {"memory_id": memory.id} for version in earlier])
    packed = {} if vector is None else {"vector": pack(vector)}
    db.execute(memories.update().where(memories.c.id == memory.id).values(current | packed))
    touch(db, memory.scope_id)
    return replace(memory, **current)


def renew(db: Connection, memory: Memory, now: float, expires_at: float | None) -> None:
    """The user said it again, so it is as new as anything that contradicts it."""
    db.execute(memories.update().where(memories.c.id == memory.id).values(updated_at=now, expires_at=expires_at))
    touch(db, memory.scope_id)


def delete(db: Connection, memory: Memory) -> None:
    db.execute(memories.delete().where(memories.c.id == memory.id))
    touch(db, memory.scope_id)


def touch(db: Connection, scope_id: str) -> None:
    db.execute(_TOUCH, {"scope": scope_id})
