"""One session's sandbox, from its order to its end."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import aiohttp

from innkeep.sandbox.interface import Endpoint, Log
from innkeep.sandbox.namespaces.bubblewrap import Output
from innkeep.sandbox.namespaces.network import Network
from innkeep.sandbox.namespaces.shell import Shell


class RunningSandbox:
    def __init__(self, shell: Shell, log: Log) -> None:
        self._shell = shell
        self._network = Network(shell.pid)
        self._output = Output(log)
        self.ended = asyncio.create_task(self._watch())

    @property
    def http(self) -> aiohttp.ClientSession:
        return self._network.http

    async def begin(self, endpoints: Sequence[Endpoint], order: Any, mounts: Sequence[int]) -> None:
        try:
            for endpoint in endpoints:
                self._network.listen(endpoint)
            await self._shell.order(order, [*self._output.ends, *mounts])
        finally:
            self._output.close_ends()

    async def wait(self) -> str:
        return await asyncio.shield(self.ended)

    async def stop(self, grace_seconds: float) -> None:
        try:
            self._shell.signal(signal.SIGTERM)
            await asyncio.wait([self.ended], timeout=grace_seconds)
        finally:
            self._shell.signal(signal.SIGKILL)
        await self.wait()

    async def _watch(self) -> str:
        code = await self._shell.ended()
        await self._output.logged()
        await self._network.close()
        if code is None:
            return "was killed"
        if code >= 0:
            return f"exited with status {code}"
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}"
        return f"was killed by signal {-code}"
