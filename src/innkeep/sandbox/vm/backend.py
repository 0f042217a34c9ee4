"""The back end for this host: a machine for each session that must have one, and namespaces for the others."""

import asyncio
import shutil
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from innkeep.sandbox import egress
from innkeep.sandbox.images import Image
from innkeep.sandbox.interface import UNTRIED, Finding, Launch, Program, Sandbox, SandboxError, StartMode
from innkeep.sandbox.namespaces import NamespaceBackend, lessons, template
from innkeep.sandbox.namespaces.backend import host_fault
from innkeep.sandbox.namespaces.guest import messages
from innkeep.sandbox.namespaces.guest.init import INHERITED_FD
from innkeep.sandbox.namespaces.running import shared_environment
from innkeep.sandbox.namespaces.shell import LastWords, Shell, channel_pair, guest_command, to_thread_to_the_end
from innkeep.sandbox.namespaces.template import Unforkable
from innkeep.sandbox.namespaces.view import SCRATCH
from innkeep.sandbox.vm import snapshots
from innkeep.sandbox.vm.boot_files import BootFiles, find_qemu
from innkeep.sandbox.vm.guest.qemu import SNAPSHOT
from innkeep.sandbox.vm.machine import KVM, MONITOR, Machine, bare_program
from innkeep.sandbox.vm.running import RunningMachine

_TOPIC = "virtual machines"
_BEING_SAVED = "its snapshot is being made again"
_BOOT_SECONDS, _KVM_PROBE_SECONDS, _SNAPSHOT_SECONDS = 180, 15, 900
# How many times longer than on the host a trial run may take.
_PATIENCE = 10


class VmBackend(NamespaceBackend):
    def __init__(
        self, data: Path, *, every_session: bool = True, prepared_in: Path | None = None, **options: Any
    ) -> None:
        """`prepared_in` is the data folder that has the kernel, if it is not `data`."""
        super().__init__(data, **options)
        self._every_session, self._prepared_in = every_session, prepared_in or data
        self._kvm_fault: str | None = None
        """Empty once KVM is known to work."""
        self._probing = asyncio.Lock()
        self._saving: dict[str, asyncio.Task[None]] = {}
        self._unsavable: dict[str, str] = {}

    async def prepare(self, trial: Launch) -> StartMode:
        if not self._needs_machine(program := trial.program):
            return await super().prepare(trial)
        await self.release(program.id)
        try:
            machine = await self._machine(program)
            self._require_forkable(program)

            async def start_trial(launch: Launch, fds: Sequence[int]) -> RunningMachine:
                return await self._run(machine, launch, fds=fds)

            lesson = await lessons.learn(trial, start_trial, patience=_PATIENCE)
            await asyncio.to_thread(lessons.remember, program, lesson)
            _, folder = await self._snapshot(machine)
            if saving := self._saving.get(program.id):
                await asyncio.wait([saving])
            self._require_snapshot(program, folder)
        except Unforkable as reason:
            return StartMode("cold", str(reason))
        except OSError as error:
            raise host_fault(error) from error
        return StartMode("fork")

    async def start(self, launch: Launch) -> Sandbox:
        if not self._needs_machine(program := launch.program):
            return await super().start(launch)
        try:
            machine = await self._machine(program)
            await self._check_disk(launch)
            launch = replace(launch, report=partial(self._report, launch))
            return await self._fast_or_cold(launch, partial(self._restore, machine), partial(self._run, machine))
        except OSError as error:
            raise host_fault(error) from error

    async def release(self, program_id: str) -> None:
        await self._stop_saving(program_id)
        self._unsavable.pop(program_id, None)
        await super().release(program_id)

    async def close(self) -> None:
        await asyncio.gather(*map(self._stop_saving, list(self._saving)))
        await super().close()

    async def diagnose(self) -> Sequence[Finding]:
        findings = await super().diagnose()
        if findings[0].level == "broken":
            return findings
        try:
            find_qemu()
            return [*findings, await self.examine(BootFiles.find(self._prepared_in))]
        except SandboxError as error:
            if self._every_session:
                return [*findings, Finding(_TOPIC, "broken", str(error))]
            return [*findings, Finding(_TOPIC, "ok", f"Not set up, so `isolation: vm` is refused. {error}")]

    async def examine(self, boot: BootFiles) -> Finding:
        if fault := await self._why_no_kvm(boot):
            return Finding(_TOPIC, "degraded", f"Linux {boot.release} under software emulation, which is slow: {fault}")
        return Finding(_TOPIC, "ok", f"Linux {boot.release} under KVM.")

    async def probe(self, boot: BootFiles, *, kvm: bool = False) -> None:
        """Raise unless a machine boots as far as its supervisor."""
        with tempfile.TemporaryDirectory() as folder:
            await self._hand_over(program := bare_program(Path(folder)))
            machine = Machine(program, self._data, find_qemu(), boot, kvm)
            await self._errand(machine, {"mode": "probe"}, _KVM_PROBE_SECONDS if kvm else _BOOT_SECONDS)

    def _report(self, launch: Launch, mode: StartMode) -> None:
        """A snapshot that is being made has its outcome reported too, since no further session may come to see it."""
        program_id = launch.program.id

        def report_outcome(saving: asyncio.Task[None] | None) -> None:
            if not (saving and saving.cancelled()):
                fault = self._unsavable.get(program_id)
                launch.report(StartMode("cold", fault) if fault else StartMode("fork"))

        launch.report(mode)
        if mode.reason == _BEING_SAVED:
            if saving := self._saving.get(program_id):
                saving.add_done_callback(report_outcome)
            else:
                report_outcome(None)

    def _needs_machine(self, program: Program) -> bool:
        return self._every_session or program.needs_vm

    async def _machine(self, program: Program) -> Machine:
        qemu, boot = find_qemu(), BootFiles.find(self._prepared_in)
        await self._hand_over(program)
        return Machine(program, self._data, qemu, boot, kvm=not await self._why_no_kvm(boot))

    async def _why_no_kvm(self, boot: BootFiles) -> str:
        async with self._probing:
            if self._kvm_fault is None:
                try:
                    Path(KVM).stat()
                    await self.probe(boot, kvm=True)
                    self._kvm_fault = ""
                except FileNotFoundError:
                    self._kvm_fault = f"this host has no {KVM}."
                except SandboxError as error:
                    self._kvm_fault = f"a probe under KVM did not boot. {error}. Check the group and mode of {KVM}."
            return self._kvm_fault

    async def _restore(self, machine: Machine, launch: Launch) -> RunningMachine:
        # Saving may take minutes. A start that waited for it would hold up stopping and erasing its session too.
        machine, folder = await self._snapshot(machine)
        self._require_snapshot(launch.program, folder)
        if name := template.fixed_variable(launch.program, snapshots.reads(folder), launch.environment):
            raise Unforkable(f"this session sets {name}, which is read on import")
        try:
            return await self._run(machine, launch, snapshot=folder)
        except _NotStarted as error:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            raise Unforkable(f"its snapshot could not be restored. {error}") from error

    async def _snapshot(self, machine: Machine) -> tuple[Machine, Path]:
        """The machine that fits the program's snapshot, and its folder. If that is missing, saving begins."""
        program = machine.program
        lesson = await asyncio.to_thread(lessons.recall, program)
        if "mapped" not in lesson:  # Its trial ran in namespaces.
            raise Unforkable(UNTRIED.reason)
        machine = replace(machine, pinned_bytes=sum(lesson["mapped"].values()))
        folder = await asyncio.to_thread(snapshots.folder_for, machine, lesson["mapped"])
        if not folder.exists() and program.id not in self._saving.keys() | self._unsavable.keys():
            self._saving[program.id] = saving = asyncio.create_task(self._try_to_save(machine, lesson, folder))
            saving.add_done_callback(lambda _: self._saving.pop(program.id))
        return machine, folder

    def _require_snapshot(self, program: Program, folder: Path) -> None:
        if not folder.exists():
            raise Unforkable(self._unsavable.get(program.id, _BEING_SAVED))

    async def _try_to_save(self, machine: Machine, lesson: Any, folder: Path) -> None:
        try:
            await self._save(machine, lesson, folder)
        except (Unforkable, SandboxError, OSError) as error:
            self._unsavable[machine.program.id] = str(host_fault(error) if isinstance(error, OSError) else error)

    async def _stop_saving(self, program_id: str) -> None:
        if saving := self._saving.get(program_id):
            if not saving.cancelling():
                saving.cancel()
            await asyncio.wait([saving])

    async def _save(self, machine: Machine, lesson: Any, folder: Path) -> None:
        program = machine.program
        interpreter = {
            "command": guest_command("saved", INHERITED_FD, lessons.entry_of(program).flags),
            "environment": shared_environment(program),
            "plan": {"command": list(program.command), "lesson": lesson, "scratch": SCRATCH},
        }
        plan = {"mode": "snapshot", "pin": list(lesson["mapped"]), "template": interpreter}
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir(0o700)
            with (draft / "state").open("wb") as state:
                report = await self._errand(machine, plan, _SNAPSHOT_SECONDS, [state.fileno()])
            template.check_report(program, lesson, report)
            await to_thread_to_the_end(snapshots.keep, draft, folder, report["reads"])

    async def _errand(self, machine: Machine, plan: Any, seconds: float, fds: Sequence[int] = ()) -> Any:
        """Run a machine that belongs to no session, for its one report."""
        room = replace(machine.program.limits, disk_bytes=machine.host_limits.memory_bytes)
        machine = replace(machine, program=replace(machine.program, limits=room, egress_hosts=()))
        launch = Launch(machine.program, f".errand_{uuid.uuid4().hex}", {}, [], LastWords())
        try:
            running = await self._boot(machine, launch, plan, fds)
            report = await running.first_report(seconds)
            await running.stop(0)
            return report
        finally:
            await self.volume(launch.volume).destroy()

    async def _run(
        self, machine: Machine, launch: Launch, *, snapshot: Path | None = None, fds: Sequence[int] = ()
    ) -> RunningMachine:
        program = launch.program
        command, environment = program.command, shared_environment(program) | dict(launch.environment)
        if program.image:
            image = Image.load(program.folder)
            command, environment = image.command, {**image.environment, **environment}
        order = {
            "command": list(command),
            "environment": environment,
            "session_environment": dict(launch.environment),
            "workdir": ".",
            "rlimits": {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": program.limits.disk_bytes},
        }
        ports = [*(endpoint.port for endpoint in launch.endpoints), egress.PORT]
        plan = {"mode": "restore" if snapshot else "boot", "order": order, "ports": ports}
        running = await self._boot(machine, launch, plan, fds, snapshot)
        try:
            await running.first_report(_BOOT_SECONDS)
        except SandboxError as error:
            raise _NotStarted(f"{error}. Run `innkeep doctor`.") from error
        return running

    async def _boot(
        self, machine: Machine, launch: Launch, plan: Any, fds: Sequence[int], snapshot: Path | None = None
    ) -> RunningMachine:
        view, layout = await asyncio.to_thread(machine.layout)
        if snapshot:
            view.bind({SNAPSHOT: snapshot})
        # The agent's variables travel in the plan: in the monitor's environment they would steer it and QEMU.
        monitor = replace(launch.program, command=MONITOR, environment={}, limits=machine.host_limits)
        ours, theirs = channel_pair()
        try:
            with theirs:
                messages.send(ours, plan | layout, fds)
                shell = await Shell.cold(view, monitor.limits, self._cgroups.new())
                host = await self._begin(shell, replace(launch, program=monitor, environment={}), [theirs.fileno()])
        except BaseException:
            ours.close()
            raise
        return RunningMachine(host, ours, launch.program.limits, launch.log)


class _NotStarted(SandboxError):
    """The fault lay with the machine, and not with the sandbox around it."""
