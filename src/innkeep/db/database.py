"""Transactions for async code: each is one plain function, run on a thread."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Concatenate, ParamSpec, Self

from sqlalchemy import Connection

from innkeep.db.inline import Inline, NeedsThread
from innkeep.db.location import open_store
from innkeep.db.residue import Wiper
from innkeep.db.sqlite import Sqlite
from innkeep.db.store import T, Unreachable
from innkeep.errors import OutOfSpace, Unavailable

P = ParamSpec("P")
SCRUB_SECONDS = 30
OUTAGE_SECONDS = 120

_patience: ContextVar[float] = ContextVar("patience", default=0)


@contextmanager
def patiently(seconds: float) -> Iterator[None]:
    """Transactions in this block wait for a database that is away. It is for work that no client would repeat."""
    token = _patience.set(seconds)
    try:
        yield
    finally:
        _patience.reset(token)


class Database:
    """Writes behave as if serialised, so a transaction may check and then change without locking rows itself.

    A transaction's function must do nothing but query: it runs on another thread, and may be run again.
    """

    def __init__(self, data: Path, url: str | None = None) -> None:
        self.store = open_store(data, url)
        self.engine = self.store.engine
        self.shared = self.engine.name == "postgresql"
        """Whether other servers may be using it too."""
        self._readers = ThreadPoolExecutor(self.store.readers, "db-read")
        self._writers = ThreadPoolExecutor(self.store.writers, "db-write")
        self._flusher = ThreadPoolExecutor(1, "db-flush")
        self._inline = Inline(self.store) if isinstance(self.store, Sqlite) else None
        self._wiper = Wiper(self.store) if isinstance(self.store, Sqlite) else None
        self._writes_under_way = self._scrubs_under_way = 0

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on one consistent snapshot."""
        return await run_on(self._readers, lambda: self.read_now(query, *args, **kwargs))

    async def write(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `change` whole or not at all. It is on disk when this returns."""
        self._writes_under_way += 1
        try:
            return await run_on(self._writers, lambda: self.write_now(change, *args, **kwargs))
        finally:
            self._writes_under_way -= 1

    async def insist(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A `write` that may use the space held back for a full disk: one that ends a turn, or deletes something."""
        while True:
            try:
                return await self.write(change, *args, **kwargs)
            except OutOfSpace:
                if not (isinstance(self.store, Sqlite) and self.store.ballast.shed()):
                    raise

    async def glance(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A faster `read`, for a query that usually touches a few rows."""
        return await self._inline_else(self.store.read, lambda db: query(db, *args, **kwargs))

    async def peek(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A `glance` whose statements need not see one moment, which saves PostgreSQL a BEGIN and a COMMIT."""
        return await self._inline_else(self.store.read_loosely, lambda db: query(db, *args, **kwargs))

    async def _inline_else(self, read: Callable[[Callable[[Connection], T]], T], query: Callable[[Connection], T]) -> T:
        if self._inline:
            with suppress(NeedsThread):
                return self._inline.read(query)
        return await run_on(self._readers, lambda: read(query))

    async def jot(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A faster `write`, for a few rows. They survive a crash of the server, and after `flush` a power cut too."""
        if self._inline:
            if self._writes_under_way:
                await run_on(self._writers, lambda: None)  # queue behind them
            if not self._scrubs_under_way:
                with suppress(NeedsThread):
                    return self._inline.write(lambda db: change(db, *args, **kwargs))
        return await self.write(change, *args, **kwargs)

    async def pen(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A `jot` that is on disk when this returns."""
        result = await self.jot(change, *args, **kwargs)
        await self.flush()
        return result

    def flush(self) -> Awaitable[object]:
        """Start putting all that has been jotted on disk. Await the result before acknowledging any of it."""
        return asyncio.wrap_future(self._flusher.submit(self._inline.flush)) if self._inline else asyncio.gather()

    def read_now(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return self.store.read(lambda db: query(db, *args, **kwargs))

    def write_now(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        result = self.store.write(lambda db: change(db, *args, **kwargs))
        if self._wiper:
            self._wiper.keep_log_short()
        return result

    async def scrub(self) -> None:
        """Take deleted rows out of the files too. No client can do that to PostgreSQL's."""
        if not (isinstance(self.store, Sqlite) and self._wiper):
            return
        await run_on(self._writers, self.store.ballast.take_on)  # the sweep comes here regularly
        deadline = time.monotonic() + SCRUB_SECONDS
        while not await self._try_to_scrub(self._wiper):
            if time.monotonic() > deadline:
                raise Unavailable("A long reader of the database holds deleted rows on disk. Try again shortly.")
            await asyncio.sleep(1)  # a backup may read for minutes, and turns must go on meanwhile

    async def _try_to_scrub(self, wiper: Wiper) -> bool:
        self._scrubs_under_way += 1
        try:
            return await run_on(self._writers, wiper.scrub)
        finally:
            self._scrubs_under_way -= 1

    def close(self) -> None:
        self._readers.shutdown()
        self._writers.shutdown()
        self._flusher.shutdown()
        if self._wiper:
            self._wiper.keep_log_short(above=0)  # the last connection to close would checkpoint without wiping
        if self._inline:
            self._inline.close()
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def run_on(threads: Executor, transaction: Callable[[], T]) -> T:
    began = time.monotonic()
    while True:
        try:
            return await asyncio.wrap_future(threads.submit(transaction))
        except Unreachable:
            if time.monotonic() - began >= _patience.get():
                raise
            await asyncio.sleep(0.25)
