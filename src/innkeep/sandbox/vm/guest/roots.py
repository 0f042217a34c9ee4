"""The machine's file system: folders that QEMU shares, and scratch in memory.

QEMU cannot save a machine that has a shared folder mounted. So one that is to be saved first pins the files that its
processes will map, by mounting copies over them, and leaves its root altogether once the imports are done.
"""

import os
from collections.abc import Iterable, Mapping

from innkeep.sandbox.namespaces.guest import kernel

_READ_ONLY, _BIND, _DETACH = 0x1, 0x1000, 0x2
_PLAIN = kernel.NO_SUID | kernel.NO_DEVICES
_TRANSPORT = "trans=virtio,version=9p2000.L,msize=512000,access=any"
_NEXT = "/tmp"


def enter(share: str, scratch_bytes: int) -> None:
    """Make a shared folder every process's root."""
    # What cannot change may be cached for good.
    _mount(share, _NEXT, "9p", _PLAIN | _READ_ONLY, f"{_TRANSPORT},cache=loose")
    furnish(_NEXT, scratch_bytes)
    _pivot()


def furnish(root: str, scratch_bytes: int) -> None:
    _mount("dev", f"{root}/dev", "devtmpfs", kernel.NO_SUID | _READ_ONLY)
    kernel.mount("devpts", f"{root}/dev/pts", kernel.NO_SUID | kernel.NO_EXEC, "ptmxmode=0666")
    for scratch in (f"{root}/tmp", f"{root}/dev/shm"):
        # The interpreter is seen at its path on the host, which may lie here.
        covered = {entry.path: (entry.is_dir(), kernel.detached_mount(entry.path)) for entry in os.scandir(scratch)}
        kernel.mount("tmpfs", scratch, _PLAIN, f"size={scratch_bytes},mode=1777")
        for path, (is_folder, mount) in covered.items():
            os.mkdir(path) if is_folder else os.mknod(path)
            _attach(mount, path)


def leave() -> None:
    """Move every process to an empty root."""
    kernel.mount("tmpfs", _NEXT, _PLAIN)
    for folder in ("tmp", "proc"):
        os.mkdir(f"{_NEXT}/{folder}")
    _pivot()


def mount_volume(places: Mapping[str, list[str]]) -> None:
    for share, (first, *others) in places.items():
        # The server changes these files too, so only mapped pages are cached.
        _mount(share, first, "9p", _PLAIN, f"{_TRANSPORT},cache=mmap")
        for other in others:
            _mount(first, other, "", _BIND)


def mapped_files(pid: str) -> dict[str, int]:
    """The files of the root that a process has mapped, and their sizes."""
    with open(f"/proc/{pid}/maps") as maps:
        paths = {fields[5] for line in maps if len(fields := line.rstrip("\n").split(None, 5)) == 6}
    root = os.stat("/").st_dev
    return {path: os.stat(path).st_size for path in paths if os.path.isfile(path) and os.stat(path).st_dev == root}


def pin(paths: Iterable[str]) -> None:
    copies = "/dev/shm"
    kernel.mount("tmpfs", copies, _PLAIN, "size=100%")
    for number, path in enumerate(filter(os.path.isfile, paths)):
        with open(path, "rb") as original, open(f"{copies}/{number}", "wb") as copy:
            while chunk := original.read(1 << 20):
                copy.write(chunk)
            os.fchmod(copy.fileno(), 0o555)
        _mount(copy.name, path, "", _BIND)
    kernel.call("umount2", copies.encode(), _DETACH)


def _pivot() -> None:
    # Only the agent's side could mount its /proc again.
    _attach(kernel.detached_mount("/proc"), f"{_NEXT}/proc")
    kernel.change_root(_NEXT)
    os.chdir("/")


def _attach(mount: int, target: str) -> None:
    kernel.attach_mount(mount, target)
    os.close(mount)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    kernel.call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())
