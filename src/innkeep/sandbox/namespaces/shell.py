"""A sandbox that exists but belongs to no session yet: only its first process runs, waiting for an order."""

import asyncio
import os
import signal
import socket
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from innkeep.sandbox.interface import Limits, LogStream, SandboxError
from innkeep.sandbox.namespaces import confinement
from innkeep.sandbox.namespaces.bubblewrap import Bubblewrap, Command
from innkeep.sandbox.namespaces.cgroups import Cgroup
from innkeep.sandbox.namespaces.guest import messages
from innkeep.sandbox.namespaces.mounts import change_root, mount_into
from innkeep.sandbox.namespaces.view import CODE_PYTHON, GUEST_PACKAGE, GUEST_PATH, View
from innkeep.sandbox.output import readable

_CREDENTIALS = struct.Struct("iII")
_ANSWER_SECONDS = 60


def channel_pair() -> tuple[socket.socket, socket.socket]:
    """The server's end and the sandbox's."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setblocking(False)
    return ours, theirs


def guest_command(module: str, channel_fd: int, flags: Sequence[str], python: str = CODE_PYTHON) -> list[str]:
    start = (
        f"import sys; sys.path[:] = [*filter(None, sys.path), {GUEST_PATH!r}]; import socket; "
        f"from {GUEST_PACKAGE}.{module} import main; sys.path.pop(); main(socket.socket(fileno={channel_fd}))"
    )
    return [python, *flags, "-c", start]


class LastWords:
    """A log that keeps only enough to explain a failure."""

    def __init__(self) -> None:
        self._line = "no message"

    def __call__(self, stream: LogStream, line: str) -> None:
        if stream == "stderr" and line.strip():
            self._line = line[:300]

    def __str__(self) -> str:
        return self._line


class Shell:
    def __init__(self, cgroup: Cgroup) -> None:
        self.cgroup = cgroup
        self.pid = 0
        self._channel, self.far_end = channel_pair()
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._pidfd: int | None = None
        self._bubblewrap: Bubblewrap | None = None
        self._workdir = "."

    @classmethod
    async def cold(cls, view: View, limits: Limits, cgroup: Cgroup) -> "Shell":
        shell, last_words = cls(cgroup), LastWords()
        try:
            fd = shell.far_end.fileno()
            arguments = guest_command("cold", fd, ["-I", "-S", "-B"], view.python)
            command = Command(view, arguments, descriptors=[fd], is_init=True)
            shell._bubblewrap = await Bubblewrap.start(command, last_words)
            async with asyncio.timeout(_ANSWER_SECONDS):
                await shell.admit(limits, parent=os.getpid())
            if view.later_root:
                assert shell._pidfd is not None
                await change_root(shell._pidfd, view.later_root)
                shell._workdir = view.later_workdir
        except BaseException as error:
            await shell.discard()
            if isinstance(error, EOFError):
                cure = "Run `innkeep doctor`, and check that every user may read the files of the agent's Python."
                raise SandboxError(f"The sandbox did not start ({last_words}). {cure}") from None
            raise
        return shell

    async def admit(self, limits: Limits, *, parent: int) -> None:
        """Wait for whoever was given `far_end` to greet us (or raise EOFError), then check and limit them."""
        self.far_end.close()
        pid = await greeting(self._channel)
        self.pid, self._pidfd = pid, os.pidfd_open(pid)
        await to_thread_to_the_end(self._inspect, limits, parent)

    def _inspect(self, limits: Limits, parent: int) -> None:
        confinement.check(self.pid, parent=parent)
        self.cgroup.enclose(self.pid, limits)

    async def mount(self, folders: Mapping[str, Path]) -> None:
        assert self._pidfd is not None
        await mount_into(self._pidfd, folders)

    async def order(self, order: Any, fds: Sequence[int]) -> None:
        """Return once the agent's process exists."""
        messages.send(self._channel, {**order, "workdir": self._workdir}, fds)
        async with asyncio.timeout(_ANSWER_SECONDS):
            await readable(self._channel.fileno())
        if self._channel.recv(16) != b"running":
            raise ProcessLookupError("its first process ended")

    def signal(self, number: signal.Signals) -> None:
        if self._pidfd is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, number)

    async def ended(self) -> int | None:
        """Wait until no process is left. Return the agent's exit code, unless it was killed with its sandbox."""
        if self._pidfd is not None:
            await readable(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
        if self._bubblewrap:
            await self._bubblewrap.kill()
        self.far_end.close()
        with self._channel, suppress(OSError, ValueError):
            return int(self._channel.recv(16))
        return None

    async def discard(self) -> None:
        self.signal(signal.SIGKILL)
        await self.ended()
        self.cgroup.remove()


async def greeting(channel: socket.socket) -> int:
    """The id of the process that greets us, vouched for by the kernel. The channel must have SO_PASSCRED."""
    await readable(channel.fileno())
    try:
        words, ancillary, _, _ = channel.recvmsg(16, socket.CMSG_SPACE(_CREDENTIALS.size))
    except ConnectionError:
        raise EOFError from None
    if words != b"hello":
        raise EOFError
    return int(_CREDENTIALS.unpack(ancillary[0][2])[0])


async def to_thread_to_the_end(function: Any, *arguments: Any) -> None:
    """When cancelled, wait for the thread, so that clean-up comes after what it makes."""
    work = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise
