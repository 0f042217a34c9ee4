"""Search. A scope's index is cached, and used only while the database gives the revision that it was built at."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from cachetools import TTLCache
from sqlalchemy import bindparam, select

from innkeep.db import Connection, Database
from innkeep.db.rows import Row
from innkeep.db.tables.memory import memories
from innkeep.memory import items
from innkeep.memory.access import Scope
from innkeep.memory.embedding import unpack
from innkeep.memory.index import Entry, Query, ScopeIndex
from innkeep.memory.records import Memory

IDLE_SECONDS = 900  # also the longest that erased text can stay in this process's memory
_INLINE = 500  # ranking this many memories takes less time than handing the work to a thread
_IN_SCOPE = (memories.c.scope_id.in_(bindparam("scopes", expanding=True)), items.alive())
_STAMPS = select(*memories.c["id", "version", "updated_at"]).where(*_IN_SCOPE).order_by(memories.c.seq)
_WHOLE = select(*items.COLUMNS, memories.c.vector).where(*_IN_SCOPE).order_by(memories.c.seq)

Stamp = tuple[str, int, float]


@dataclass(frozen=True)
class _Cached:
    revisions: tuple[tuple[str, int], ...]
    index: ScopeIndex


class Recall:
    def __init__(self, database: Database, cache_bytes: int) -> None:
        self._database = database
        self._cache: TTLCache[tuple[str, ...], _Cached] = TTLCache(
            cache_bytes, IDLE_SECONDS, getsizeof=lambda cached: cached.index.size
        )
        self._threads = ThreadPoolExecutor(2, "recall")

    @property
    def cached_bytes(self) -> float:
        return self._cache.currsize

    async def search(self, scope: Scope, query: Query, limit: int) -> list[Memory]:
        return await self.rank(await self.index(scope), query, limit)

    async def rank(self, index: ScopeIndex | None, query: Query, limit: int) -> list[Memory]:
        if index is None:
            return []
        if len(index.entries) <= _INLINE:
            return index.search(query, limit)
        return await asyncio.wrap_future(self._threads.submit(index.search, query, limit))

    async def index(self, scope: Scope) -> ScopeIndex | None:
        """None if the scope is empty."""
        key = tuple(scope.ids)
        cached = self._cache.get(key)
        if cached and cached.revisions == scope.revisions and cached.index.expires_at > time.time():
            return cached.index
        # The rows may be newer than the scope's revision, never older, so at worst they are read once too often.
        index = await asyncio.wrap_future(self._threads.submit(self._build, key, cached.index if cached else None))
        self._cache.pop(key, None)
        if index and index.size <= self._cache.maxsize:
            self._cache[key] = _Cached(scope.revisions, index)
        return index

    def drop(self, scope: Scope) -> None:
        self._cache.pop(tuple(scope.ids), None)

    def forget(self, scope_ids: Collection[str]) -> None:
        """Drop every index that holds any of these scopes. Unlike `drop`, this walks the whole cache."""
        doomed = set(scope_ids)
        for key in [key for key in self._cache if not doomed.isdisjoint(key)]:
            self._cache.pop(key, None)

    def expire(self) -> None:
        self._cache.expire()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _build(self, scope_ids: Sequence[str], stale: ScopeIndex | None) -> ScopeIndex | None:
        pairs = zip(stale.entries, stale.vectors, strict=True) if stale else ()
        parts = {_stamp(entry.memory): (entry, vector) for entry, vector in pairs}
        stamps, rows = self._database.read_now(_read, scope_ids, parts)
        for row, vector in zip(rows, unpack([row.vector for row in rows]) if rows else (), strict=True):
            parts[_stamp(row)] = (Entry(items.build(row)), vector)
        if not stamps:
            return None
        return ScopeIndex([parts[stamp][0] for stamp in stamps], np.array([parts[stamp][1] for stamp in stamps]))


def _read(db: Connection, scope_ids: Sequence[str], held: Mapping[Stamp, object]) -> tuple[list[Stamp], list[Row]]:
    """What the scope holds now, and the rows of it that are not held already."""
    keys = {"scopes": scope_ids}
    if held:
        stamps = [_stamp(row) for row in db.execute(_STAMPS, keys)]
        changed = [stamp[0] for stamp in stamps if stamp not in held]
        if len(changed) < 1000:
            rows = select(*items.COLUMNS, memories.c.vector).where(memories.c.id.in_(changed))
            return stamps, list(db.execute(rows))
    whole = list(db.execute(_WHOLE, keys))
    return [_stamp(row) for row in whole], whole


def _stamp(memory: Memory | Row) -> Stamp:
    return memory.id, memory.version, memory.updated_at
