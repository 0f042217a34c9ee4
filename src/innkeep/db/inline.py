"""Small SQLite transactions, run right on the event loop: handing one to a thread costs more than it does.

Nothing here waits for a lock or for the disk, and a transaction that turns out not to be small is abandoned.
"""

import os
import sqlite3
from collections.abc import Callable
from functools import cached_property

from sqlalchemy import Connection, exc

from innkeep.db.sqlite import Sqlite, refusal_for
from innkeep.db.store import T

# In thousands of SQLite's instructions: about a millisecond, or some hundreds of rows.
BUDGET = 10
WRITES_BETWEEN_CHECKPOINTS = 64


class NeedsThread(Exception):
    """Nothing was done. Run the transaction in the ordinary way."""


class Inline:
    def __init__(self, store: Sqlite) -> None:
        self._engine = store.engine
        self._budget = self._writes = 0
        self._log: int | None = None

    def read(self, work: Callable[[Connection], T]) -> T:
        return self._transact("BEGIN", work)

    def write(self, work: Callable[[Connection], T]) -> T:
        """The change is in the write-ahead log, which may not be on disk until `flush`."""
        self._writes += 1
        if self._writes % WRITES_BETWEEN_CHECKPOINTS == 0:
            raise NeedsThread  # only an ordinary commit moves the log into the database, and so keeps it short
        return self._transact("BEGIN IMMEDIATE", work)

    def flush(self) -> None:
        """This blocks."""
        if self._log is not None:
            os.fdatasync(self._log)

    def close(self) -> None:
        if connection := vars(self).pop("_connection", None):
            connection.close()
        if self._log is not None:
            os.close(self._log)  # SQLite holds no lock on the log's file, so this releases none
            self._log = None

    @cached_property
    def _connection(self) -> Connection:
        connection = self._engine.connect()
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        connection.detach()
        for pragma in ("synchronous = NORMAL", "busy_timeout = 0", "wal_autocheckpoint = 0"):
            driver.execute(f"PRAGMA {pragma}")
        driver.set_progress_handler(self._is_over_budget, 1000)
        # SQLite deletes the log only as its last connection closes. This one counts from its first read.
        driver.execute("PRAGMA user_version").fetchall()
        self._driver, self._log = driver, os.open(f"{self._engine.url.database}-wal", os.O_RDONLY)
        return connection

    def _is_over_budget(self) -> bool:
        """True only once, so that the rollback is not interrupted too."""
        self._budget -= 1
        return self._budget == 0

    def _transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        try:
            connection = self._connection
            with self._driver:  # which commits, or rolls back
                self._driver.execute(begin)
                self._budget = BUDGET
                try:
                    return work(connection)
                finally:
                    self._budget = 0
        except (exc.DBAPIError, sqlite3.Error) as error:
            code = getattr(getattr(error, "orig", error), "sqlite_errorcode", 0)
            if code & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_INTERRUPT):
                raise NeedsThread from None
            if refusal := refusal_for(code):
                raise refusal from None
            raise
