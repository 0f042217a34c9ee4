"""The back end: starts each sandbox from its program's template if it can, and cold if it cannot."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from innkeep.sandbox import fence
from innkeep.sandbox.folder import LocalVolume, LocalVolumes
from innkeep.sandbox.images import Image
from innkeep.sandbox.interface import (
    IN_PODS,
    SWITCHED_OFF,
    UNTRIED,
    Finding,
    Launch,
    Program,
    Sandbox,
    SandboxError,
    StartMode,
)
from innkeep.sandbox.namespaces import host, lessons, limits
from innkeep.sandbox.namespaces.bubblewrap import Bubblewrap, Command, hand_over
from innkeep.sandbox.namespaces.cgroups import Cgroups, own_cgroups
from innkeep.sandbox.namespaces.running import RunningSandbox
from innkeep.sandbox.namespaces.shell import LastWords, Shell
from innkeep.sandbox.namespaces.template import Unforkable
from innkeep.sandbox.namespaces.templates import Templates
from innkeep.sandbox.namespaces.view import View, make_mount_points, program_view

_Start = Callable[[Launch], Awaitable[Sandbox]]

_AN_IMAGE = "it is a container image"
_NESTING_PROBE = ("unshare", "--user", "--map-current-user", "--net", "--pid", "--fork", "--mount-proc", "true")


class NamespaceBackend:
    def __init__(
        self, data: Path, *, fork: bool = True, egress_private_hosts: Sequence[str] = (), cgroups: bool = True
    ) -> None:
        self._data, self._fork, self._private_hosts = data.resolve(), fork, egress_private_hosts
        self._volumes = LocalVolumes(self._data / "volumes", host.sandbox_owner())
        self._cgroups = Cgroups(own_cgroups() if cgroups else {})
        self._templates = Templates(self._cgroups, self._view)
        self._watch = limits.Watch(self._volumes.folder)
        self._running: set[RunningSandbox] = set()
        self._handed_over: set[str] = set()
        self._over_disk: set[str] = set()
        self._findings: Sequence[Finding] = ()

    @property
    def session_folder(self) -> Path:
        return self._volumes.folder

    def volume(self, name: str) -> LocalVolume:
        return self._volumes[name]

    async def volumes(self) -> Sequence[str]:
        return await self._volumes.names()

    async def prepare(self, trial: Launch) -> StartMode:
        program = trial.program
        await self.release(program.id)
        try:
            await self._hand_over(program)
            self._require_forkable(program)
            lesson = await lessons.learn(trial, self._start_cold)
            await asyncio.to_thread(lessons.remember, program, lesson)
            self._templates.give_back(await self._templates.borrow(program))
        except Unforkable as reason:
            return StartMode("cold", str(reason))
        except OSError as error:
            raise host_fault(error) from error
        return StartMode("fork")

    def foresee(self, program: Program, last_known: StartMode) -> StartMode:
        """What can be told without running anything. UNTRIED means that the program should be prepared again."""
        if program.image:
            return StartMode("cold", _AN_IMAGE)
        if not self._fork:
            return SWITCHED_OFF
        if last_known in (SWITCHED_OFF, IN_PODS) or (last_known.kind == "fork" and lessons.is_missing(program)):
            return UNTRIED
        return last_known

    async def start(self, launch: Launch) -> Sandbox:
        try:
            await self._hand_over(launch.program)
            await self._check_disk(launch)
            return await self._fast_or_cold(launch, self._start_forked, self._start_cold)
        except OSError as error:
            raise host_fault(error) from error

    async def evict(self, volume: str, epoch: int) -> None:
        await fence.evict(self.volume(volume).folder, epoch)

    async def release(self, program_id: str) -> None:
        self._handed_over.discard(program_id)
        await self._templates.release(program_id)

    async def diagnose(self) -> Sequence[Finding]:
        # A fault is looked for afresh each time, so that its cure needs no restart.
        if not self._findings or self._findings[0].level == "broken":
            self._findings = await self._examine()
        return self._findings

    async def close(self) -> None:
        await asyncio.gather(*(sandbox.stop(0) for sandbox in self._running))
        await self._templates.close()
        self._cgroups.close()

    def _require_forkable(self, program: Program) -> None:
        if program.image:
            Image.load(program.folder).check_command(program.environment)
            raise Unforkable(_AN_IMAGE)
        if not self._fork:
            raise Unforkable(SWITCHED_OFF.reason)

    async def _examine(self) -> Sequence[Finding]:
        try:
            if fault := await _probe(Command(View("/"), ["/bin/true"])):
                raise SandboxError(f"bubblewrap cannot make a sandbox ({fault}). {host.NAMESPACES_CURE}")
        except SandboxError as error:
            return [Finding("sandboxes", "broken", str(error))]
        if not self._fork:
            starts = Finding("fast start", "degraded", f"Sessions start cold: {SWITCHED_OFF.reason}.")
        elif fault := await _probe(Command(View("/"), _NESTING_PROBE, {"PATH": "/usr/bin:/bin"}, nesting=True)):
            detail = f"Sessions start cold if this host refuses nested namespaces ({fault}). {host.NAMESPACES_CURE}"
            starts = Finding("fast start", "degraded", detail)
        else:
            starts = Finding("fast start", "ok", "Sessions are forked from a template of their version.")
        sandboxes = Finding("sandboxes", "ok", "Namespaces and seccomp, on the host's kernel.")
        return [sandboxes, starts, *limits.describe(self._cgroups)]

    async def _fast_or_cold(self, launch: Launch, fast: _Start, cold: _Start) -> Sandbox:
        if not self._fork or launch.program.image:
            return await cold(launch)
        try:
            sandbox, mode = await fast(launch), StartMode("fork")
        except Unforkable as reason:
            launch.log("status", f"Starting cold, which is slower: {str(reason).rstrip('.')}.")
            sandbox, mode = await cold(launch), StartMode("cold", str(reason))
        launch.report(mode)  # Only now: what fails both ways is a fault of the session, and not of its program.
        return sandbox

    async def _start_forked(self, launch: Launch) -> RunningSandbox:
        template = await self._templates.borrow(launch.program)
        try:
            if name := template.fixed_variable(launch.environment):
                raise Unforkable(f"this session sets {name}, which is read on import")
            try:
                sandbox = await self._begin(await template.shell(), launch)
            except (SandboxError, OSError) as error:
                self._templates.retire(launch.program.id, template)
                raise Unforkable(str(error)) from error
        except BaseException:
            self._templates.give_back(template)
            raise
        sandbox.ended.add_done_callback(lambda _: self._templates.give_back(template))
        return sandbox

    async def _start_cold(self, launch: Launch, fds: Sequence[int] = ()) -> RunningSandbox:
        if (program := launch.program).image:
            image = Image.load(program.folder)
            environment = {**image.environment, **program.environment}
            launch = replace(launch, program=replace(program, command=image.command, environment=environment))
        shell = await Shell.cold(self._view(launch.program), launch.program.limits, self._cgroups.new())
        return await self._begin(shell, launch, fds)

    async def _begin(self, shell: Shell, launch: Launch, fds: Sequence[int] = ()) -> RunningSandbox:
        def forget(_: object) -> None:
            self._running.discard(sandbox)
            if sandbox.meter.over_disk:
                self._over_disk.add(launch.volume)

        sandbox = RunningSandbox(shell, launch, self._private_hosts)
        await sandbox.begin(self._volumes, self._watch, fds)
        self._running.add(sandbox)
        sandbox.ended.add_done_callback(forget)
        return sandbox

    async def _check_disk(self, launch: Launch) -> None:
        """Otherwise each new start could write a little more before it was killed."""
        if launch.volume in self._over_disk:
            if await self.volume(launch.volume).used_bytes() > launch.program.limits.disk_bytes:
                raise SandboxError(f"The session is over {limits.disk_cure(launch.program.limits)}.")
            self._over_disk.discard(launch.volume)

    async def _hand_over(self, program: Program) -> None:
        if program.id not in self._handed_over:
            folders = [program.folder / "app", program.folder / "venv"]
            if program.image:
                make_mount_points(image := Image.load(program.folder), program)
                folders = [image.root]
            for folder in folders:
                await asyncio.to_thread(hand_over, folder.resolve())
            self._handed_over.add(program.id)

    def _view(self, program: Program) -> View:
        return program_view(program, self._data)


async def _probe(command: Command) -> str | None:
    last_words = LastWords()
    return str(last_words) if await (await Bubblewrap.start(command, last_words)).wait() else None


def host_fault(error: OSError) -> SandboxError:
    return SandboxError(f"The host could not make a sandbox ({error!r}). Check its free disk, memory and descriptors.")
