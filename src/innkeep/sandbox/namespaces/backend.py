"""The back end: chooses how a sandbox starts, and holds what sandboxes share."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from innkeep.sandbox.folder import LocalVolume, LocalVolumes
from innkeep.sandbox.interface import FILES, HOME, STATE, Finding, Launch, Sandbox, SandboxError, StartMode
from innkeep.sandbox.namespaces import host
from innkeep.sandbox.namespaces.bubblewrap import Bubblewrap, Command, hand_over
from innkeep.sandbox.namespaces.running import RunningSandbox
from innkeep.sandbox.namespaces.shell import LastWords, Shell
from innkeep.sandbox.namespaces.view import View, program_view


class NamespaceBackend:
    def __init__(self, data: Path, *, fork: bool = True, egress_private_hosts: Sequence[str] = ()) -> None:
        self._data = data.resolve()
        self._volumes = LocalVolumes(self._data / "volumes", host.sandbox_owner())
        self._running: set[RunningSandbox] = set()
        self._handed_over: set[str] = set()

    def volume(self, name: str) -> LocalVolume:
        return self._volumes[name]

    async def volumes(self) -> Sequence[str]:
        return await self._volumes.names()

    async def prepare(self, trial: Launch) -> StartMode:
        return StartMode("cold", "This back end only starts cold.")

    async def start(self, launch: Launch) -> Sandbox:
        program, volume = launch.program, self.volume(launch.volume)
        await asyncio.to_thread(volume.create)
        if program.id not in self._handed_over:
            for name in ("app", "venv"):
                await asyncio.to_thread(hand_over, program.folder / name)
            self._handed_over.add(program.id)
        view = program_view(program, self._data)
        view.bind({HOME: volume.home.root, FILES: volume.home.root, STATE: volume.state.root}, writable=True)
        sandbox = RunningSandbox(await Shell.cold(view), launch.log)
        self._running.add(sandbox)
        sandbox.ended.add_done_callback(lambda _: self._running.discard(sandbox))
        order = {
            "command": list(program.command),
            "environment": {**program.environment, **launch.environment},
            "rlimits": {"RLIMIT_CORE": 0},
        }
        try:
            await sandbox.begin(launch.endpoints, order, [])
        except BaseException:
            await sandbox.stop(0)
            raise
        return sandbox

    async def release(self, program_id: str) -> None:
        self._handed_over.discard(program_id)

    async def diagnose(self) -> Sequence[Finding]:
        last_words = LastWords()
        try:
            if await (await Bubblewrap.start(Command(View("/"), ["/bin/true"]), last_words)).wait():
                raise SandboxError(f"bubblewrap cannot make a sandbox ({last_words}). {host.NAMESPACES_CURE}")
        except SandboxError as error:
            return [Finding("sandboxes", "broken", str(error))]
        return [Finding("sandboxes", "ok", "Namespaces and seccomp, on the host's kernel.")]

    async def close(self) -> None:
        await asyncio.gather(*(sandbox.stop(0) for sandbox in self._running))
