"""One session's sandbox, from its order to its end."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack
from typing import Any

import aiohttp

from innkeep.sandbox import egress, fence
from innkeep.sandbox.agents import describe_exit
from innkeep.sandbox.folder import LocalVolumes
from innkeep.sandbox.interface import FILES, HOME, STATE, Launch, Program
from innkeep.sandbox.namespaces.bubblewrap import Output
from innkeep.sandbox.namespaces.limits import Meter, Watch, rlimits
from innkeep.sandbox.namespaces.network import Network
from innkeep.sandbox.namespaces.shell import Shell


def shared_environment(program: Program) -> dict[str, str]:
    return {**program.environment, **egress.ENVIRONMENT}


class RunningSandbox:
    _network: Network
    meter: Meter
    ended: asyncio.Task[str]

    def __init__(self, shell: Shell, launch: Launch, private_hosts: Sequence[str]) -> None:
        self._shell, self._launch = shell, launch
        self._proxy = egress.EgressProxy(launch.program.egress_hosts, private_hosts, launch.log)
        self._held = AsyncExitStack()

    @property
    def http(self) -> aiohttp.ClientSession:
        return self._network.http

    async def begin(self, volumes: LocalVolumes, watch: Watch, fds: Sequence[int]) -> None:
        """Make the shell this session's, and run its agent. On failure nothing is left."""
        shell, launch, program, held = self._shell, self._launch, self._launch.program, self._held
        held.push_async_callback(asyncio.to_thread, shell.cgroup.remove)
        output, copies = Output(launch.log), ExitStack()
        copies.callback(output.close_ends)
        try:
            await asyncio.to_thread((volume := volumes[launch.volume]).create)
            self.meter = Meter(shell.pid, program.limits, shell.cgroup, volume.folder, launch.log, self._kill)
            held.push_async_callback(self.meter.close)
            watch.add(self.meter)
            held.callback(watch.discard, self.meter)
            held.callback(self._proxy.close)
            self._network = Network(shell.pid)
            held.push_async_callback(self._network.close)
            for endpoint in (*launch.endpoints, self._proxy.endpoint):
                self._network.listen(endpoint)
            await shell.mount({HOME: volume.home.root, FILES: volume.home.root, STATE: volume.state.root})
            order: dict[str, Any] = {
                "command": list(program.command),
                "environment": {**shared_environment(program), **launch.environment},
                "session_environment": dict(launch.environment),
                "rlimits": rlimits(program.limits, shell.cgroup),
            }
            if launch.epoch is not None:
                fds = [*fds, await fence.take(volume.folder, launch.epoch)]
                copies.callback(os.close, fds[-1])
                order["fence"] = {"mark": fence.mark(launch.epoch)}
            await shell.order(order, [*output.ends, *fds])
        except BaseException:
            copies.close()
            self._kill()
            await asyncio.shield(self._finish(output))
            raise
        copies.close()
        self.ended = asyncio.create_task(self._explain_end(output))

    async def wait(self) -> str:
        return await asyncio.shield(self.ended)

    async def stop(self, grace_seconds: float) -> None:
        try:
            self._shell.signal(signal.SIGTERM)
            await asyncio.wait([self.ended], timeout=grace_seconds)
        finally:
            self._kill()
        await self.wait()

    def _kill(self) -> None:
        self._shell.signal(signal.SIGKILL)

    async def _finish(self, output: Output) -> int | None:
        async with self._held:
            code = await self._shell.ended()
            await output.logged()
        return code

    async def _explain_end(self, output: Output) -> str:
        code = await self._finish(output)
        if self.meter.breach and code in (None, -signal.SIGKILL):
            return f"was killed: it reached {self.meter.breach}"
        return "was killed" if code is None else describe_exit(code)
