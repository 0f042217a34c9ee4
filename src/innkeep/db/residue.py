"""Wipes the stale copies of rows that SQLite leaves inside live pages.

When SQLite rebalances a tree, moved rows stay behind in the unused middle of their old page, and `secure_delete` never
finds them. VACUUM would, at the cost of the whole database. But only a page that was written can gain such a copy, and
the write-ahead log lists those. So every checkpoint is made here, and zeroes the unused middle of the pages it moved.
A crash cannot harm the file: SQLite reads nothing from the bytes that change, so a page is valid before and after.
The layouts are those of https://www.sqlite.org/fileformat2.html.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import event
from sqlalchemy.pool import ConnectionPoolEntry

from innkeep.db.sqlite import Sqlite, refusal_for

LOG_BYTES = 4 << 20
_WAIT_SECONDS = 0.5
_FILE_HEADER, _LOG_HEADER, _FRAME_HEADER = 100, 32, 24
_TREE_PAGE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}
# Other pages start with a page number, whose first byte is no tree page's type while there are fewer pages than this.
_MOST_PAGES = 2 << 24
_RESERVED_BYTES_AT, _LOCK_BYTES_AT = 20, 1 << 30

# Closing any descriptor of a file drops all of the process's locks on it, SQLite's too, so these are never closed.
_descriptors: dict[tuple[int, int], int] = {}


class Wiper:
    def __init__(self, store: Sqlite) -> None:
        self._file, self._log = Path(str(store.engine.url.database)), Path(f"{store.engine.url.database}-wal")
        event.listen(store.engine, "checkout", _leave_checkpoints_to_us)

    def keep_log_short(self, above: int = LOG_BYTES) -> None:
        """If it fails, the log keeps its pages for the next time."""
        with suppress(sqlite3.Error, OSError):
            if self._log.stat().st_size > above:
                self._checkpoint(wait_for_readers=False)

    def scrub(self) -> bool:
        """Leave no deleted row in either file. Nothing in this process may write meanwhile.

        False if a reader or another process's write is in the way. Every writer waits with this, so it waits little.
        """
        try:
            with closing(self._connect()) as emptier:
                return self._checkpoint(wait_for_readers=True) and _run_checkpoint(emptier, "TRUNCATE")
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                return False
            raise refusal_for(error.sqlite_errorcode) or error from None

    def _checkpoint(self, *, wait_for_readers: bool) -> bool:
        with closing(self._connect()) as guard, closing(self._connect()) as mover:
            # With the log moved whole and writers locked out, no process can change the file, or start the log afresh.
            guard.execute("BEGIN IMMEDIATE")
            deadline = time.monotonic() + _WAIT_SECONDS
            while not _run_checkpoint(mover, "PASSIVE"):
                if not wait_for_readers or time.monotonic() > deadline:
                    return False
                time.sleep(0.005)
            size, pages, auto_vacuum = (
                guard.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_size", "page_count", "auto_vacuum")
            )
            if pages < _MOST_PAGES:
                file = _descriptor(self._file)
                written = self._logged(size) - (_pointer_maps(file, size, pages) if auto_vacuum else set())
                if sum(_wipe(file, number, size) for number in written if 0 < number <= pages):
                    os.fsync(file)
            return True

    def _logged(self, page_size: int) -> set[int]:
        with self._log.open("rb") as log:
            frames = range(_LOG_HEADER, os.fstat(log.fileno()).st_size, _FRAME_HEADER + page_size)
            return {int.from_bytes(os.pread(log.fileno(), 4, frame)) for frame in frames}

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._file, timeout=_WAIT_SECONDS, isolation_level=None)


def _run_checkpoint(connection: sqlite3.Connection, mode: str) -> bool:
    busy, logged, moved = connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
    return not busy and bool(logged == moved)


def _pointer_maps(file: int, size: int, pages: int) -> set[int]:
    """Pages that exist only if an operator has turned auto_vacuum on. Their first byte can be a tree page's type."""
    entries = (size - os.pread(file, 1, _RESERVED_BYTES_AT)[0]) // 5
    lock_page = _LOCK_BYTES_AT // size + 1
    return {number + (number == lock_page) for number in range(2, pages + 1, entries + 1)}


def _wipe(file: int, number: int, size: int) -> bool:
    """Zero what lies between a tree page's cell pointers and its cells. True if anything was there."""
    offset, at = (number - 1) * size, _FILE_HEADER if number == 1 else 0
    page = os.pread(file, size, offset)
    if page[at] not in _TREE_PAGE_HEADERS:
        return False
    start = at + _TREE_PAGE_HEADERS[page[at]] + 2 * int.from_bytes(page[at + 3 : at + 5])
    end = int.from_bytes(page[at + 5 : at + 7]) or size
    if start >= end or page.count(0, start, end) == end - start:
        return False
    os.pwrite(file, bytes(end - start), offset + start)
    return True


def _descriptor(file: Path) -> int:
    status = file.stat()
    if (status.st_dev, status.st_ino) not in _descriptors:
        _descriptors[status.st_dev, status.st_ino] = os.open(file, os.O_RDWR)
    return _descriptors[status.st_dev, status.st_ino]


def _leave_checkpoints_to_us(connection: sqlite3.Connection, record: ConnectionPoolEntry, _: object) -> None:
    if not record.info.get("wiped"):
        record.info["wiped"] = True
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
