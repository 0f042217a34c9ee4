"""Frees what the back end keeps for versions that nobody is using."""

import math
import time

from sqlalchemy import select

from innkeep.db import Database
from innkeep.db.tables.agents import versions
from innkeep.sandbox.interface import Backend
from innkeep.sessions.fleet import Fleet

_ACTIVE = select(versions.c.id).filter_by(status="active")


class IdleTemplates:
    def __init__(self, database: Database, backend: Backend, fleet: Fleet, idle_seconds: float) -> None:
        self._database, self._backend, self._fleet, self._idle_seconds = database, backend, fleet, idle_seconds

    async def release(self) -> None:
        used_at = self._fleet.version_used_at
        idle_seconds = 0 if self._fleet.capacity.is_short_of_memory() else self._idle_seconds
        for version_id in await self._database.read(lambda db: list(db.scalars(_ACTIVE))):
            # One that has never run a session has the template that its deployment left.
            is_due = time.monotonic() - used_at.setdefault(version_id, time.monotonic()) > idle_seconds
            if is_due and not any(live.version.id == version_id for live in self._fleet.live.values()):
                used_at[version_id] = math.inf
                await self._backend.release(version_id)
