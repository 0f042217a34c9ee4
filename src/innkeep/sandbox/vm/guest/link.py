"""A machine's only wire: notes and many byte streams, over one virtual serial port.

Both ends run this code. The host's end trusts nothing that it reads, and never holds more than a window of a stream.
"""

import json
import os
import select
import socket
import struct
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

HEADER = struct.Struct("!BIQ")
NOTE, OPEN, DATA, CREDIT, END, RESET = range(6)
"""The header is a kind, a stream and a number: a length for NOTE and DATA, a port for OPEN, bytes for CREDIT."""
STDOUT, STDERR = 1, 2
WINDOW_BYTES = 256 * 1024
MAX_NOTE_BYTES = 16 * 1024 * 1024
MAX_STREAMS = 1024
_CHUNK_BYTES = 32 * 1024
_BACKLOG_BYTES = 1024 * 1024


class BrokenLink(Exception):
    """The other end has gone, or has broken the protocol."""


class _Stream:
    def __init__(self, fd: int, connection: socket.socket | None, *, reads: bool, writes: bool) -> None:
        os.set_blocking(fd, False)
        self.fd, self.connection, self.reads, self.writes = fd, connection, reads, writes
        self.credit, self.owed = WINDOW_BYTES, 0
        self.pending = bytearray()
        self.ending = False


class Link:
    def __init__(self, fd: int, *, is_host: bool, ports: Collection[int] = ()) -> None:
        os.set_blocking(fd, False)
        self.ports = ports
        """Those on this side's loopback that the other side may reach."""
        self.notes: deque[Any] = deque()
        self.watched: dict[int, Callable[[], object]] = {}
        self._fd, self._last_stream = fd, STDERR + is_host
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._streams: dict[int, _Stream] = {}

    @property
    def flushed(self) -> bool:
        return not self._outgoing and not any(stream.pending for stream in self._streams.values())

    @property
    def reading(self) -> bool:
        return any(stream.reads for stream in self._streams.values())

    def say(self, **note: Any) -> None:
        body = json.dumps(note).encode()
        self._send(NOTE, 0, len(body), body)

    def hear(self) -> Any:
        while not self.notes:
            self.step()
        return self.notes.popleft()

    def flush(self) -> None:
        while self._outgoing:
            self.step()

    def carry(self, number: int, fd: int, *, outwards: bool) -> None:
        """One end of a one-way stream that both sides know by its number."""
        self._streams[number] = _Stream(fd, None, reads=outwards, writes=not outwards)

    def forward(self, port: int) -> None:
        """Connections to this port on our loopback lead to the same port on theirs."""
        listener = socket.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen(MAX_STREAMS)
        listener.setblocking(False)
        self.watched[listener.fileno()] = partial(self._accept, listener, port)

    def step(self, seconds: float | None = None) -> None:
        """Wait for something to happen, and deal with it."""
        poll, has_room = select.poll(), len(self._outgoing) < _BACKLOG_BYTES
        poll.register(self._fd, select.POLLIN | (select.POLLOUT if self._outgoing else 0))
        for fd in self.watched:
            poll.register(fd, select.POLLIN)
        wanted = {}
        for number, stream in self._streams.items():
            events = select.POLLIN if stream.reads and stream.credit and has_room else 0
            if events := events | (select.POLLOUT if stream.pending else 0):
                poll.register(stream.fd, events)
                wanted[stream.fd] = number, events
        ready = dict(poll.poll(None if seconds is None else seconds * 1000))
        for fd in ready.keys() & wanted.keys():
            self._move(*wanted[fd])
        for fd in ready.keys() & self.watched.keys():
            self.watched[fd]()
        try:
            if ready.get(self._fd, 0) & ~select.POLLOUT:
                self._receive()
            with suppress(BlockingIOError):
                while self._outgoing:
                    del self._outgoing[: os.write(self._fd, self._outgoing[:_CHUNK_BYTES])]
        except ConnectionError:
            raise BrokenLink("it closed its link") from None

    def _send(self, kind: int, stream: int, number: int = 0, body: bytes = b"") -> None:
        self._outgoing += HEADER.pack(kind, stream, number) + body

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            connection, _ = listener.accept()
            self._last_stream += 2  # Each side numbers its own: one odd, the other even.
            self._add(self._last_stream, connection)
            self._send(OPEN, self._last_stream, port)

    def _connect(self, number: int, port: int) -> None:
        if port in self.ports and len(self._streams) < MAX_STREAMS:
            with suppress(OSError):
                connection = socket.socket()
                self._add(number, connection)
                connection.connect_ex(("127.0.0.1", port))  # A refusal shows when it is first read.
                return
        self._send(RESET, number)

    def _add(self, number: int, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._streams[number] = _Stream(connection.fileno(), connection, reads=True, writes=True)

    def _receive(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(64):  # A guest's port gives a page at a time.
                if not (data := os.read(self._fd, _CHUNK_BYTES)):
                    raise BrokenLink("it closed its link")
                self._incoming += data
                self._parse()

    def _parse(self) -> None:
        while len(self._incoming) >= HEADER.size:
            kind, stream, number = HEADER.unpack_from(self._incoming)
            length = number if kind in (NOTE, DATA) else 0
            if kind > RESET or length > MAX_NOTE_BYTES:
                raise BrokenLink("it sent a malformed frame")
            if len(self._incoming) < HEADER.size + length:
                return
            body = self._incoming[HEADER.size : HEADER.size + length]
            del self._incoming[: HEADER.size + length]
            self._handle(kind, stream, number, body)

    def _handle(self, kind: int, number: int, amount: int, body: bytearray) -> None:
        stream = self._streams.get(number)
        if kind == NOTE:
            try:
                self.notes.append(dict(json.loads(body)))
            except (ValueError, TypeError, RecursionError):
                raise BrokenLink("it sent a malformed note") from None
        elif kind == OPEN and not stream:
            self._connect(number, amount)
        elif not stream:
            return  # It was closed while this was on its way.
        elif kind == DATA and stream.writes and len(stream.pending) + len(body) <= WINDOW_BYTES:
            stream.pending += body
            self._move(number, select.POLLOUT)
        elif kind == CREDIT:
            stream.credit += amount
        elif kind == END:
            stream.ending = True
            self._move(number, select.POLLOUT)
        elif kind == RESET:
            # What it sent first, such as an early error answer, is still delivered.
            stream.reads, stream.ending = False, True
            self._move(number, select.POLLOUT)
        else:
            raise BrokenLink("it misused a stream")

    def _move(self, number: int, events: int) -> None:
        stream = self._streams[number]
        try:
            if events & select.POLLIN:
                self._read(number, stream)
            if events & select.POLLOUT:
                self._write(number, stream)
        except OSError:
            stream.reads = stream.writes = False
            self._send(RESET, number)
        if not stream.reads and not stream.writes:
            del self._streams[number]
            if stream.connection:
                stream.connection.close()

    def _read(self, number: int, stream: _Stream) -> None:
        with suppress(BlockingIOError):
            if data := os.read(stream.fd, min(stream.credit, _CHUNK_BYTES)):
                stream.credit -= len(data)
                self._send(DATA, number, len(data), data)
            else:
                stream.reads = False
                self._send(END, number)

    def _write(self, number: int, stream: _Stream) -> None:
        with suppress(BlockingIOError):
            if stream.pending:
                del stream.pending[: (written := os.write(stream.fd, stream.pending))]
                stream.owed += written
        if stream.owed >= WINDOW_BYTES // 4:
            self._send(CREDIT, number, stream.owed)
            stream.owed = 0
        if stream.ending and stream.writes and not stream.pending:
            stream.writes = False
            if stream.connection:
                stream.connection.shutdown(socket.SHUT_WR)
