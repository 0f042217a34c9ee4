"""Walks over folders that untrusted code made: of any depth, with any modes, and changing meanwhile."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Deeper folders are reopened through "..", so that depth costs no descriptors.
_FOLDERS_KEPT_OPEN = 32
# Empty files take no blocks, yet a disk runs out of them too.
_LEAST_BYTES_PER_ENTRY = 1024


def open_folder(name: str | Path, parent: int | None = None) -> int:
    """Open a folder that is not a link."""
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        return reopen(handle, stat.S_IRWXU)
    finally:
        os.close(handle)


def reopen(handle: int, needed_mode: int) -> int:
    """Open for reading the very thing that an O_PATH descriptor names, first undoing a mode that locks us out."""
    path = Path(f"/proc/self/fd/{handle}")
    mode = stat.S_IMODE(os.fstat(handle).st_mode)
    wanted = (os.R_OK | os.W_OK | os.X_OK) if needed_mode == stat.S_IRWXU else os.R_OK
    if mode & needed_mode != needed_mode and not os.access(path, wanted, effective_ids=True):
        path.chmod(mode | needed_mode)
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


@dataclass
class _Level:
    name: str
    status: os.stat_result
    fd: int | None
    unvisited: list[str]


def walk(parent: int, name: str) -> Iterator[tuple[int, str, os.stat_result]]:
    """Yield (folder, name, status) for an entry and all below it, children first. Links are not followed."""
    levels = [_Level("", os.fstat(parent), os.dup(parent), [name])]
    try:
        while True:
            level = levels[-1]
            assert level.fd is not None
            if level.unvisited:
                name = level.unvisited.pop()
                try:
                    status = os.lstat(name, dir_fd=level.fd)
                    folder = open_folder(name, level.fd) if stat.S_ISDIR(status.st_mode) else None
                except (FileNotFoundError, NotADirectoryError):
                    continue
                if folder is None:
                    yield level.fd, name, status
                    continue
                levels.append(_Level(name, os.fstat(folder), folder, []))
                levels[-1].unvisited = os.listdir(folder)  # noqa: PTH208
                if len(levels) > _FOLDERS_KEPT_OPEN:
                    os.close(level.fd)
                    level.fd = None
            elif len(levels) == 1:
                return
            else:
                above = levels[-2]
                if above.fd is None:
                    above.fd = open_folder("..", level.fd)
                    if not os.path.samestat(os.fstat(above.fd), above.status):
                        raise OSError(errno.EBUSY, "a folder was moved meanwhile")
                levels.pop()
                os.close(level.fd)
                yield above.fd, level.name, level.status
    finally:
        for level in levels:
            if level.fd is not None:
                os.close(level.fd)


def walk_path(path: Path) -> Iterator[tuple[int, str, os.stat_result]]:
    try:
        parent = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    except FileNotFoundError:
        return
    try:
        yield from walk(parent, path.name)
    finally:
        os.close(parent)


def remove(entries: Iterator[tuple[int, str, os.stat_result]]) -> None:
    for folder, name, status in entries:
        with suppress(FileNotFoundError):
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=folder)


def used_bytes(path: Path) -> int:
    total = 0
    linked: set[int] = set()
    for _, _, status in walk_path(path):
        total += _LEAST_BYTES_PER_ENTRY if status.st_ino in linked else disk_bytes(status)
        if status.st_nlink > 1:
            linked.add(status.st_ino)
    return total


def disk_bytes(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, _LEAST_BYTES_PER_ENTRY)
