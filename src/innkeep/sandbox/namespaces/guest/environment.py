"""Environment variables that dependencies read as they are imported. A template fixes what they saw for good."""

import hashlib
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_LISTENING = "0A"


def digest(value: str | None) -> str:
    """Values may be secrets, and only their equality matters."""
    return "unset" if value is None else hashlib.sha256(os.fsencode(value)).hexdigest()


@contextmanager
def recording_reads(when: Callable[[], bool]) -> Iterator[dict[str, list[str]]]:
    """Yield, for each variable read, the digests of the values that were seen."""
    seen: dict[str, list[str]] = {}
    environ: Any = type(os.environ)
    read = environ.__getitem__

    def recording(self: Any, name: Any) -> Any:
        value = None
        try:
            value = read(self, name)
            return value
        finally:
            if isinstance(name, str | bytes) and not _is_wsgiref_copying() and when():
                values = seen.setdefault(os.fsdecode(name), [])
                if (found := digest(value)) not in values:
                    values.append(found)

    environ.__getitem__ = recording
    try:
        yield seen
    finally:
        environ.__getitem__ = read


def _is_wsgiref_copying() -> bool:
    """It copies every variable on import, and OpenTelemetry imports it. `adopt` takes that copy again."""
    reader = sys._getframe(2).f_back
    return reader is not None and reader.f_globals.get("__name__") == "wsgiref.handlers"


def adopt(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)
    if wsgi := sys.modules.get("wsgiref.handlers"):
        wsgi.BaseHandler.os_environ = wsgi.read_environ()


def on_change(callback: Callable[[str], None]) -> None:
    """Call back with a variable's name just before os.environ changes it."""
    put, unset = os.putenv, os.unsetenv
    current: Mapping[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]

    def putting(name: Any, value: Any) -> None:
        if current.get(os.fsencode(name)) != os.fsencode(value):
            callback(os.fsdecode(name))
        put(name, value)

    def unsetting(name: Any) -> None:
        if os.fsencode(name) in current:
            callback(os.fsdecode(name))
        unset(name)

    os.putenv, os.unsetenv = putting, unsetting


def restart_if_changed(fixed: Collection[str], restart: Callable[[], None]) -> None:
    """A session may set what the trial run did not, say from a .env among its files. It must then import afresh."""
    agent = os.getpid()

    def check(name: str) -> None:
        if name in fixed and os.getpid() == agent and not _is_serving():
            print(f"Starting again, cold: the agent set {name}, which a dependency reads on import.", file=sys.stderr)
            sys.stdout.flush()
            restart()

    on_change(check)


def _is_serving() -> bool:
    port = f":{int(os.environ.get('PORT', 8088)):04X}"
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as sockets:
            if any(row[1].endswith(port) and row[3] == _LISTENING for row in map(str.split, sockets)):
                return True
    return False
