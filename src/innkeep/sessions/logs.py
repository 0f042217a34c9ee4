"""A session's log: what its agent printed, and what the platform has to tell its developer."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from pydantic_core import to_json

from innkeep.sandbox.interface import LogStream

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 0.05
POLL_SECONDS = 0.1
FOLLOW_QUIET_SECONDS = 120
FOLLOW_TOTAL_SECONDS = 1800


class LogWriter:
    """Writes JSON lines to a file and, when that holds half the cap, makes it the older of two."""

    def __init__(self, current: Path, older: Path, cap_bytes: int) -> None:
        self._current, self._older, self._half_cap = current, older, cap_bytes // 2
        self._pending = bytearray()
        self._closed = False

    def __call__(self, stream: LogStream, message: str) -> None:
        if self._closed:
            return
        if not self._pending:
            asyncio.get_running_loop().call_later(FLUSH_SECONDS, self.flush)
        self._pending += to_json({"timestamp": datetime.now(UTC), "stream": stream, "message": message}) + b"\n"
        if len(self._pending) > 1 << 16:
            self.flush()

    def flush(self) -> None:
        lines, self._pending = self._pending, bytearray()
        if not lines:
            return
        try:
            with self._current.open("ab") as file:
                file.write(lines)
                if file.tell() >= self._half_cap:
                    self._current.replace(self._older)
        except OSError as error:
            logger.warning("session log lines dropped", extra={"cause": error.strerror})

    def close(self) -> None:
        """Later lines are dropped: the session may be deleted by then, and they would bring its log back."""
        self.flush()
        self._closed = True


class SessionLogs:
    def __init__(self, data: Path, cap_bytes: int) -> None:
        self.folder, self._cap_bytes = data / "logs", cap_bytes
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def paths(self, key: str) -> tuple[Path, Path]:
        """The current file, and the older one."""
        return self.folder / f"{key}.jsonl", self.folder / f"{key}.older.jsonl"

    def writer(self, key: str) -> LogWriter:
        return LogWriter(*self.paths(key), self._cap_bytes)

    def size(self, key: str) -> int:
        total = 0
        for path in self.paths(key):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def remove(self, key: str) -> None:
        for path in self.paths(key):
            path.unlink(missing_ok=True)

    async def follow(self, key: str, is_running: Callable[[], bool]) -> AsyncIterator[list[bytes]]:
        """The lines kept so far, then new ones for as long as the sandbox runs."""
        current, older = self.paths(key)
        began = heard = time.monotonic()
        with ExitStack() as stack:
            files = [file for path in (older, current) if (file := _open(path))]
            stack.callback(lambda: [file.close() for file in files])
            while True:
                running = is_running()
                if not any(_is_at(file, current) for file in files) and (fresh := _open(current)):
                    files.append(fresh)
                for file in list(files):
                    while lines := file.readlines(1 << 16):
                        heard = time.monotonic()
                        yield lines
                    if file is not files[-1]:
                        files.remove(file)
                        file.close()
                now = time.monotonic()
                if not running or now - heard > FOLLOW_QUIET_SECONDS or now - began > FOLLOW_TOTAL_SECONDS:
                    return
                await asyncio.sleep(POLL_SECONDS)


def _open(path: Path) -> BinaryIO | None:
    with suppress(FileNotFoundError):
        return path.open("rb")
    return None


def _is_at(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False
