"""Control groups, v2 or v1, made only beneath the server's own."""

import fcntl
import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from innkeep.sandbox.interface import Limits

Controller = Literal["cpu", "memory", "pids"]
CONTROLLERS: tuple[Controller, ...] = ("cpu", "memory", "pids")

_PERIOD_MICROSECONDS = 100_000
_SERVER_LEAF = "innkeep-server"
_PREFIX = "innkeep-sandboxes-"


@dataclass(frozen=True)
class Place:
    version: int
    folder: Path


class Cgroup:
    """One sandbox's group under each usable controller."""

    def __init__(self, places: dict[Controller, Place]) -> None:
        self.places = places
        self._folders = {place.folder for place in places.values()}

    def enclose(self, pid: int, limits: Limits) -> None:
        for folder in self._folders:
            folder.mkdir()
        if memory := self.places.get("memory"):
            v2 = memory.version == 2
            _write(memory.folder / ("memory.max" if v2 else "memory.limit_in_bytes"), limits.memory_bytes)
            swap = memory.folder / ("memory.swap.max" if v2 else "memory.memsw.limit_in_bytes")
            if swap.exists():
                _write(swap, 0 if v2 else limits.memory_bytes)
        if pids := self.places.get("pids"):
            _write(pids.folder / "pids.max", limits.processes)
        for folder in self._folders:
            _write(folder / "cgroup.procs", pid)

    def cap_cpu(self, cpus: float) -> None:
        if cpu := self.places.get("cpu"):
            quota = max(1000, round(cpus * _PERIOD_MICROSECONDS))
            if cpu.version == 2:
                _write(cpu.folder / "cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
            else:
                with suppress(OSError):  # v1 refuses a quota above the server's own, which then holds anyway.
                    _write(cpu.folder / "cpu.cfs_quota_us", quota)

    def memory_kills(self) -> int:
        place = self.places["memory"]
        events = "memory.events" if place.version == 2 else "memory.oom_control"
        return read_figures(place.folder / events)["oom_kill"]

    def refused_forks(self) -> int:
        return read_figures(self.places["pids"].folder / "pids.events")["max"]

    def remove(self) -> None:
        for folder in self._folders:
            with suppress(OSError):
                folder.rmdir()


class Cgroups:
    """The groups that hold this server's sandboxes. A lock on each tells other servers that it is not stale."""

    def __init__(self, own: dict[Controller, Place]) -> None:
        self.places: dict[Controller, Place] = {}
        self._locks: list[int] = []
        self._numbers = itertools.count()
        name = _PREFIX + uuid.uuid4().hex[:12]
        for place in set(own.values()):
            controllers = [controller for controller in own if own[controller] == place]
            with suppress(OSError):
                self._claim(place, name, controllers)
                self.places |= dict.fromkeys(controllers, Place(place.version, place.folder / name))

    def new(self) -> Cgroup:
        name = str(next(self._numbers))
        return Cgroup({key: Place(place.version, place.folder / name) for key, place in self.places.items()})

    def close(self) -> None:
        for place in self.places.values():
            _remove(place.folder)
        while self._locks:
            os.close(self._locks.pop())

    def _claim(self, own: Place, name: str, controllers: list[Controller]) -> None:
        if own.version == 2:
            _vacate(own.folder)
            _delegate(own.folder, controllers)
        turn = _lock(own.folder, fcntl.LOCK_EX)
        try:
            for other in own.folder.glob(f"{_PREFIX}*"):
                with suppress(OSError):
                    os.close(_lock(other, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    _remove(other)
            (own.folder / name).mkdir()
            self._locks.append(_lock(own.folder / name, fcntl.LOCK_EX))
        finally:
            os.close(turn)
        if own.version == 2:
            _delegate(own.folder / name, controllers)


def own_cgroups() -> dict[Controller, Place]:
    """Where this process is, for each controller that it has."""
    places: dict[Controller, Place] = {}
    with suppress(OSError):
        for names, folder in _memberships():
            if names:
                place, available = Place(1, folder), names.split(",")
            else:
                place = Place(2, folder.parent if folder.name == _SERVER_LEAF else folder)
                available = (place.folder / "cgroup.controllers").read_text().split()
            places |= {controller: place for controller in CONTROLLERS if controller in available}
    return places


def enclosing_memory_groups() -> list[Place]:
    """Those that may limit this process's memory: its own, and each above it that it can see."""
    with suppress(OSError):
        return [
            Place(1 if names else 2, folder)
            for names, own in _memberships()
            if not names or "memory" in names.split(",")
            for folder in (own, *own.parents)
            if (folder / "cgroup.procs").exists()
        ]
    return []


def _memberships() -> Iterator[tuple[str, Path]]:
    """This process's group in each hierarchy, with that one's controllers. v2 names none."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        for folder in _mounted_at(names, Path(path)):
            yield names, folder


def _mounted_at(names: str, path: Path) -> Iterator[Path]:
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        root, point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        matches = kind == "cgroup" and names.split(",")[0] in options if names else kind == "cgroup2"
        if matches and path.is_relative_to(root) and ".." not in path.parts:
            yield point / path.relative_to(root)


def _vacate(own: Path) -> None:
    """In v2 only the root may both have processes and limit its children, so the server moves down into a leaf.

    So do those that launched it, such as `uv run` or a container's init. Other processes are not ours to move.
    """
    if not (own / "cgroup.type").exists():  # the root
        return
    if own.suffix in (".service", ".scope") and not _is_delegated(own):
        # Root could write here, but systemd would stop the whole unit when one sandbox ran out of memory.
        raise PermissionError(f"systemd has not delegated {own}")
    residents = set(map(int, (own / "cgroup.procs").read_text().split()))
    if not residents <= set(_lineage()):
        raise PermissionError(f"{own} has other processes")
    (own / _SERVER_LEAF).mkdir(exist_ok=True)
    for pid in residents:
        _write(own / _SERVER_LEAF / "cgroup.procs", pid)


def _is_delegated(unit: Path) -> bool:
    """systemd marks such a group. Older releases show the mark only to root, but give the group to its user."""
    marked = {"user.delegate", "trusted.delegate"}.intersection(os.listxattr(unit))
    return bool(marked) or unit.stat().st_uid != unit.parent.stat().st_uid


def _lineage() -> Iterator[int]:
    pid = os.getpid()
    with suppress(OSError):  # /proc may hide other users' processes.
        while pid:
            yield pid
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def _delegate(folder: Path, controllers: list[Controller]) -> None:
    _write(folder / "cgroup.subtree_control", " ".join(f"+{controller}" for controller in controllers))


def _lock(folder: Path, how: int) -> int:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, how)
    except OSError:
        os.close(fd)
        raise
    return fd


def _remove(folder: Path) -> None:
    for group in [*folder.glob("[0-9]*"), folder]:
        with suppress(OSError):
            group.rmdir()


def _write(path: Path, value: object) -> None:
    path.write_text(str(value))


def read_figures(file: Path) -> dict[str, int]:
    """A file of the kernel's in which each line is a name and a number."""
    return {name: int(value) for name, value, *_ in map(str.split, file.read_text().splitlines())}
