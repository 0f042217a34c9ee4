"""Many streams over one connection. Neither end can make the other buffer more than a window for each."""

import asyncio
import itertools
import json
import struct
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Self

CHUNK_BYTES = 64 * 1024
WINDOW_BYTES = 4 * CHUNK_BYTES
MAX_STREAMS = 512
MAX_MESSAGE_BYTES = 32 << 20
SILENCE_SECONDS = 40

_FRAME = struct.Struct("!QBI")  # stream, kind, size
_LENGTH = struct.Struct("!I")
_OPEN, _DATA, _CREDIT, _END, _CLOSE, _PING = range(6)


class Stream:
    def __init__(self, tunnel: "Tunnel", number: int) -> None:
        self._tunnel, self._number = tunnel, number
        self._received = bytearray()
        self._credit, self._owed, self._ended = WINDOW_BYTES, 0, False
        self._changed = asyncio.Event()
        self.closed = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def read(self, most: int = CHUNK_BYTES) -> bytes:
        """Empty at the end. A stream that was broken off raises, so half a file is never taken for a whole one."""
        await self._until(lambda: bool(self._received) or self._ended)
        data = bytes(self._received[:most])
        del self._received[:most]
        self._owed += len(data)
        if self._owed >= CHUNK_BYTES:
            self._tunnel.post(self._number, _CREDIT, size=self._owed)
            self._owed = 0
        return data

    async def chunks(self) -> AsyncIterator[bytes]:
        while chunk := await self.read():
            yield chunk

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            await self._until(lambda: self._credit > 0 and not self.closed.is_set())
            size = min(len(rest), self._credit, CHUNK_BYTES)
            self._credit -= size
            self._tunnel.post(self._number, _DATA, rest[:size], size)
            rest = rest[size:]
            await self._tunnel.drain()

    async def send(self, **message: Any) -> None:
        text = json.dumps(message).encode()
        await self.write(_LENGTH.pack(len(text)) + text)

    async def receive(self, most: int = MAX_MESSAGE_BYTES) -> dict[str, Any]:
        (size,) = _LENGTH.unpack(await self._exactly(_LENGTH.size))
        with suppress(ValueError, RecursionError):
            if size <= most and isinstance(message := json.loads(await self._exactly(size)), dict):
                return message
        raise ConnectionError("a message was too large or malformed")

    def end(self) -> None:
        """No more will be written."""
        self._tunnel.post(self._number, _END)

    def close(self) -> None:
        if not self.closed.is_set():
            self._tunnel.post(self._number, _CLOSE)
            self.take(_CLOSE)

    def take(self, kind: int, data: bytes = b"", size: int = 0) -> None:
        if len(self._received) + len(data) > WINDOW_BYTES:
            raise ConnectionError("the other end overran its window")
        self._received += data
        if kind == _CREDIT:
            self._credit += size
        elif kind == _END:
            self._ended = True
        elif kind == _CLOSE:
            self.closed.set()
            self._tunnel.streams.pop(self._number, None)
        self._changed.set()

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            if self.closed.is_set():
                raise ConnectionResetError("the stream was broken off")
            self._changed.clear()
            await self._changed.wait()

    async def _exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (piece := await self.read(size - len(data))):
                raise ConnectionResetError("the stream ended early")
            data += piece
        return bytes(data)


class Tunnel:
    """`serve` is given each stream that the other end opens. The two ends differ in `dialled`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, dialled: bool) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count(1 + dialled, 2)
        self._serving: set[asyncio.Task[None]] = set()
        self._quiet_beats = 0
        self.streams: dict[int, Stream] = {}
        self.serve: Callable[[Stream], Awaitable[None]] | None = None
        self.ended = asyncio.create_task(self._run())

    def open(self) -> Stream:
        if not self.alive:
            raise ConnectionResetError("the tunnel has closed")
        number = next(self._numbers)
        stream = self.streams[number] = Stream(self, number)
        self.post(number, _OPEN)
        return stream

    @property
    def alive(self) -> bool:
        return not self.ended.done() and not self._writer.is_closing()

    def close(self) -> None:
        self._writer.transport.abort()

    def post(self, number: int, kind: int, data: bytes | memoryview = b"", size: int = 0) -> None:
        if not self._writer.is_closing():
            self._writer.write(_FRAME.pack(number, kind, size) + data)

    async def drain(self) -> None:
        await self._writer.drain()

    async def _run(self) -> None:
        beating = asyncio.create_task(self._beat())
        try:
            with suppress(OSError, EOFError):
                while True:
                    await self._take_frame()
        finally:
            self.close()
            for stream in list(self.streams.values()):
                stream.take(_CLOSE)
            for task in (tasks := [beating, *self._serving]):
                task.cancel()
            await asyncio.wait(tasks)

    async def _take_frame(self) -> None:
        number, kind, size = _FRAME.unpack(await self._reader.readexactly(_FRAME.size))
        if kind == _DATA and size > CHUNK_BYTES:
            raise ConnectionError("a frame was too large")
        if self._writer.transport.get_write_buffer_size() > MAX_STREAMS * WINDOW_BYTES:
            raise ConnectionError("the other end does not read")
        data = await self._reader.readexactly(size) if kind == _DATA else b""
        self._quiet_beats = 0
        if stream := self.streams.get(number):
            stream.take(kind, data, size)
        elif kind == _OPEN:
            stream = self.streams[number] = Stream(self, number)
            if self.serve is None or len(self._serving) >= MAX_STREAMS:
                stream.close()
                return
            self._serving.add(task := asyncio.create_task(_served(self.serve, stream)))
            task.add_done_callback(self._serving.discard)

    async def _beat(self) -> None:
        """Beats are counted, not timed, so that an end that was itself held up does not blame the other."""
        while self._quiet_beats < 4:
            await asyncio.sleep(SILENCE_SECONDS / 4)
            self._quiet_beats += 1
            self.post(0, _PING)
        self.close()


async def _served(serve: Callable[[Stream], Awaitable[None]], stream: Stream) -> None:
    with stream, suppress(OSError):
        await serve(stream)


async def splice(stream: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Join a stream to a local connection until both directions have ended, then close the two."""

    async def outward() -> None:
        with suppress(OSError):
            while data := await reader.read(CHUNK_BYTES):
                await stream.write(data)
        stream.end()

    endings = [asyncio.create_task(outward()), asyncio.create_task(stream.closed.wait())]
    try:
        with suppress(OSError, RuntimeError):  # uvloop raises the latter for a transport that has closed.
            async for data in stream.chunks():
                writer.write(data)
                await writer.drain()
            writer.write_eof()
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for ending in endings:
            ending.cancel()
        stream.close()
        writer.close()
