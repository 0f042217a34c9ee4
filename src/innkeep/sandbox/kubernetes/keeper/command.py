"""Runs the pod's command, and sees that nothing outlives it."""

import asyncio
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from innkeep.sandbox.kubernetes.keeper import fence
from innkeep.sandbox.kubernetes.keeper.tunnel import CHUNK_BYTES, Stream

NOT_FOUND = 127


class Command:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self._pipes = {name: os.pipe() for name in ("stdout", "stderr")}
        self._process: subprocess.Popen[bytes] | None = None
        self._listener: int | None = None

    def start(self, *, filtered: bool) -> None:
        """An OSError means that the filter could not be set, and then nothing has run."""
        # A filter belongs to the thread that sets it, and the keeper's other threads must stay free of it.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._spawn, filtered).result()
        if self._listener is not None:
            fence.hand_out_sockets(self._listener)

    def signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            os.kill(self._process.pid, number)

    async def ended(self) -> int:
        """The exit status, or minus the signal, once every other process in the pod has gone."""
        if not (process := self._process):
            return NOT_FOUND
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_signal_handler(signal.SIGCHLD, changed.set)
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == process.pid:
                    process.returncode = os.waitstatus_to_exitcode(status)
                    if self._listener is not None:
                        loop.remove_reader(self._listener)
                    with suppress(ProcessLookupError):
                        os.kill(-1, signal.SIGKILL)  # `main` has checked that this namespace is ours.
                elif pid == 0:
                    await changed.wait()
                    changed.clear()
        return process.returncode

    async def copy_output(self, name: str, stream: Stream) -> None:
        reader, pipe = asyncio.StreamReader(), os.fdopen(self._pipes[name][0], "rb")
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        while data := await reader.read(CHUNK_BYTES):
            await stream.write(data)
            if len(data) < 4096:
                await asyncio.sleep(0.02)  # Lines come in bursts, and each message wakes the server.
        stream.end()

    def _spawn(self, filtered: bool) -> None:
        order, (_, stdout), (_, stderr) = self._order, self._pipes["stdout"], self._pipes["stderr"]
        if filtered:
            self._listener = fence.filter_this_thread()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            self._process = subprocess.Popen(
                order["command"],
                env=order["environment"],
                cwd=order["workdir"],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                umask=0o022,
            )
        except OSError as error:
            os.write(stderr, f"{error.filename}: {error.strerror}\n".encode())
        finally:
            os.close(stdout)
            os.close(stderr)
        if self._process and (most := order.get("processes")):
            # The kernel counts by user across the whole node, which is why each session has a user of its own.
            with suppress(OSError):
                resource.prlimit(self._process.pid, resource.RLIMIT_NPROC, (most, most))
