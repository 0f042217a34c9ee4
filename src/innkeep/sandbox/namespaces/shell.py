"""A sandbox that exists but belongs to no session yet: only its first process runs, waiting for an order."""

import asyncio
import os
import signal
import socket
import struct
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from innkeep.sandbox.interface import DEPENDENCIES, LogStream, SandboxError
from innkeep.sandbox.namespaces.bubblewrap import Bubblewrap, Command
from innkeep.sandbox.namespaces.guest import messages
from innkeep.sandbox.namespaces.view import GUEST_PACKAGE, GUEST_PATH, View
from innkeep.sandbox.output import readable

_CREDENTIALS = struct.Struct("iII")
_GREETING_SECONDS = 60


def channel_pair() -> tuple[socket.socket, socket.socket]:
    """The server's end and the sandbox's."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    return ours, theirs


def guest_command(module: str, channel: socket.socket, *flags: str) -> list[str]:
    start = (
        f"import socket, sys; sys.path.append({GUEST_PATH!r}); from {GUEST_PACKAGE}.{module} import main; "
        f"sys.path.pop(); main(socket.socket(fileno={channel.fileno()}))"
    )
    return [f"{DEPENDENCIES}/bin/python", *flags, "-c", start]


class LastWords:
    """A log that keeps only enough to explain a failure."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=3)

    def __call__(self, stream: LogStream, line: str) -> None:
        if stream == "stderr":
            self._lines.append(line[:300])

    def __str__(self) -> str:
        return " ".join(self._lines) or "no message"


class Shell:
    def __init__(self, channel: socket.socket, pid: int) -> None:
        self.pid = pid
        self.bubblewrap: Bubblewrap | None = None
        """Set if it was started for this sandbox alone, in which case the session's files are already mounted."""
        self._channel = channel
        self._pidfd: int | None = os.pidfd_open(pid)

    @classmethod
    async def greeted(cls, channel: socket.socket) -> "Shell":
        """Wait for the first process to speak; the kernel says which it is. Raises EOFError if it never does."""
        try:
            await readable(channel.fileno())
            greeting, ancillary, _, _ = channel.recvmsg(16, socket.CMSG_SPACE(_CREDENTIALS.size))
            if greeting != b"hello":
                raise EOFError
            return cls(channel, _CREDENTIALS.unpack(ancillary[0][2])[0])
        except BaseException:
            channel.close()
            raise

    @staticmethod
    def channel() -> tuple[socket.socket, socket.socket]:
        ours, theirs = channel_pair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        return ours, theirs

    @classmethod
    async def cold(cls, view: View) -> "Shell":
        ours, theirs = cls.channel()
        last_words = LastWords()
        with theirs:
            arguments = guest_command("cold", theirs, "-I", "-S", "-B")
            try:
                command = Command(view, arguments, descriptors=[theirs.fileno()], is_init=True)
                bubblewrap = await Bubblewrap.start(command, last_words)
            except BaseException:
                ours.close()
                raise
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                shell = await cls.greeted(ours)
        except BaseException as error:
            await bubblewrap.kill()
            if isinstance(error, EOFError | OSError):
                raise SandboxError(
                    f"The sandbox did not start ({last_words}). Run `innkeep doctor`, and check that every user may "
                    "read the files of the agent's Python."
                ) from None
            raise
        shell.bubblewrap = bubblewrap
        return shell

    async def order(self, order: Any, fds: Sequence[int]) -> None:
        """Return once the agent's process exists."""
        messages.send(self._channel, order, fds)
        async with asyncio.timeout(_GREETING_SECONDS):
            await readable(self._channel.fileno())
        if self._channel.recv(16) != b"running":
            raise ProcessLookupError("its first process ended")

    def signal(self, number: signal.Signals) -> None:
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, number)

    async def ended(self) -> int | None:
        """Wait until no process is left. Return the agent's exit code, unless it was killed with its sandbox."""
        assert self._pidfd is not None
        await readable(self._pidfd)
        os.close(self._pidfd)
        self._pidfd = None
        if self.bubblewrap:
            await self.bubblewrap.wait()
        with self._channel, suppress(OSError, ValueError):
            return int(self._channel.recv(16))
        return None

    async def discard(self) -> None:
        self.signal(signal.SIGKILL)
        await self.ended()
