"""One machine, as the server sees it: the sandbox that holds QEMU, and the few things that its monitor reports."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

import aiohttp

from innkeep.sandbox.interface import Limits, Log, SandboxError
from innkeep.sandbox.namespaces.guest import messages
from innkeep.sandbox.namespaces.limits import memory_cure, process_cure
from innkeep.sandbox.namespaces.running import RunningSandbox
from innkeep.sandbox.output import readable


class RunningMachine:
    def __init__(self, host: RunningSandbox, monitor: socket.socket, limits: Limits, log: Log) -> None:
        self._host, self._monitor, self._limits, self._log = host, monitor, limits, log
        self._first: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.ended = asyncio.create_task(self._follow())

    @property
    def http(self) -> aiohttp.ClientSession:
        return self._host.http

    async def first_report(self, seconds: float) -> Any:
        """Wait until the machine has done what it was started for. If it does not, nothing of it is left."""
        try:
            await asyncio.wait([self._first, self.ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if self._first.done():
                return self._first.result()
            why = self.ended.result() if self.ended.done() else f"did not answer within {seconds:g} seconds"
            raise SandboxError(f"The virtual machine {why}")
        except BaseException:
            await asyncio.shield(self.stop(0))
            raise

    async def wait(self) -> str:
        return await asyncio.shield(self.ended)

    async def stop(self, grace_seconds: float) -> None:
        await self._host.stop(grace_seconds)
        await self.wait()

    async def _follow(self) -> str:
        why = None
        with self._monitor, suppress(EOFError, OSError, ValueError):
            while True:
                await readable(self._monitor.fileno())
                report, _ = messages.receive(self._monitor)
                if "fault" in report:
                    why = f"failed ({report['fault']})"
                elif "out_of_memory" in report:
                    why = f"was killed: it reached {memory_cure(self._limits)}"
                elif "memory" in report:
                    self._log("status", f"A process was killed: the session reached {memory_cure(self._limits)}.")
                elif "processes" in report:
                    self._log("status", f"The session reached {process_cure(self._limits)}.")
                elif not self._first.done():
                    self._first.set_result(report)
        ending = await self._host.wait()
        return why or ending
