"""The server's hold on one template process."""

import asyncio
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from innkeep.sandbox.interface import Program, SandboxError
from innkeep.sandbox.namespaces import seccomp
from innkeep.sandbox.namespaces.bubblewrap import Bubblewrap, Command
from innkeep.sandbox.namespaces.cgroups import Cgroups
from innkeep.sandbox.namespaces.guest import messages
from innkeep.sandbox.namespaces.guest.entry import Entry
from innkeep.sandbox.namespaces.guest.environment import digest
from innkeep.sandbox.namespaces.running import shared_environment
from innkeep.sandbox.namespaces.shell import LastWords, Shell, channel_pair, greeting, guest_command
from innkeep.sandbox.namespaces.view import SCRATCH, View
from innkeep.sandbox.output import readable

IMPORT_SECONDS = 180
FORK_SECONDS = 10
# Long enough for the session that took the last spare to have answered.
_SPARE_DELAY_SECONDS = 0.25
_READ_BY_THE_INTERPRETER = re.compile(r"PYTHON.*|LD_.*|LC_.*|LANG|TZ")


class Unforkable(Exception):
    """The message says why a program's sessions must start cold."""


class Template:
    """Its sandboxes live in its process namespace, so they end when it does."""

    def __init__(self, program: Program, cgroups: Cgroups, process: Bubblewrap, control: socket.socket) -> None:
        self.borrowers = 0
        self._program, self._cgroups, self._process, self._control = program, cgroups, process, control
        self._pid = 0
        self._reads: Mapping[str, list[str]] = {}
        self._turn = asyncio.Semaphore(4)
        self._spare: Shell | None = None
        self._restocking: asyncio.Task[None] | None = None
        self._last_words = LastWords()

    @classmethod
    async def start(cls, program: Program, view: View, lesson: Any, cgroups: Cgroups) -> "Template":
        control, theirs = channel_pair()
        control.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        last_words = LastWords()
        with theirs:
            arguments = guest_command("template", theirs.fileno(), Entry(program.command).flags)
            environment = shared_environment(program)
            command = Command(view, arguments, environment, [theirs.fileno()], is_init=True, nesting=True)
            try:
                template = cls(program, cgroups, await Bubblewrap.start(command, last_words), control)
            except BaseException:
                control.close()
                raise
        template._last_words = last_words
        try:
            await template._load(lesson)
            template._spare = await template._fork()
        except BaseException:
            await template.close()
            raise
        return template

    @property
    def alive(self) -> bool:
        return self._process.alive

    def fixed_variable(self, session_environment: Mapping[str, str]) -> str | None:
        return fixed_variable(self._program, self._reads, session_environment)

    async def shell(self) -> Shell:
        """One is kept ready, so that a session need not wait for namespaces and cgroups. None is ever used twice."""
        spare, self._spare = self._spare, None
        if not self._restocking or self._restocking.done():
            self._restocking = asyncio.create_task(self._restock())
        return spare or await self._fork()

    async def close(self) -> None:
        if self._restocking:
            self._restocking.cancel()
            await asyncio.wait([self._restocking])
        await self._process.kill()
        self._control.close()
        if spare := self._spare:
            self._spare = None
            await spare.discard()

    async def _load(self, lesson: Any) -> None:
        plan = {
            "command": list(self._program.command),
            "lesson": lesson,
            "scratch": dict.fromkeys(SCRATCH, self._program.limits.memory_bytes),
            "seccomp": seccomp.compile_filter(nesting=False).hex(),
        }
        try:
            async with asyncio.timeout(IMPORT_SECONDS):
                self._pid = await greeting(self._control)
                self._control.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 0)
                messages.send(self._control, plan)
                await readable(self._control.fileno())
            report, _ = messages.receive(self._control)
        except (EOFError, OSError):
            await self._process.kill()
            raise SandboxError(f"its template ended or hung while importing ({self._last_words})") from None
        check_report(self._program, lesson, report)
        self._reads = report["reads"]

    async def _restock(self) -> None:
        await asyncio.sleep(_SPARE_DELAY_SECONDS)
        with suppress(SandboxError):
            self._spare = await self._fork()

    async def _fork(self) -> Shell:
        # A few at a time, so that in a burst the time limit measures the template and not the queue.
        async with self._turn:
            shell = Shell(self._cgroups.new())
            try:
                socket.send_fds(self._control, [b"f"], [shell.far_end.fileno()])
                async with asyncio.timeout(FORK_SECONDS):
                    await shell.admit(self._program.limits, parent=self._pid)
            except BaseException as error:
                await shell.discard()
                if isinstance(error, TimeoutError):
                    raise SandboxError("its template does not answer") from None
                if isinstance(error, EOFError | OSError):
                    raise SandboxError(f"its template could not make a sandbox ({self._last_words})") from None
                raise
            return shell


def fixed_variable(
    program: Program, reads: Mapping[str, list[str]], session_environment: Mapping[str, str]
) -> str | None:
    """A variable that the session sets too late, because the template has already read it."""
    shared = shared_environment(program)
    for name, value in session_environment.items():
        if value != shared.get(name) and (name in reads or _READ_BY_THE_INTERPRETER.fullmatch(name)):
            return name
    return None


def check_report(program: Program, lesson: Any, report: Any) -> None:
    """Raise unless the imports went in the template as they would in a session."""
    if report["obstacle"]:
        raise Unforkable(report["obstacle"])
    shared = shared_environment(program)
    # What the agent leaves alone may differ from the trial's only because the server's settings have changed.
    for name in set(lesson["changed"]) | set(lesson["session_variables"]):
        seen_here = report["reads"].get(name, [digest(shared.get(name))])
        if name in lesson["read_by_native_code"] or not set(lesson["reads"].get(name, [])) <= set(seen_here):
            cure = "" if name in lesson["session_variables"] else "; set it in the version's environment instead"
            raise Unforkable(f"a dependency reads {name} on import, and it is set only as a session starts{cure}")
