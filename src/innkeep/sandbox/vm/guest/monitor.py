"""Stands in for the agent in QEMU's sandbox: it has the agent's port, output and exit status, and takes its signals.

So the server treats a machine like any other sandbox, and never parses a byte of the machine's link itself.
"""

import os
import resource
import signal
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from innkeep.sandbox.namespaces.guest import messages
from innkeep.sandbox.vm.guest.link import STDERR, STDOUT, BrokenLink, Link
from innkeep.sandbox.vm.guest.qemu import Qemu

_LIMITS = ("memory", "processes")
_FLUSH_SECONDS = 10
_SEED_BYTES = 64


def main(server: socket.socket) -> NoReturn:
    plan, files = messages.receive(server)
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))
    qemu = Qemu(plan["machine"], restore=plan["mode"] == "restore")
    link = Link(qemu.link.fileno(), is_host=True, ports=plan.get("ports", ()))
    link.watched[qemu.console] = qemu.read_console
    try:
        qemu.run()
        if plan["mode"] != "restore":
            link.hear()
        if plan["mode"] == "snapshot":
            _snapshot(server, qemu, link, plan, files[0])
        elif plan["mode"] == "probe":
            messages.send(server, {})
        else:
            _run(server, link, plan, socket.socket(fileno=files[0]) if files else None)
    except BrokenLink as error:
        messages.send(server, {"fault": f"{error}: {qemu.last_words()}".rstrip(": ")})
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(0)


def _snapshot(server: socket.socket, qemu: Qemu, link: Link, plan: Any, file: int) -> None:
    link.say(pin=plan["pin"])
    link.hear()
    link.say(guest=plan["guest"], template=plan["template"])
    report = link.hear()
    if not report.get("obstacle"):
        qemu.save(file)
    messages.send(server, report)


def _run(server: socket.socket, link: Link, plan: Any, trial: socket.socket | None) -> NoReturn:
    link.carry(STDOUT, 1, outwards=False)
    link.carry(STDERR, 2, outwards=False)
    link.say(
        **{name: plan[name] for name in ("guest", "order", "ports")},
        trial=trial and messages.receive(trial)[0],
        seed=os.urandom(_SEED_BYTES).hex(),
        time=time.time(),
    )
    signals, signals_in = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(signals_in)
    signal.signal(signal.SIGTERM, lambda *_: None)

    def pass_on(fd: int, subject: str) -> None:
        del link.watched[fd]
        link.say(**{subject: True})

    link.watched[signals] = partial(pass_on, signals, "stop")
    if trial:
        link.watched[trial.fileno()] = partial(pass_on, trial.fileno(), "report")

    # A guest gets to say each of these once.
    awaited = {"running", "listening", "lesson", *_LIMITS}
    while "status" not in (note := link.hear()):
        for subject in awaited & set(note):
            awaited.remove(subject)
            if subject == "listening":
                link.forward(plan["guest"]["port"])
            elif subject == "lesson" and trial:
                messages.send(trial, note["lesson"])
            else:
                messages.send(server, {subject: True})
    if note.get("out_of_memory"):
        messages.send(server, {"out_of_memory": True})
    deadline = time.monotonic() + _FLUSH_SECONDS
    while not link.flushed and time.monotonic() < deadline:
        link.step(0.1)
    _exit_as(note["status"])


def _exit_as(status: Any) -> NoReturn:
    with suppress(TypeError, ValueError, OverflowError, OSError):
        if status >= 0:
            os._exit(status)
        signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os.kill(os.getpid(), signal.SIGKILL)
    os._exit(1)
