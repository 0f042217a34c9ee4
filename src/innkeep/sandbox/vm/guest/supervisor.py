"""The machine's first process. It does for one sandbox, inside the machine, what the server does for those outside."""

import fcntl
import os
import select
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from innkeep.sandbox.namespaces.guest import cold, init, kernel, messages
from innkeep.sandbox.vm.guest import roots
from innkeep.sandbox.vm.guest.link import STDERR, STDOUT, Link

# boot.sh leaves these open.
_PORT, _CGROUP = 3, 4
_ADD_ENTROPY, _RESEED = 0x40085203, 0x5207
_LISTEN_POLL_SECONDS, _LIMIT_POLL_SECONDS = 0.05, 1
_DRAIN_SECONDS = 20


def main() -> NoReturn:
    link = Link(_PORT, is_host=False)
    link.say(booted=True)
    note = link.hear()
    if "pin" in note:
        roots.pin(note["pin"])
        os.execv(sys.executable, sys.orig_argv)
    guest, own_files = note["guest"], roots.mapped_files("self") if note.get("trial") else {}
    socket.sethostname(guest["hostname"])
    kernel.raise_loopback()
    if guest["root"] == "system":
        roots.furnish("", guest["memory_bytes"])
    else:
        roots.enter(guest["root"], guest["memory_bytes"])
    sandbox = _Sandbox(guest, note.get("template"))
    if "template" in note:
        link.say(**sandbox.park(note["template"]["plan"]))
        note = link.hear()  # Here it is saved, and every session's machine goes on from here.
        roots.enter(guest["root"], guest["memory_bytes"])
        sandbox.channel.send(b"go")
    _freshen(note)
    roots.mount_volume(guest["volume"])
    _Session(link, sandbox, note, own_files).run()


def _freshen(note: Any) -> None:
    seed = bytes.fromhex(note["seed"])
    with open("/dev/urandom", "rb") as pool:
        fcntl.ioctl(pool, _ADD_ENTROPY, struct.pack("ii", 8 * len(seed), len(seed)) + seed)
        fcntl.ioctl(pool, _RESEED)
    time.clock_settime(time.CLOCK_REALTIME, note["time"])


class _Sandbox:
    """The agent's processes: an ordinary user's, with the same first process as a sandbox on the host has."""

    def __init__(self, guest: Any, template: Any) -> None:
        _set("cgroup.subtree_control", "+memory +pids")
        os.mkdir("agent", dir_fd=_CGROUP)
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        kernel.unshare(kernel.NEW_PID)
        self.pid = os.fork()
        if not self.pid:
            self.channel.close()
            _confine(guest)
            if template:
                os.dup2(theirs.fileno(), init.INHERITED_FD)
                os.execve(template["command"][0], template["command"], template["environment"])
            cold.main(theirs)
        theirs.close()
        if not self.channel.recv(16):
            raise ProcessLookupError("the agent's interpreter did not start")

    def park(self, plan: Any) -> Any:
        """Have the template import, and let go of every shared folder."""
        messages.send(self.channel, plan)
        report, _ = messages.receive(self.channel)
        if not report["obstacle"]:
            self.channel.recv(16)
            roots.leave()
        return report


def _confine(guest: Any) -> None:
    _set("agent/cgroup.procs", "0")
    os.close(_PORT)
    os.close(_CGROUP)
    kernel.mount("proc", "/proc", kernel.NO_SUID | kernel.NO_DEVICES | kernel.NO_EXEC)
    os.chdir(guest["workdir"])
    kernel.drop_bounding_capabilities()
    os.setgid(guest["uid"])
    os.setuid(guest["uid"])
    kernel.drop_capabilities()
    kernel.add_seccomp_filter(bytes.fromhex(guest["seccomp"]))


class _Session:
    def __init__(self, link: Link, sandbox: _Sandbox, note: Any, own_files: dict[str, int]) -> None:
        self._link, self._sandbox, self._note, self._own_files = link, sandbox, note, own_files
        self._trial, self._their_trial = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._ended = False
        self._said: set[str] = set()

    def run(self) -> NoReturn:
        link, sandbox, guest = self._link, self._sandbox, self._note["guest"]
        self._order()
        link.watched[sandbox.channel.fileno()] = lambda: setattr(self, "_ended", True)
        checked_at = 0.0
        while not self._ended:
            listening = "listening" in self._said
            link.step(_LIMIT_POLL_SECONDS if listening else _LISTEN_POLL_SECONDS)
            if not listening and _accepts(guest["port"]):
                self._say_once("listening")
            if time.monotonic() - checked_at > _LIMIT_POLL_SECONDS:
                checked_at = time.monotonic()
                self._check_limits()
            while link.notes:
                if "stop" in link.notes.popleft():
                    os.kill(sandbox.pid, signal.SIGTERM)
                else:
                    self._ask_for_lesson()
        self._finish()

    def _order(self) -> None:
        link, note, guest = self._link, self._note, self._note["guest"]
        _set("agent/memory.max", guest["memory_bytes"])
        _set("agent/pids.max", guest["processes"])
        link.ports = [guest["port"]]
        for port in note["ports"]:
            link.forward(port)
        ends = []
        for stream in (STDOUT, STDERR):
            ours, theirs = os.pipe()
            os.fchown(theirs, guest["uid"], guest["uid"])  # Or /dev/stdout would not open.
            link.carry(stream, ours, outwards=True)
            ends.append(theirs)
        if note["trial"]:
            messages.send(self._trial, note["trial"])
            ends.append(self._their_trial.detach())
        messages.send(self._sandbox.channel, note["order"], ends)
        for end in ends:
            os.close(end)
        while (words := self._sandbox.channel.recv(16)) != b"running":
            if not words:
                raise ProcessLookupError("the agent's first process ended")
        self._say_once("running")

    def _ask_for_lesson(self) -> None:
        with suppress(EOFError, OSError):  # The agent has ended, and the server is about to hear how.
            mapped = self._own_files | roots.mapped_files("2")
            self._trial.send(b"?")
            self._link.say(lesson=messages.receive(self._trial)[0] | {"mapped": mapped})

    def _check_limits(self) -> None:
        if _count("agent/memory.events", "oom_kill"):
            self._say_once("memory")
        if _count("agent/pids.events", "max"):
            self._say_once("processes")

    def _say_once(self, subject: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            self._link.say(**{subject: True})

    def _finish(self) -> NoReturn:
        link = self._link
        link.watched.clear()
        words = self._sandbox.channel.recv(16)
        os.waitpid(self._sandbox.pid, 0)
        os.sync()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while link.reading and time.monotonic() < deadline:
            link.step(0.1)
        self._check_limits()
        status = int(words or -signal.SIGKILL)
        link.say(status=status, out_of_memory="memory" in self._said and status == -signal.SIGKILL)
        link.flush()
        while True:
            select.select([], [], [])  # The monitor ends the machine.


def _accepts(port: int) -> bool:
    with socket.socket() as knock:
        return knock.connect_ex(("127.0.0.1", port)) == 0


def _set(name: str, value: object) -> None:
    with open(os.open(name, os.O_WRONLY, dir_fd=_CGROUP), "wb") as file:
        file.write(str(value).encode())


def _count(name: str, event: str) -> int:
    with open(os.open(name, os.O_RDONLY, dir_fd=_CGROUP), "rb") as file:
        return int(dict(map(bytes.split, file))[event.encode()])
