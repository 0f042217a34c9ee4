"""Transactions for async code: each is one plain function, run on a thread."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from pydantic_core import from_json, to_json
from sqlalchemy import URL, Connection, create_engine, event, exc

from innkeep.db.schema import upgrade
from innkeep.errors import Conflict, OutOfSpace, Unavailable

P = ParamSpec("P")
T = TypeVar("T")

DATABASE_FILE = "innkeep.db"
READERS = 4


class Database:
    """Writes are serialised, so a transaction may check and then change without locking rows itself.

    A transaction's function must do nothing but query: it runs on another thread, and may be run again.
    """

    def __init__(self, data: Path) -> None:
        # Others may pass through the folder to reach ca.pem, and can read nothing else.
        data.mkdir(mode=0o711, parents=True, exist_ok=True)
        file = data / DATABASE_FILE
        if not file.exists():
            file.touch(mode=0o600)
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": 30, "isolation_level": None},
            pool_size=READERS + 1,
            hide_parameters=True,
            json_serializer=lambda value: to_json(value).decode(),
            json_deserializer=from_json,
        )
        event.listen(self.engine, "connect", _configure)
        self._readers = ThreadPoolExecutor(READERS, "db-read")
        self._writer = ThreadPoolExecutor(1, "db-write")
        self.write_now(upgrade)

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` on one consistent snapshot."""
        return await asyncio.wrap_future(self._readers.submit(lambda: self.read_now(query, *args, **kwargs)))

    async def write(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `change` whole or not at all. It is on disk when this returns."""
        return await asyncio.wrap_future(self._writer.submit(lambda: self.write_now(change, *args, **kwargs)))

    def read_now(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        with self._transaction("BEGIN") as connection:
            return query(connection, *args, **kwargs)

    def write_now(self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        with self._transaction("BEGIN IMMEDIATE") as connection:
            return change(connection, *args, **kwargs)

    async def scrub(self) -> None:
        """Take deleted rows out of the files too: the write-ahead log holds their pages until it is emptied."""
        await asyncio.wrap_future(self._writer.submit(self._empty_log))

    def close(self) -> None:
        self._readers.shutdown()
        self._writer.shutdown()
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _empty_log(self) -> None:
        with self.engine.connect() as connection:
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise Unavailable("A long reader of the database holds deleted rows on disk. Try again shortly.")

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except exc.DBAPIError as error:
            match getattr(error.orig, "sqlite_errorcode", None):
                case sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY:
                    raise Conflict("What this belongs to was deleted while the request ran.", code="deleted") from None
                case sqlite3.SQLITE_FULL:
                    raise OutOfSpace("The server's disk is full. Nothing was stored.") from None
                case sqlite3.SQLITE_BUSY:
                    raise Unavailable("The database is locked by another process. Try again shortly.") from None
            raise


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
