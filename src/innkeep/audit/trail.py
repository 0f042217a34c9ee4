"""Gathers events in memory, so that a busy server commits them in batches and not once for each request."""

import asyncio
import logging
import time
from itertools import islice

from innkeep.audit import events
from innkeep.audit.events import FREQUENT, Event, Tally
from innkeep.db import Database
from innkeep.errors import Refusal
from innkeep.settings import DAY

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 2
MAX_WAITING = 100_000


class Trail:
    def __init__(self, database: Database, retention_days: float) -> None:
        self._database, self._retention_seconds = database, retention_days * DAY
        self._waiting: dict[str, Tally] = {}
        self._flushing = asyncio.Lock()
        self._dropped = 0

    async def add(self, event: Event) -> None:
        """An event of a frequent kind waits for the next flush. Any other is on disk when this returns."""
        now = time.time()
        self._hold(event.id_at(now), Tally(event, now, now))
        if event.kind not in FREQUENT:
            await self.flush()

    async def flush(self) -> None:
        """While the database refuses, events wait: a full disk must not keep an admin from freeing it."""
        await asyncio.shield(self._flush())

    async def expire(self) -> None:
        while await self._database.write(events.delete_some_older, time.time() - self._retention_seconds):
            pass

    async def _flush(self) -> None:
        async with self._flushing:
            for _ in range(0, len(self._waiting), events.BATCH):
                batch = {id: self._waiting.pop(id) for id in list(islice(self._waiting, events.BATCH))}
                try:
                    await self._database.write(events.store, batch)
                except Refusal as refusal:
                    for id, tally in batch.items():
                        self._hold(id, tally)
                    logger.error("audit events not stored", extra={"cause": refusal.code, "dropped": self._dropped})
                    return

    def _hold(self, id: str, tally: Tally) -> None:
        if held := self._waiting.get(id):
            held.count += tally.count
            held.first_at, held.last_at = min(held.first_at, tally.first_at), max(held.last_at, tally.last_at)
        elif len(self._waiting) < MAX_WAITING or tally.event.kind not in FREQUENT:
            self._waiting[id] = tally
        else:
            self._dropped += tally.count
