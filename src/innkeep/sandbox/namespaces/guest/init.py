"""A sandbox's first process. When it ends, the kernel kills all the others."""

import os
import resource
import select
import signal
import socket
from contextlib import suppress
from typing import Any, NoReturn

from . import kernel, messages

# Where a cold command finds the descriptor that came with its order, if one did. Only a trial run has one.
INHERITED_FD = 200
_FENCE_MILLISECONDS = 500


def await_order(channel: socket.socket) -> tuple[Any, list[int]]:
    """Greet the server, which learns our process id from the kernel and inspects us before it answers."""
    try:
        channel.send(b"hello")
        order, fds = messages.receive(channel)
    except (EOFError, OSError):
        os._exit(0)
    if "fence" in order:
        order["fence"]["fd"] = fds.pop()
    return order, fds


def fork_agent(channel: socket.socket, order: Any, stdout: int, stderr: int) -> None:
    """Return in the agent's process. This one stays behind to watch over it."""
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    os.close(stdout)
    os.close(stderr)
    for name, value in order["rlimits"].items():
        _, ceiling = resource.getrlimit(getattr(resource, name))
        limit = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(getattr(resource, name), (limit, limit))
    # If the whole host runs out of memory, the kernel should pick a sandbox and not the server.
    with suppress(OSError):
        kernel.write_proc("oom_score_adj", "500")
    kernel.set_inspectable(False)
    watched = {signal.SIGTERM, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    if agent := os.fork():
        _supervise(channel, agent, watched, order.get("fence"))
    if "fence" in order:
        os.close(order["fence"]["fd"])
    channel.close()
    os.setsid()
    kernel.set_inspectable(True)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, watched)


def _supervise(channel: socket.socket, agent: int, watched: set[signal.Signals], fence: Any) -> NoReturn:
    """Pass SIGTERM on, reap orphans, and end with the agent, with the server, or when another server takes over."""
    try:
        signals, signals_in = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(signals_in, warn_on_full_buffer=False)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: _terminate(agent))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, watched)
        channel.send(b"running")
        # Not select(): the channel may have the number that it had in a busy server, and that takes none above 1023.
        events = select.poll()
        for fd in (channel.fileno(), signals):
            events.register(fd, select.POLLIN)
        while channel.fileno() not in (ready := dict(events.poll(_FENCE_MILLISECONDS if fence else None))):
            if fence and os.pread(fence["fd"], 64, 0).decode() != fence["mark"]:
                break
            if ready:
                os.read(signals, 1024)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == agent:
                    channel.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))
                    _end(0)
    except Exception as error:
        os.write(2, f"The sandbox's first process failed: {error!r}\n".encode())
    finally:
        _end(1)


def _terminate(agent: int) -> None:
    with suppress(ProcessLookupError):  # It has just been reaped, and its status is yet to be sent.
        os.kill(agent, signal.SIGTERM)


def _end(status: int) -> NoReturn:
    # The kernel would kill the others too, but only after it has freed this process's lock on the fence.
    if os.getpid() == 1:
        with suppress(OSError):
            os.kill(-1, signal.SIGKILL)
            while True:
                os.wait()
    os._exit(status)


def execute(command: list[str], environment: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        os.write(2, f"Cannot run {command[0]!r}: {error}. Check the version's entry point.\n".encode())
        os._exit(127)
