"""Finds the processes of one test server."""

from contextlib import suppress
from pathlib import Path

import psutil


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


def descendants(inn):
    return alive(psutil.Process(inn.server.pid).children(recursive=True))


def mounting(folder, processes=None):
    """Those that have a part of `folder` mounted, whoever their parent now is."""

    def has_it(process):
        with suppress(OSError):
            return str(folder) in Path(f"/proc/{process.pid}/mountinfo").read_text()

    return alive(filter(has_it, psutil.process_iter() if processes is None else processes))


def of_sessions(inn):
    return mounting(inn.data / "volumes", descendants(inn))


def of_templates(inn):
    """Those that have an agent's code, and no session's files."""
    in_sessions = of_sessions(inn)
    return [process for process in mounting(inn.data / "versions", descendants(inn)) if process not in in_sessions]


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def count_sandboxes(inn):
    """Those that were all running at one moment."""
    spaces = set()
    for process in of_sessions(inn):
        with suppress(OSError):
            spaces.add(Path(f"/proc/{process.pid}/ns/pid").readlink())
    return len(spaces)
