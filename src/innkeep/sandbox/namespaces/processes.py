"""A sandbox's processes, measured through its own /proc. This is how limits hold where cgroups cannot be used."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from innkeep.sandbox import trees
from innkeep.sandbox.namespaces.view import SCRATCH

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_OWN_MEMORY = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+)", re.MULTILINE)


@dataclass
class Usage:
    threads: int = 0
    cpu_seconds: float = 0
    resident_bytes: int = 0
    """Never less than the memory really used: shared pages count once for each process."""


class Processes:
    def __init__(self, first_pid: int) -> None:
        self._root = os.open(f"/proc/{first_pid}/root", os.O_PATH)
        self._path = Path(f"/proc/self/fd/{self._root}")

    def close(self) -> None:
        os.close(self._root)

    def usage(self) -> Usage:
        usage = Usage(resident_bytes=self._scratch_bytes())
        for status in self._read_each("stat"):
            fields = status.rpartition(b")")[2].split()
            usage.cpu_seconds += sum(map(int, fields[11:15])) / _TICKS_PER_SECOND
            usage.threads += int(fields[17])
            usage.resident_bytes += int(fields[21]) * _PAGE_BYTES
        return usage

    def memory_bytes(self) -> int:
        """Slower and exact: a shared page is divided among those who share it."""
        kibibytes = sum(int(size) for maps in self._read_each("smaps_rollup") for size in _OWN_MEMORY.findall(maps))
        return kibibytes * 1024 + self._scratch_bytes()

    def deleted_file_bytes(self, device: int) -> int:
        """The disk taken by files that are open but have no name, which no walk would find."""
        sizes = {}
        for process in self._each():
            with suppress(OSError):
                for descriptor in (process / "fd").iterdir():
                    with suppress(OSError):
                        if (status := descriptor.stat()).st_nlink == 0 and status.st_dev == device:
                            sizes[status.st_ino] = trees.disk_bytes(status)
        return sum(sizes.values())

    def signal_agent(self, number: signal.Signals) -> None:
        """Signal all but the first process, which must stay awake to end the sandbox."""
        for process in self._each():
            with suppress(OSError):
                pidfd = os.open(process, os.O_RDONLY)
                try:
                    if process.name != "1":
                        signal.pidfd_send_signal(pidfd, number)
                finally:
                    os.close(pidfd)

    def _each(self) -> list[Path]:
        proc = self._path / "proc"
        return [proc / name for name in os.listdir(proc) if name.isdigit()]  # noqa: PTH208

    def _read_each(self, name: str) -> Iterator[bytes]:
        for process in self._each():
            with suppress(OSError):
                if content := (process / name).read_bytes():
                    yield content

    def _scratch_bytes(self) -> int:
        statuses = [os.statvfs(f"{self._path}{path}") for path in SCRATCH]
        return sum((status.f_blocks - status.f_bfree) * status.f_frsize for status in statuses)
