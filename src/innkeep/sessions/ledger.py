"""What each owner stores, as last counted. Counting reads all of it, so that is done only when it could matter."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from cachetools import LRUCache
from sqlalchemy import bindparam, func, select

from innkeep.db import Connection, Database, odometer
from innkeep.db.statement import Statement
from innkeep.db.tables.sessions import sessions
from innkeep.errors import Refusal

ACCOUNTS = 100_000
PATIENCE_SECONDS = 2
"""A count that takes longer goes on with nobody waiting, and is followed by a rest."""
STRIDE, SLACK = 1 / 16, 1 / 100
"""Of the cap: the most growth that goes uncounted, and the least that is worth a count."""

_FILES = Statement(
    select(func.sum(sessions.c.disk_bytes)).where(
        sessions.c.owner_id == bindparam("owner_id"), sessions.c.disk_bytes > 0
    )
)


def files_of(db: Connection, owner_id: str) -> int:
    return int(_FILES.scalar(db, owner_id=owner_id) or 0)


def is_due(held: int, growth: int, room: int, cap: int) -> bool:
    """Whether to count an owner who was found to hold `held`, may have grown by `growth`, and must fit in `room`.

    A refusal never rests on an old count, since things may have been deleted.
    """
    return held > room or growth > min(cap * STRIDE, max(room - held, cap * SLACK))


@dataclass(slots=True)
class _Count:
    task: asyncio.Task[None]
    began_at: float
    reading: int


@dataclass(slots=True)
class _Account:
    files: int = 0
    rows: int = 0
    reading: int | None = None
    """The odometer's, when the last finished count began."""
    counted_at: float = 0
    took: float = 0
    count: _Count | None = None
    """The one under way."""


class Ledger:
    weigh_rows: Callable[[Connection, str], int]

    def __init__(self, database: Database, cap: int) -> None:
        self._database, self._cap = database, cap
        self._accounts: LRUCache[str, _Account] = LRUCache(ACCOUNTS)
        self._counting = asyncio.Semaphore(2)  # the other reader threads stay free

    def note_files(self, owner_id: str, size: int) -> None:
        self._account(owner_id).files = size

    async def held(self, owner_id: str, room: int) -> int:
        """The owner's bytes, exactly enough to say whether they fit in `room`."""
        account = self._account(owner_id)
        if account.reading is None or is_due(
            account.files + account.rows, odometer.reading() - account.reading, room, self._cap
        ):
            await self._renew(owner_id, account)
        return account.files + account.rows

    def _account(self, owner_id: str) -> _Account:
        return self._accounts.get(owner_id) or self._accounts.setdefault(owner_id, _Account())

    async def _renew(self, owner_id: str, account: _Account) -> None:
        asked_at, is_slow = time.monotonic(), account.took > PATIENCE_SECONDS
        unseen = odometer.reading() - (account.reading or 0)
        if is_slow and asked_at < account.counted_at + 5 * account.took and unseen <= self._cap * STRIDE:
            return
        for _ in range(2):  # a count that is already under way may miss a deletion
            if account.count is None:
                task = asyncio.create_task(self._count(owner_id, account))
                account.count = _Count(task, time.monotonic(), odometer.reading())
            count = account.count
            patience = 0 if is_slow else max(count.began_at + PATIENCE_SECONDS - time.monotonic(), 0)
            is_outrun = odometer.reading() - count.reading > self._cap * STRIDE
            await asyncio.wait([count.task], timeout=None if is_outrun else patience)
            if not count.task.done() or count.began_at >= asked_at:
                return

    async def _count(self, owner_id: str, account: _Account) -> None:
        try:
            async with self._counting:
                began_at, reading = time.monotonic(), odometer.reading()
                with suppress(Refusal):  # the database is away, so nothing is being stored either
                    account.files, account.rows = await self._database.read(
                        lambda db: (files_of(db, owner_id), self.weigh_rows(db, owner_id))
                    )
                    account.reading, account.counted_at, account.took = reading, began_at, time.monotonic() - began_at
        finally:
            account.count = None
