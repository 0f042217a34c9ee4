"""Imports an agent's dependencies once, then forks a sandbox for each session. It never sees a session's data."""

import gc
import importlib
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import environment, init, kernel, messages
from .connections import share_connections
from .entry import Entry
from .randomness import Generators
from .trial import dependencies
from .warming import Warming

_NAMESPACES = kernel.NEW_MOUNTS | kernel.NEW_PID | kernel.NEW_NETWORK | kernel.NEW_IPC | kernel.NEW_UTS
# They replace parts of the standard library, which works only before anything else is imported.
_PATCHERS = ("gevent.monkey", "eventlet")


def _fork_and_confine(control: socket.socket, plan: Any) -> socket.socket:
    channel = _fork_on_request(control)
    _confine(plan)
    return channel


def main(control: socket.socket, multiply: Callable[[socket.socket, Any], socket.socket] = _fork_and_confine) -> None:
    """`multiply` returns once for each session, as its first process, with its channel."""
    plan, _ = init.await_order(control)
    lesson, entry, generators = plan["lesson"], Entry(plan["command"]), Generators()
    warming = Warming()
    entry.set_scene()
    os.environ.pop("PWD", None)  # bubblewrap's own addition.
    # Collecting now would leave holes in every page, for sessions to fill and so to copy.
    gc.disable()
    with generators.collecting(), environment.recording_reads(lambda: True) as reads:
        for name in lesson["modules"]:
            with suppress(Exception, SystemExit):  # The session will meet the same error, where it can handle it.
                importlib.import_module(name)
        warming.warm(lesson["warming"])
    share_connections()
    obstacle = _obstacle(lesson["modules"], control, plan["scratch"])
    fixed = set(reads) - set(lesson["changed"])
    messages.send(control, {"obstacle": obstacle, "reads": reads})
    if obstacle:
        os._exit(0)
    sys.stdout.flush()
    sys.stderr.flush()
    # The collector writes to each object that it visits, which would copy the whole heap into every session.
    gc.freeze()
    gc.enable()

    channel = multiply(control, plan)
    order, (stdout, stderr) = init.await_order(channel)
    init.fork_agent(channel, order, stdout, stderr)

    generators.reseed()
    environment.adopt(order["session_environment"])
    environment.restart_if_changed(fixed, lambda: init.execute(order["command"], order["environment"]))
    entry.run()


def _obstacle(modules: dict[str, str], control: socket.socket, scratch: dict[str, int]) -> str | None:
    """What sessions would wrongly share or lack, if anything."""
    loaded = dependencies()
    own = {name.removesuffix(".py") for name in os.listdir(sys.path[0]) if _is_module(os.path.join(sys.path[0], name))}
    if clashes := sorted(own & set(sys.modules) - {"__main__"}):
        return f"the agent's module {clashes[0]} is imported by a dependency, or has the name of one"
    if moved := [name for name, origin in modules.items() if loaded.get(name, origin) != origin]:
        return f"the agent changes where the module {moved[0]} is found"
    if patchers := [name for name in _PATCHERS if name in modules]:
        return f"{patchers[0]} must be imported before everything else"
    # Libraries that are ready for a fork, such as OpenBLAS, end their threads at the first one.
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    if len(os.listdir("/proc/self/task")) > 1:
        return "a dependency starts a thread when it is imported"
    if sum(name.isdigit() for name in os.listdir("/proc")) > 1:
        return "a dependency starts a process when it is imported"
    for fd in os.listdir("/proc/self/fd"):
        if int(fd) not in (0, 1, 2, control.fileno()) and os.path.lexists(link := f"/proc/self/fd/{fd}"):
            return f"a dependency keeps {os.readlink(link)} open after it is imported"
    with open("/proc/self/maps") as maps:
        if any(line.split()[1][1::2] == "ws" for line in maps):
            return "a dependency maps shared memory when it is imported"
    for folder in scratch:
        if set(os.listdir(folder)) - {path[len(folder) :].split("/")[1] for path in _mounts_below(folder)}:
            return f"a dependency writes to {folder} when it is imported"
    return None


def _is_module(path: str) -> bool:
    return path.endswith(".py") or os.path.exists(f"{path}/__init__.py")


def _mounts_below(folder: str) -> list[str]:
    with open("/proc/self/mountinfo") as mounts:
        points = [line.split()[4].replace("\\040", " ") for line in mounts]
    return [point for point in points if point.startswith(f"{folder}/")]


def _fork_on_request(control: socket.socket) -> socket.socket:
    """Return in each child, with its own channel to the server."""
    on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(control, 1, 1)[1]:
        with suppress(OSError):  # The channel closes unanswered, and the server starts that session cold.
            if os.fork() == 0:
                control.close()
                signal.signal(signal.SIGCHLD, on_child_exit)
                return socket.socket(fileno=fds[0])
        os.close(fds[0])
    os._exit(0)


def _confine(plan: Any) -> None:
    """Return as the first process of new namespaces, with no more power than a cold sandbox has."""
    kernel.become(os.getuid(), os.getgid(), namespaces=_NAMESPACES | kernel.NEW_CGROUP)
    if os.fork():
        os._exit(0)
    os.setsid()
    kernel.mount("proc", "/proc", kernel.NO_SUID | kernel.NO_DEVICES | kernel.NO_EXEC)
    kernel.mount("devpts", "/dev/pts", kernel.NO_SUID | kernel.NO_EXEC, "newinstance,ptmxmode=0666")
    for folder, size in plan["scratch"].items():
        _fresh_scratch(folder, size)
    kernel.raise_loopback()
    kernel.drop_capabilities()
    kernel.add_seccomp_filter(bytes.fromhex(plan["seccomp"]))


def _fresh_scratch(folder: str, size: int) -> None:
    # The interpreter is seen at its path on the host, which may lie here.
    covered = [(path, os.path.isdir(path), kernel.detached_mount(path)) for path in _mounts_below(folder)]
    kernel.mount("tmpfs", folder, kernel.NO_SUID | kernel.NO_DEVICES, f"size={size},mode=755")
    for path, is_folder, mount in covered:
        if not os.path.exists(path):
            os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
            if not is_folder:
                os.mknod(path)
            kernel.attach_mount(mount, path)
        os.close(mount)
