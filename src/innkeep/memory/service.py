"""Everything that can be asked of memory. Routes and prompt agents call this, and nothing below it."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from innkeep.db import Connection, Database
from innkeep.db.paging import Page, Paging
from innkeep.db.tables.memory import memories, memory_updates
from innkeep.errors import Conflict, Unavailable
from innkeep.ids import new_id
from innkeep.memory import access, admission, forgetting, items, refusals, stores, transcript, transfer, updates
from innkeep.memory.access import Address, Asker, NeedsWrite, Scope, Use
from innkeep.memory.admission import Refused
from innkeep.memory.embedding import Embeddings
from innkeep.memory.forgetting import Forgotten, NeedsVectors
from innkeep.memory.policy import BUILTIN, Policy
from innkeep.memory.recall import Recall
from innkeep.memory.records import Kind, Memory, Usage, Version, usage_to_wire
from innkeep.memory.stores import NewStore, Store
from innkeep.memory.transcript import Items
from innkeep.memory.transfer import Imported
from innkeep.memory.updates import Update
from innkeep.memory.worker import Worker
from innkeep.models.embedder import Vectors
from innkeep.models.upstream import Upstream
from innkeep.settings import MEBIBYTE, Settings
from innkeep.tasks import Tasks
from innkeep.wire import Json

logger = logging.getLogger(__name__)

DEFAULT_DELAY = 300
DEFAULT_RESULTS = 10
PROFILE_RESULTS = 50
EXPIRY_SECONDS = 2


@dataclass(frozen=True)
class Found:
    scope: str
    memories: Sequence[Memory]
    usage: Usage

    def to_wire(self) -> Json:
        hits = [{"memory_item": memory.to_wire(self.scope)} for memory in self.memories]
        return {"search_id": new_id("search"), "memories": hits, "usage": usage_to_wire(self.usage)}


class Memories:
    def __init__(self, settings: Settings, database: Database, upstream: Upstream) -> None:
        self._database, self._upstream, self._tasks = database, upstream, Tasks()
        self.embeddings = Embeddings(settings.embedder, upstream)
        self.recall = Recall(database, settings.memory_cache_mb * MEBIBYTE)
        self._worker = Worker(database, upstream, self.embeddings, self.recall)

    def start(self) -> None:
        self._tasks.spawn(self._worker.run())
        self._tasks.repeat(self._expire, EXPIRY_SECONDS)

    async def close(self) -> None:
        await self._tasks.close()
        await self._worker.close()
        self.embeddings.builtin.close()
        self.recall.close()

    async def create_store(self, new: NewStore) -> Store:
        Policy.of(new.definition, new.metadata or {})
        if {new.definition.chat_model, new.definition.embedding_model} != {BUILTIN}:
            self._upstream.require_configured()
        store = await self._database.write(stores.create, new)
        if store.definition.embedding_model == BUILTIN:
            self._tasks.spawn(self._fetch_embedder())
        return store

    async def get_store(self, name: str, agent: str | None = None) -> Store:
        store: Store = await self._read_or_write(access.granted_store, agent, name, Use.READ)
        return store

    async def delete_store(self, name: str) -> None:
        await self._database.insist(stores.delete, name)
        await self._database.scrub()

    async def search(self, address: Address, about: Items | None = None, limit: int | None = None) -> Found:
        """The best matches, best first. With nothing to search for, the user's profile, newest first."""
        scope, usage = await self.open(address, Use.READ), Usage()
        found: list[Memory] = []
        if not (text := transcript.question(about or ())):
            found = await self._database.read(items.profile, scope, limit or PROFILE_RESULTS)
        elif scope.revisions:
            # An index that is not cached is built while the query is being embedded.
            query, index = await asyncio.gather(
                self.embeddings.query(scope.store, text, usage), self.recall.index(scope)
            )
            found = await self.recall.rank(index, query, limit or DEFAULT_RESULTS)
        return Found(scope.name, found, usage)

    async def queue_update(
        self, address: Address, said: Items, delay: float = DEFAULT_DELAY, request_id: str | None = None
    ) -> Update:
        """Queue a stretch of conversation for extraction. A request sent twice with one `request_id` counts once."""
        lines, secrets = await asyncio.to_thread(transcript.scrubbed, said, address.asker.source)
        scope, writer = await self.open(address, Use.ADD), address.asker.writer
        update_id = _id_for("update", scope, request_id, lines)

        def enqueue(db: Connection) -> Update:
            if updates.enqueue(db, scope, update_id, writer, lines, delay):
                refusals.record(db, scope, writer, secrets, update_id)
            return updates.get(db, scope, update_id)

        update = await self._database.write(enqueue)
        self._worker.wake.set()
        return update

    async def get_update(self, asker: Asker, store: str, update_id: str) -> Update:
        def look(db: Connection, may_write: bool = False) -> Update:
            scope = access.owning(db, asker, store, memory_updates, update_id, Use.READ, may_write=may_write)
            return updates.get(db, scope, update_id)

        update: Update = await self._read_or_write(look)
        return update

    async def remember(self, address: Address, content: str, kind: Kind, request_id: str | None = None) -> Json:
        """Store one memory now. Raises `Refused` if admission objects."""
        scope, asker = await self.open(address, Use.ADD), address.asker
        vector = await self._admit(scope, asker, kind, content)
        memory_id = _id_for("mem", scope, request_id, (kind, content))

        def add(db: Connection) -> Memory | None:
            if earlier := items.find(db, memory_id):
                return earlier
            if items.room(db, scope) <= 0:
                refusals.record(db, scope, asker.writer, ["scope_full"])
                return None
            assert scope.id
            now = time.time()
            wording = (1, content, None, asker.source, asker.writer, now, scope.store.expiry(now))
            items.insert(db, scope, [memory := Memory(*wording, memory_id, scope.id, kind, False, now)], [vector])
            return memory

        if memory := await self._database.write(add):
            return memory.to_wire(scope.name)
        raise Refused("scope_full")

    async def get(self, asker: Asker, store: str, memory_id: str) -> Json:
        scope, memory = await self._reach(asker, store, memory_id, Use.READ)
        return memory.to_wire(scope.name)

    async def page(self, address: Address, kind: Kind | None, paging: Paging, *, with_history: bool = False) -> Json:
        scope = await self.open(address, Use.READ)

        def read(db: Connection) -> Json:
            return items.page(db, scope, kind, paging).to_wire(
                lambda memory: transfer.exported(db, memory, scope.name) if with_history else memory.to_wire(scope.name)
            )

        return await self._database.read(read)

    async def history(self, asker: Asker, store: str, memory_id: str) -> list[Version]:
        """Every version, oldest first. The last is the current one."""
        _, memory = await self._reach(asker, store, memory_id, Use.READ)
        return await self._database.read(lambda db: [*items.history(db, memory.id), items.get(db, memory.id)])

    async def correct(self, asker: Asker, store: str, memory_id: str, content: str) -> Json:
        scope, memory = await self._reach(asker, store, memory_id, Use.CHANGE)
        return await self._revise(
            scope, asker, memory, replace(memory, content=content, evidence=None, source=asker.source)
        )

    async def undo(self, asker: Asker, store: str, memory_id: str, version: int | None = None) -> Json:
        """Make an earlier version current again: the one named, or else the one before this."""
        scope, memory = await self._reach(asker, store, memory_id, Use.CHANGE)
        earlier = await self._database.read(items.history, memory.id)
        wanted = [each for each in earlier if version in (None, each.version)]
        if not wanted:
            raise Conflict("This memory has no such earlier version. Its history lists them.", code="nothing_to_undo")
        return await self._revise(scope, asker, memory, wanted[-1], only_from=memory.version)

    async def forget(self, asker: Asker, store: str, memory_id: str) -> None:
        scope, memory = await self._reach(asker, store, memory_id, Use.CHANGE)
        await self._database.insist(lambda db: forgetting.memory(db, items.get(db, memory.id)))
        await self._leave_no_trace(scope)

    async def forget_scope(self, address: Address) -> str:
        scope = await self.open(address, Use.CHANGE)
        await self._database.insist(forgetting.scope, scope)
        await self._leave_no_trace(scope)
        return scope.name

    async def forget_source(self, address: Address, source: str) -> Forgotten:
        """Forget what one conversation, or one response outside any, taught."""
        scope = await self.open(address, Use.CHANGE)
        vectors: dict[str, Vectors] = {}
        while True:
            try:
                forgotten = await self._database.insist(forgetting.source, scope, source, vectors)
                break
            except NeedsVectors as needed:
                vectors.update(zip(needed.texts, await self.embeddings.of(scope.store, needed.texts), strict=True))
        await self._leave_no_trace(scope)
        return forgotten

    async def refusals(self, address: Address, paging: Paging) -> Page[Json]:
        return await self._database.read(refusals.page, await self.open(address, Use.READ), paging)

    async def bring_in(self, address: Address, arriving: Sequence[Imported]) -> list[str]:
        """Import memories. Each is answered with "imported", or with why it was not."""
        await self.open(address, Use.CHANGE)
        outcomes = []
        for label, run in groupby(arriving, lambda each: each.label):
            outcomes += await self._bring_in(replace(address, label=label or ""), list(run))
        return outcomes

    async def _bring_in(self, address: Address, arriving: Sequence[Imported]) -> list[str]:
        scope, writer = await self.open(address, Use.ADD), address.asker.writer
        reasons = await asyncio.to_thread(lambda: [each.objection(scope.store.policy) for each in arriving])
        admitted = [each for each, reason in zip(arriving, reasons, strict=True) if not reason]
        vectors = await self.embeddings.of(scope.store, [each.content for each in admitted])

        def add(db: Connection) -> list[str]:
            added = iter(transfer.add(db, scope, writer, admitted, vectors))
            outcomes = [reason or next(added) for reason in reasons]
            refusals.record(db, scope, writer, [outcome for outcome in outcomes if outcome in admission.REASONS])
            return outcomes

        return await self._database.write(add)

    async def open(self, address: Address, use: Use) -> Scope:
        """Resolve an address, or refuse it."""
        scope: Scope = await self._read_or_write(access.resolve, address, use)
        return scope

    async def _reach(self, asker: Asker, store: str, memory_id: str, use: Use) -> tuple[Scope, Memory]:
        def look(db: Connection, may_write: bool = False) -> tuple[Scope, Memory]:
            return access.owning(db, asker, store, memories, memory_id, use, may_write=may_write), items.get(
                db, memory_id
            )

        found: tuple[Scope, Memory] = await self._read_or_write(look)
        return found

    async def _read_or_write(self, look: Callable[..., Any], *arguments: object) -> Any:
        try:
            return await self._database.glance(look, *arguments)
        except NeedsWrite:
            return await self._database.write(look, *arguments, may_write=True)

    async def _admit(self, scope: Scope, asker: Asker, kind: Kind, content: str) -> Vectors:
        if reason := await asyncio.to_thread(admission.objection, scope.store.policy, kind, content):
            await self._database.write(refusals.record, scope, asker.writer, [reason])
            raise Refused(reason)
        vector: Vectors = (await self.embeddings.of(scope.store, [content]))[0]
        return vector

    async def _revise(
        self, scope: Scope, asker: Asker, memory: Memory, wording: Version, only_from: int | None = None
    ) -> Json:
        vector = await self._admit(scope, asker, memory.kind, wording.content)

        def revise(db: Connection) -> Memory:
            current, now = items.get(db, memory.id), time.time()
            if only_from and (current.version, current.content) != (only_from, memory.content):
                raise Conflict("The memory changed meanwhile. Read its history, then try again.")
            if current.content == wording.content:  # as when a request is sent again
                return current
            stamped = replace(wording, writer=asker.writer, updated_at=now, expires_at=scope.store.expiry(now))
            return items.revise(db, current, stamped, vector)

        return (await self._database.write(revise)).to_wire(scope.name)

    async def _leave_no_trace(self, scope: Scope) -> None:
        self.recall.drop(scope)
        self._worker.wake.set()
        await self._database.scrub()

    async def _expire(self) -> None:
        self.recall.expire()
        if await self._database.read(forgetting.anything_expired):
            await self._database.write(forgetting.expired)
            await self._database.scrub()

    async def _fetch_embedder(self) -> None:
        try:
            await self.embeddings.builtin.embed([])
        except Unavailable as failure:
            logger.error("the built-in embedder is unavailable", extra={"cause": failure.message})


def _id_for(prefix: str, scope: Scope, request_id: str | None, body: object) -> str:
    """The SDK repeats a POST under the same request id, so the same request makes the same id."""
    if not request_id:
        return new_id(prefix)
    return f"{prefix}_{hashlib.blake2b(repr((scope.id, request_id, body)).encode(), digest_size=16).hexdigest()}"
