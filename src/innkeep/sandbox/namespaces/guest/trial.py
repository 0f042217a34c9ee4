"""Runs the agent once, in a throwaway session, to learn what its template may do ahead of time."""

import inspect
import os
import socket
import sys
import threading
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from . import environment, messages
from .entry import Entry
from .warming import Warming

_SESSION_FOLDERS = ("/home/session/", "/files/", "/var/lib/agentserver/")
_FILE_EVENTS = {"open", "os.mkdir", "os.listdir", "os.scandir", "sqlite3.connect"}


def is_dependency(path: str) -> bool:
    return path.startswith(("/venv/", "/app/packages/", sys.base_prefix + "/")) or path in ("built-in", "frozen")


def dependencies() -> dict[str, str]:
    """Loaded modules that are not the agent's own, in order of completion, and where each came from."""
    found = {}
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would load it.
        spec = inspect.getattr_static(module, "__spec__", None)
        if isinstance(spec, ModuleSpec) and spec.name == name and spec.origin and is_dependency(spec.origin):
            found[name] = spec.origin
    return found


class Observer:
    def __init__(self) -> None:
        self.changed: list[str] = []
        self.changed_before_import: list[str] = []
        self.session_files: list[str] = []

    def importing_dependency(self) -> bool:
        frame: FrameType | None = sys._getframe()
        while frame:
            code = frame.f_code
            is_import = code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
            if is_import and is_dependency(code.co_filename):
                return True
            frame = frame.f_back
        return False

    def note_change(self, name: str) -> None:
        if not self.importing_dependency():
            self.changed.append(name)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _FILE_EVENTS and isinstance(arguments[0], str | os.PathLike):
            path = os.fsdecode(arguments[0])
            if f"{path}/".startswith(_SESSION_FOLDERS) and self.importing_dependency():
                self.session_files.append(path)
        elif event == "import" and (arguments[1] or "").endswith(".so") and arguments[1].startswith("/venv/"):
            self.changed_before_import = list(self.changed)

    def read_by_native_code(self) -> list[str]:
        """C's getenv cannot be watched, but a library that reads a variable contains its name."""
        names, found = set(self.changed_before_import), set()
        with open("/proc/self/maps") as maps:
            libraries = {line.split()[-1] for line in maps if " /venv/" in line and ".so" in line}
        for library in libraries if names else ():
            with open(library, "rb") as file:
                content = file.read()
            found |= {name for name in names if b"\0%s\0" % os.fsencode(name) in content}
        return sorted(found)


def main(channel: socket.socket) -> None:
    channel.set_inheritable(False)
    entry = Entry(messages.receive(channel)[0])
    entry.set_scene()
    observer, warming = Observer(), Warming(trial=True)
    environment.on_change(observer.note_change)
    sys.addaudithook(observer.audit)
    with environment.recording_reads(observer.importing_dependency) as reads:

        def lesson() -> dict[str, Any]:
            return {
                "modules": dependencies(),
                "reads": dict(reads),
                "changed": observer.changed,
                "read_by_native_code": observer.read_by_native_code(),
                "session_files": observer.session_files,
                "warming": warming.notes(),
            }

        def report_when_asked() -> None:
            channel.recv(1)
            try:
                messages.send(channel, lesson())
            finally:
                channel.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=report_when_asked, daemon=True).start()
        entry.run()
