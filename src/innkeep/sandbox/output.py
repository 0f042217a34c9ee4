"""Turns a process's output into log lines, at a cost to the server that the process cannot raise."""

import asyncio
import os
import time

from innkeep.sandbox.interface import Log, LogStream

MAX_LINE_BYTES = 16 * 1024
BYTES_PER_SECOND = 2 * 1024 * 1024
# A line costs far more to handle than a byte, so it is charged as this many.
_LINE_COST = 400
_READ_BYTES = 64 * 1024
_FLOOD_PAUSE_SECONDS = 0.001
# A turn prints a dozen lines. Letting them gather wakes the server once and not for each.
_TRICKLE_BYTES, _GATHER_SECONDS = 4096, 0.02


class Lines:
    """Splits bytes into lines. Past a second's allowance it keeps only the end, where a crash would be explained."""

    def __init__(self, stream: LogStream, log: Log) -> None:
        self._stream: LogStream = stream
        self._log = log
        self._pending = b""
        self._allowance = BYTES_PER_SECOND
        self._renewed_at = time.monotonic()
        self._dropped = 0
        self._renewal: asyncio.TimerHandle | None = None

    @property
    def flooded(self) -> bool:
        return self._renewal is not None

    def feed(self, data: bytes) -> None:
        self._pending += data
        if not self.flooded:
            if time.monotonic() - self._renewed_at >= 1:
                self._renew()
            self._emit_whole_lines()
        if self.flooded and len(self._pending) > MAX_LINE_BYTES // 4:
            self._dropped += len(self._pending) - MAX_LINE_BYTES // 4
            self._pending = self._pending[-MAX_LINE_BYTES // 4 :]

    def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            self._end_flood()
        if self._pending:
            self._emit(self._pending)
            self._pending = b""

    def _emit_whole_lines(self) -> None:
        data, start = self._pending, 0
        while self._allowance > 0:
            end = data.find(b"\n", start, start + MAX_LINE_BYTES + 1)
            if end < 0 and len(data) - start <= MAX_LINE_BYTES:
                break
            line = data[start:end] if end >= 0 else data[start : start + MAX_LINE_BYTES]
            start += len(line) + (end >= 0)
            self._allowance -= len(line) + _LINE_COST
            self._emit(line)
        else:
            self._renewal = asyncio.get_running_loop().call_later(1, self._end_flood)
        self._pending = data[start:]

    def _emit(self, line: bytes) -> None:
        self._log(self._stream, line.removesuffix(b"\r").decode(errors="replace"))

    def _renew(self) -> None:
        self._allowance, self._renewed_at = BYTES_PER_SECOND, time.monotonic()

    def _end_flood(self) -> None:
        if self._dropped:
            self._log("status", f"{self._dropped} bytes of {self._stream} were left out: it came too fast. Log less.")
        self._renewal, self._dropped = None, 0
        self._renew()
        self._emit_whole_lines()


async def log_pipe(pipe: int, stream: LogStream, log: Log) -> None:
    """Log what comes out of `pipe` until its last writer has gone, then close it."""
    lines = Lines(stream, log)
    os.set_blocking(pipe, False)
    try:
        while True:
            await readable(pipe)
            if not (data := os.read(pipe, _READ_BYTES)):
                return
            lines.feed(data)
            if lines.flooded:
                await asyncio.sleep(_FLOOD_PAUSE_SECONDS)
            elif len(data) < _TRICKLE_BYTES:
                await asyncio.sleep(_GATHER_SECONDS)
    finally:
        os.close(pipe)
        lines.close()


async def readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)
