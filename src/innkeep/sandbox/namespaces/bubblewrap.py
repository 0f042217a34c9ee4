"""Runs a command in bubblewrap."""

import asyncio
import os
import signal
import stat
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from innkeep.sandbox import trees
from innkeep.sandbox.interface import Log, LogStream, SandboxError
from innkeep.sandbox.namespaces import host, seccomp
from innkeep.sandbox.namespaces.guest import kernel
from innkeep.sandbox.namespaces.mounts import closed_by, excursion
from innkeep.sandbox.namespaces.view import HOSTNAME, UID, Bind, Device, Empty, Link, Scratch, Text, View
from innkeep.sandbox.output import log_pipe, readable

# bubblewrap dies with the *thread* that started it, so one thread that never ends starts them all.
_launcher = ThreadPoolExecutor(1, "bubblewrap")
_STAGE = Path("/dev/shm")


@dataclass(frozen=True)
class Command:
    view: View
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    descriptors: Sequence[int] = ()
    is_init: bool = False
    """It reaps orphans itself, so it can be the sandbox's first process."""
    nesting: bool = False


class Output:
    """Two pipes, whose lines go to a log."""

    def __init__(self, log: Log) -> None:
        self.ends: list[int] = []
        self._readers = []
        streams: tuple[LogStream, ...] = ("stdout", "stderr")
        for stream in streams:
            ours, theirs = os.pipe()
            if (owner := host.sandbox_owner()) is not None:
                os.fchown(theirs, owner, owner)  # Or /dev/stdout would not open.
            self.ends.append(theirs)
            self._readers.append(asyncio.create_task(log_pipe(ours, stream, log)))

    def close_ends(self) -> None:
        while self.ends:
            os.close(self.ends.pop())

    async def logged(self) -> None:
        await asyncio.wait(self._readers)


class Bubblewrap:
    """A running command and everything it started."""

    def __init__(self, process: subprocess.Popen[bytes], output: Output) -> None:
        self._process = process
        self._ended = asyncio.create_task(self._reap(output))

    @classmethod
    async def start(cls, command: Command, log: Log) -> "Bubblewrap":
        starting = asyncio.create_task(cls._start(command, log))
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            # The thread cannot be interrupted, and it still uses the caller's descriptors.
            with suppress(SandboxError):
                await (await starting).kill()
            raise

    @classmethod
    async def _start(cls, command: Command, log: Log) -> "Bubblewrap":
        output = Output(log)
        try:
            return cls(await asyncio.wrap_future(_launcher.submit(_launch, command, *output.ends)), output)
        except OSError as error:
            cure = (
                host.NAMESPACES_CURE if isinstance(error, PermissionError) else "Check the path and the host's limits."
            )
            raise SandboxError(f"A sandbox could not be set up: {error}. {cure}") from error
        finally:
            output.close_ends()

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    async def wait(self) -> int:
        return await asyncio.shield(self._ended)

    async def kill(self) -> None:
        if self.alive:
            # The group holds the sandbox's first process from its birth, before it has asked to die with its parent.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        await self.wait()

    async def _reap(self, output: Output) -> int:
        pidfd = os.pidfd_open(self._process.pid)
        try:
            await readable(pidfd)
        finally:
            os.close(pidfd)
        status = self._process.wait()
        await output.logged()
        return status


def hand_over(path: Path) -> None:
    """Under root, make a tree the sandbox user's, whatever modes it was made with. Links are not followed."""
    if (owner := host.sandbox_owner()) is not None:
        for folder, name, status in trees.walk_path(path):
            if status.st_uid != owner:
                os.chown(name, owner, owner, dir_fd=folder, follow_symlinks=False)


def _launch(command: Command, stdout: int, stderr: int) -> subprocess.Popen[bytes]:
    executable = host.find_bubblewrap()
    with excursion(), ExitStack() as stack:

        def in_memory(content: bytes) -> int:
            os.pwrite(fd := closed_by(stack, os.memfd_create("bubblewrap")), content, 0)
            return fd

        # The sandbox's user may be unable to walk to a source, say under a mode-700 home. So this thread steps into
        # a mount namespace of its own and lays the sources out where anyone can; bubblewrap inherits that.
        kernel.unshare(kernel.NEW_MOUNTS)
        kernel.keep_mounts_to_ourselves()
        sources = {
            inside: closed_by(stack, kernel.detached_mount(item.source))
            for inside, item in command.view.items.items()
            if isinstance(item, Bind)
        }
        kernel.mount("tmpfs", str(_STAGE), kernel.NO_SUID | kernel.NO_DEVICES, "mode=755")

        seccomp_fd = in_memory(seccomp.compile_filter(nesting=command.nesting))
        options = [*_confinement(command), "--seccomp", str(seccomp_fd), *_stage(command.view, sources)]
        for name, value in command.environment.items():
            if "\0" in name + value:
                raise SandboxError(f"The environment variable {name!r} contains a NUL. Remove it.")
            options += ["--setenv", name, value]
        # Not on the command line, which every user can read, nor in bubblewrap's own environment, which it obeys.
        options_fd = in_memory(b"".join(os.fsencode(option) + b"\0" for option in options))
        owner = host.sandbox_owner()
        return subprocess.Popen(
            [executable, "--args", str(options_fd), "--", *command.arguments],
            env={},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=(seccomp_fd, options_fd, *command.descriptors),
            start_new_session=True,
            user=owner,
            group=owner,
            extra_groups=None if owner is None else _device_groups(command.view),
            umask=0o022,
        )


def _device_groups(view: View) -> list[int]:
    """The groups through which the host lends its devices, but never root's."""
    return list({Path(path).stat().st_gid for path, item in view.items.items() if isinstance(item, Device)} - {0})


def _confinement(command: Command) -> list[str]:
    return [
        *("--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"),
        *("--uid", str(UID), "--gid", str(UID), "--hostname", HOSTNAME, "--chdir", command.view.workdir),
        *(["--share-net"] if command.view.host_network else []),
        *(["--as-pid-1"] if command.is_init else []),
    ]


def _stage(view: View, sources: Mapping[str, int]) -> list[str]:
    """Lay out the view's sources, and return the options that mount them."""
    options, read_only = ["--proc", "/proc", "--dev", "/dev"], ["/", "/dev"]
    for number, (inside, item) in enumerate(view.outermost_first()):
        staged = _STAGE / str(number)
        match item:
            case Bind(_, writable):
                _stage_source(sources[inside], staged, writable)
                options += ["--bind" if writable else "--ro-bind", str(staged), inside]
            case Text(content):
                staged.write_text(content)
                staged.chmod(0o644)
                options += ["--ro-bind", str(staged), inside]
            case Link(target):
                options += ["--symlink", target, inside]
            case Device():
                options += ["--dev-bind", inside, inside]
            case Empty():
                options += ["--tmpfs", inside]
                read_only.append(inside)
            case Scratch(size_bytes):
                options += [*(["--size", str(size_bytes)] if size_bytes else []), "--tmpfs", inside]
        if inside == view.later_root:
            options += ["--proc", f"{inside}/proc", "--dev", f"{inside}/dev"]
            read_only.append(f"{inside}/dev")
    return options + [option for path in read_only for option in ("--remount-ro", path)]


def _stage_source(source: int, staged: Path, writable: bool) -> None:
    mode = os.fstat(source).st_mode
    if stat.S_ISREG(mode) and not mode & stat.S_IROTH and not writable:
        # The sandbox's user may be unable to read the file, but it can read a copy.
        staged.write_bytes(Path(f"/proc/self/fd/{source}").read_bytes())
        staged.chmod(0o755)
    else:
        staged.mkdir() if stat.S_ISDIR(mode) else staged.touch()
        kernel.attach_mount(source, staged)
