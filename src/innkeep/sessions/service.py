"""What callers do with sessions, apart from taking turns in them."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from innkeep.agents import registry, versions
from innkeep.db import Connection, Database
from innkeep.identity import Actor
from innkeep.sandbox.interface import Backend, Files
from innkeep.sessions import access, records
from innkeep.sessions.access import Use
from innkeep.sessions.fleet import Fleet
from innkeep.sessions.logs import FLUSH_SECONDS, SessionLogs
from innkeep.sessions.records import Session
from innkeep.settings import DAY, Settings

REMOVAL_BATCH = 32


class Sessions:
    def __init__(
        self, settings: Settings, database: Database, backend: Backend, fleet: Fleet, logs: SessionLogs
    ) -> None:
        self._database, self._backend, self._fleet, self._logs = database, backend, fleet, logs
        self.retention_seconds = settings.session_retention_days * DAY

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

        await self.remove(await self._database.write(discard))

    @asynccontextmanager
    async def files(self, actor: Actor, agent_name: str, session_id: str, use: Use) -> AsyncIterator[Files]:
        def enter(db: Connection) -> Session:
            return access.enter(db, actor, access.reach(db, actor, agent_name, session_id, use), use)

        session = await self._database.write(enter)
        volume = self._backend.volume(session.key)
        try:
            yield volume.home
        finally:
            # A write that raced with the session's deletion has made the volume anew.
            if use is Use.WRITE and not await self._database.read(records.by_key, session.key):
                await volume.destroy()
                raise records.missing(session_id)

    async def log(self, actor: Actor, agent_name: str, session_id: str, *, follow: bool) -> AsyncIterator[list[bytes]]:
        session = await self._database.read(access.reach, actor, agent_name, session_id, Use.LOGS)
        await asyncio.sleep(FLUSH_SECONDS)  # what the last turn printed may not be in the file yet
        return self._fleet.log(session.key, follow=follow)

    async def remove(self, keys: Sequence[str]) -> None:
        """Finish deleting sessions that `records.discard` has taken out of the database."""
        for start in range(0, len(keys), REMOVAL_BATCH):
            batch = list(keys[start : start + REMOVAL_BATCH])
            await asyncio.gather(*map(self._fleet.remove, batch))
            await self._database.write(records.forget_discarded, batch)

    async def sweep(self) -> None:
        await self._database.write(records.discard_unused, time.time() - self.retention_seconds, list(self._fleet.live))
        await self.remove(await self._database.read(records.discarded))
        await self._database.write(self._mark_idle)

    def _mark_idle(self, db: Connection) -> None:
        """Sessions that count as active with no sandbox: made ahead and never used, or left so by a crash."""
        now = time.time()
        for session in records.active(db, unused_since=now):
            if session.key not in self._fleet.live and (version := versions.by_id(db, session.version_id)):
                idle_at = session.used_at + version.hosted.session_configuration.idle_timeout_seconds
                if idle_at < now:
                    records.update(db, session.key, stopped_at=idle_at)
