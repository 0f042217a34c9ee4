"""What callers do with sessions, apart from taking turns in them."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager

from innkeep.agents import registry, versions
from innkeep.db import Connection, Database
from innkeep.errors import OutOfSpace
from innkeep.identity import Actor
from innkeep.sandbox.interface import Files, Volumes
from innkeep.sessions import access, records
from innkeep.sessions.access import Use
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.logs import FLUSH_SECONDS, SessionLogs
from innkeep.sessions.records import Access, Session
from innkeep.settings import DAY, Settings

REMOVAL_BATCH = 32


class Sessions:
    def __init__(
        self, settings: Settings, database: Database, backend: Volumes, fleet: Fleet, logs: SessionLogs
    ) -> None:
        self._database, self._backend, self._fleet, self._logs = database, backend, fleet, logs
        self.retention_seconds = settings.session_retention_days * DAY

    async def create(
        self, actor: Actor, agent_name: str, *, chosen_id: str | None, pinned: str | None, shared: bool | None
    ) -> Session:
        def create(db: Connection) -> Session:
            session = access.create_ahead(db, actor, agent_name, chosen_id=chosen_id, pinned=pinned, shared=shared)
            self._fleet.quotas.check_count(db, session)
            return session

        return await self._database.write(create)

    async def stop(self, actor: Actor, agent_name: str, session_id: str) -> None:
        session = await self._database.read(access.reach, actor, agent_name, session_id, Use.STOP)
        if not await self._fleet.stop(session.key):
            await self._database.write(records.mark_stopped, session.key)

    async def delete(self, actor: Actor, agent_name: str, session_id: str) -> None:
        def discard(db: Connection) -> list[str]:
            registry.get(db, agent_name)
            if records.find(db, agent_name, session_id) is None:
                return []
            return records.discard_one(db, access.reach(db, actor, agent_name, session_id, Use.DELETE).key)

        await self.remove(await self._database.insist(discard))

    async def upload(
        self, actor: Actor, agent_name: str, session_id: str, path: str, chunks: AsyncIterable[bytes]
    ) -> int:
        async with (
            self._entered(actor, agent_name, session_id, Use.WRITE) as (session, files),
            self._fleet.quotas.upload(session, chunks) as metered,
        ):
            return await files.write(path, metered)

    @asynccontextmanager
    async def files(self, actor: Actor, agent_name: str, session_id: str, use: Use) -> AsyncIterator[Files]:
        async with self._entered(actor, agent_name, session_id, use) as (session, files):
            yield files
            if use is Use.WRITE:
                await self._fleet.quotas.note_deletion(session)

    @asynccontextmanager
    async def _entered(
        self, actor: Actor, agent_name: str, session_id: str, use: Use
    ) -> AsyncIterator[tuple[Session, Files]]:
        def enter(db: Connection) -> Session:
            return access.enter(db, actor, access.reach(db, actor, agent_name, session_id, use), use)

        try:
            session = await self._database.write(enter)
        except OutOfSpace:
            # Files can still be read and deleted, unless that would have to claim the session.
            session = await self._database.read(access.reach, actor, agent_name, session_id, use)
            if session.access == Access.UNCLAIMED:
                raise
        volume = self._backend.volume(session.key)
        try:
            yield session, volume.home
        finally:
            # A write that raced with the session's deletion has made the volume anew.
            if use is Use.WRITE and not await self._database.read(records.by_key, session.key):
                await volume.destroy()
                raise records.missing(session_id)

    async def log(self, actor: Actor, agent_name: str, session_id: str, *, follow: bool) -> AsyncIterator[list[bytes]]:
        session = await self._database.read(access.reach, actor, agent_name, session_id, Use.LOGS)
        await asyncio.sleep(2 * FLUSH_SECONDS)  # what the last turn printed may not be in the file yet
        return self._fleet.log(session.key, follow=follow)

    async def remove(self, keys: Sequence[str]) -> None:
        """Finish deleting sessions that `records.discard` has taken out of the database."""
        for start in range(0, len(keys), REMOVAL_BATCH):
            batch = list(keys[start : start + REMOVAL_BATCH])
            await asyncio.gather(*map(self._fleet.remove, batch))
            await self._database.insist(records.forget_discarded, batch)

    async def sweep(self) -> None:
        await self._database.write(records.discard_unused, time.time() - self.retention_seconds, list(self._fleet.live))
        await self.remove(await self._database.read(records.discarded))
        await self._database.write(self._mark_idle)

    def _mark_idle(self, db: Connection) -> None:
        """Sessions that count as active with no sandbox: made ahead and never used, or left so by a crash."""
        running = list(self._fleet.live)
        for version_id in records.versions_with_active(db):
            if version := versions.by_id(db, version_id):
                idle_seconds = version.hosted.session_configuration.idle_timeout_seconds
                records.mark_idle(db, version_id, idle_seconds, running)
