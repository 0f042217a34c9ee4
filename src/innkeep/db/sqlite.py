"""The embedded engine: one file, and one writer at a time."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, exc

from innkeep.db.ballast import Ballast
from innkeep.db.schema import upgrade
from innkeep.db.store import ENGINE_OPTIONS, T, parent_deleted
from innkeep.errors import OutOfSpace, Refusal, Unavailable

DATABASE_FILE = "innkeep.db"


class Sqlite:
    readers, writers = 4, 1

    def __init__(self, file: Path) -> None:
        if not file.exists():
            file.touch(mode=0o600)
        self.ballast = Ballast(file.with_name("ballast"))
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": 30, "isolation_level": None},
            pool_size=self.readers + self.writers,
            **ENGINE_OPTIONS,
        )
        event.listen(self.engine, "connect", _configure)
        self.write(upgrade)

    def read(self, work: Callable[[Connection], T]) -> T:
        return self._transact("BEGIN", work)

    read_loosely = read

    def write(self, work: Callable[[Connection], T]) -> T:
        return self._transact("BEGIN IMMEDIATE", work)

    def scrub(self) -> None:
        """The write-ahead log holds the pages of deleted rows until it is emptied."""
        with self.engine.connect() as connection:
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise Unavailable("A long reader of the database holds deleted rows on disk. Try again shortly.")

    def _transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(begin)
                return work(connection)
        except exc.DBAPIError as error:
            if refusal := refusal_for(getattr(error.orig, "sqlite_errorcode", 0)):
                raise refusal from None
            raise


def refusal_for(code: int) -> Refusal | None:
    match code:
        case sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY:
            return parent_deleted()
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR_SHMSIZE:
            return OutOfSpace("The server's disk is full. Nothing was stored.")
        case sqlite3.SQLITE_BUSY:
            return Unavailable("The database is locked by another process. Try again shortly.")
    return None


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
