"""Copies a tree that an agent made, and may be changing. A link is copied as a link, and never followed."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from innkeep.sandbox import trees

MAX_DEPTH = 200
# What a swap of a file for a folder or a link, or its removal, looks like from the middle of a copy.
_CHANGED_MEANWHILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)


class TreeCopy:
    """Holes and hard links are kept, so a copy is no larger than its source. Sockets and pipes are not copied."""

    def __init__(self, source: Path, target: Path, owner: int | None = None) -> None:
        """`owner` gets all that is inside `target`, which nobody else may be writing to."""
        self._source, self._target, self._owner = source, target, owner
        self._linked: dict[tuple[int, int], Path] = {}
        self.left_out: list[Path] = []
        """What lies too deep for a path to name."""

    def run(self) -> None:
        with suppress(FileNotFoundError), _closing(os.open(self._source, os.O_RDONLY | os.O_DIRECTORY)) as folder:
            self._target.mkdir(mode=0o700)
            self._copy_contents(folder, self._target, 0)

    def _copy_contents(self, folder: int, target: Path, depth: int) -> None:
        for name in os.listdir(folder):
            try:
                if depth == MAX_DEPTH:
                    raise OSError(errno.ENAMETOOLONG, "too deep")
                self._copy(folder, name, target / name, depth)
            except OSError as error:
                if error.errno == errno.ENAMETOOLONG:
                    self.left_out.append(target / name)
                elif error.errno not in _CHANGED_MEANWHILE:
                    raise

    def _copy(self, folder: int, name: str, target: Path, depth: int) -> None:
        # Everything below goes through this one handle, so what is examined is what is read.
        with _closing(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)) as handle:
            status = os.fstat(handle)
            if stat.S_ISLNK(status.st_mode):
                target.symlink_to(os.readlink("", dir_fd=handle))
            elif stat.S_ISDIR(status.st_mode):
                target.mkdir()
                with _closing(trees.reopen(handle, stat.S_IRWXU)) as inner:
                    self._copy_contents(inner, target, depth + 1)
                target.chmod(status.st_mode & 0o777 | stat.S_IRWXU)
            elif stat.S_ISREG(status.st_mode):
                self._copy_file(handle, status, target)
            else:
                return
        if self._owner is not None:
            os.chown(target, self._owner, self._owner, follow_symlinks=False)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)

    def _copy_file(self, handle: int, status: os.stat_result, target: Path) -> None:
        identity = status.st_ino, status.st_mtime_ns
        if first := self._linked.get(identity):
            target.hardlink_to(first)
            return
        with _closing(trees.reopen(handle, stat.S_IRUSR)) as source, target.open("xb", buffering=0) as copy:
            for start, end in _extents(source, status.st_size):
                copy.seek(start)
                while start < end and (sent := os.sendfile(copy.fileno(), source, start, end - start)):
                    start += sent
            copy.truncate(status.st_size)
            os.fchmod(copy.fileno(), status.st_mode & 0o777)
        if status.st_nlink > 1:
            self._linked[identity] = target


def _extents(file: int, size: int) -> Iterator[tuple[int, int]]:
    end = 0
    while end < size:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
            end = min(os.lseek(file, start, os.SEEK_HOLE), size)
        except OSError as error:
            if error.errno == errno.ENXIO:  # the rest is a hole
                return
            raise
        yield start, end


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
