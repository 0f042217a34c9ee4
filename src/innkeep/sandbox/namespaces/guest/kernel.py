"""System calls that the standard library lacks. The server uses them too."""

import ctypes
import fcntl
import os
import socket
import struct

NEW_MOUNTS, NEW_CGROUP, NEW_UTS, NEW_IPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEW_USER, NEW_PID, NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
OWN_ROOT_AND_FOLDER = 0x200
NO_SUID, NO_DEVICES, NO_EXEC = 0x2, 0x4, 0x8

_RECURSIVE_SLAVE = 0x4000 | 0x80000
_CURRENT_FOLDER = -100
_OPEN_TREE, _MOVE_MOUNT = 428, 429  # The same on every architecture.
_SET_DUMPABLE, _SET_SECCOMP, _DROP_BOUNDING_CAPABILITY, _SET_NO_NEW_PRIVILEGES = 4, 22, 24, 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        paths = [
            os.fsdecode(argument) for argument in arguments if isinstance(argument, bytes) and argument[:1] == b"/"
        ]
        raise OSError(number, f"{function}: {os.strerror(number)}", *paths[:1])
    return result


def unshare(namespaces: int) -> None:
    call("unshare", namespaces)


def join_namespace(fd: int, kind: int) -> None:
    call("setns", fd, kind)


def become(uid: int, gid: int, *, namespaces: int) -> None:
    """Enter a new user namespace, as the same user, along with other new `namespaces`."""
    unshare(NEW_USER | namespaces)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        write_proc(name, text)


def write_proc(name: str, text: str) -> None:
    fd = os.open(f"/proc/self/{name}", os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


def keep_mounts_to_ourselves() -> None:
    call("mount", None, b"/", None, _RECURSIVE_SLAVE, None)


def mount(filesystem: str, target: str, flags: int, options: str = "") -> None:
    call("mount", filesystem.encode(), os.fsencode(target), filesystem.encode(), flags, options.encode())


def detached_mount(path: str | os.PathLike[str]) -> int:
    """A descriptor for `path` as a file system of its own. Unlike a folder's descriptor, ".." does not leave it."""
    clone, recursive = 0x1, 0x8000
    return call("syscall", _OPEN_TREE, _CURRENT_FOLDER, os.fsencode(path), clone | recursive | os.O_CLOEXEC)


def attach_mount(fd: int, target: str | os.PathLike[str]) -> None:
    empty_source_path = 0x4
    call("syscall", _MOVE_MOUNT, fd, b"", _CURRENT_FOLDER, os.fsencode(target), empty_source_path)


def change_root(folder: str) -> None:
    """Make a mount the root of every process in this mount namespace, and drop all that lay outside it."""
    detach = 0x2
    os.chdir(folder)
    call("pivot_root", b".", b".")
    call("umount2", b".", detach)


def set_inspectable(inspectable: bool) -> None:
    """Whether other processes of the same user may reach our memory and descriptors through /proc."""
    call("prctl", _SET_DUMPABLE, int(inspectable), 0, 0, 0)


def raise_loopback() -> None:
    with socket.socket() as any_socket:
        set_flags, up_and_running = 0x8914, 0x41
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up_and_running))


def drop_bounding_capabilities() -> None:
    capability = 0
    while _libc.prctl(_DROP_BOUNDING_CAPABILITY, ctypes.c_long(capability), 0, 0, 0) == 0:
        capability += 1


def drop_capabilities() -> None:
    drop_bounding_capabilities()
    version_3 = 0x20080522
    call("capset", struct.pack("Ii", version_3, 0), bytes(24))
    call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def add_seccomp_filter(program: bytes) -> None:
    instructions = ctypes.create_string_buffer(program)
    filter_mode = 2
    call("prctl", _SET_SECCOMP, filter_mode, struct.pack("HP", len(program) // 8, ctypes.addressof(instructions)))
