"""Confines an agent to its pod's loopback, with no privilege and whatever the cluster's network does.

An agent listens on every address and believes whoever calls, so the fence must hold both ways. There are two, since
runtimes differ in what they allow: a network namespace (gVisor, Kata), or a system-call filter (runc).
"""

import asyncio
import ctypes
import errno
import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_SET_DUMPABLE, _SET_NO_NEW_PRIVILEGES = 4, 38

# The audit number of the architecture, and its numbers for socket and seccomp.
_MACHINES = {"x86_64": (0xC000003E, 41, 317), "aarch64": (0xC00000B7, 198, 277)}
_IO_URING_SETUP, _X32 = 425, 0x40000000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ASK_THE_KEEPER, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER, _NEW_LISTENER = 1, 8
_RECEIVE, _ANSWER, _ADD_DESCRIPTOR, _AND_ANSWER = 0xC0502100, 0xC0182101, 0x40182103, 2
_QUESTION = struct.Struct("QIIiIQ6Q")


def hide_from_agent() -> None:
    """The agent is the same user, and could otherwise trace this process or take its descriptors."""
    _check(_libc.prctl(_SET_DUMPABLE, 0, 0, 0, 0))


def enter_own_network() -> bool:
    """Move this process to a network that has only a loopback, if the runtime allows it. Its tunnel stays outside."""
    user, group = os.getuid(), os.getgid()
    if _libc.unshare(_NEW_USER | _NEW_NETWORK):
        return False
    for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
        if (file := Path("/proc/self", name)).exists():
            file.write_text(text)
    request = struct.pack("16sH22x", b"lo", _UP)
    # gVisor has no such request, and its loopback is up already.
    with socket.socket() as any_socket, suppress(OSError):
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, request)
    return True


def filter_this_thread() -> int:
    """From now on this thread, and all that it starts, must ask for IP sockets at the returned descriptor."""
    architecture, socket_call, seccomp_call = _MACHINES[os.uname().machine]
    rules = _rules(architecture, socket_call)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    _check(_libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    return _check(_libc.syscall(seccomp_call, _SET_FILTER, _NEW_LISTENER, program))


def hand_out_sockets(listener: int) -> None:
    """Answer each request with a socket that is tied to the loopback device. Only CAP_NET_RAW could untie it."""

    def answer() -> None:
        question = bytearray(_QUESTION.size)
        try:
            fcntl.ioctl(listener, _RECEIVE, question)
        except OSError:
            return  # The asker was interrupted.
        number, _, _, _, _, _, _, kind, *_ = _QUESTION.unpack(question)
        try:
            with socket.socket(socket.AF_INET, socket.SOCK_STREAM) as made:
                made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                made.setblocking(not kind & socket.SOCK_NONBLOCK)
                gift = struct.pack("QIIII", number, _AND_ANSWER, made.fileno(), 0, kind & socket.SOCK_CLOEXEC)
                fcntl.ioctl(listener, _ADD_DESCRIPTOR, gift)
        except OSError as error:
            with suppress(OSError):
                fcntl.ioctl(listener, _ANSWER, struct.pack("QqiI", number, 0, -(error.errno or errno.EACCES), 0))

    asyncio.get_running_loop().add_reader(listener, answer)


def _rules(architecture: int, socket_call: int) -> list[tuple[int, int, int, int]]:
    """Only TCP over IPv4 stays tied: UDP can name a device for each packet, and IPv6 in an address's scope."""

    def when(test: int, value: int, verdict: int) -> list[tuple[int, int, int, int]]:
        return [(test, 0, 1, value), (_RETURN, 0, 0, verdict)]

    def unless(value: int, verdict: int) -> list[tuple[int, int, int, int]]:
        return [(_IF_EQUAL, 1, 0, value), (_RETURN, 0, 0, verdict)]

    call, calling_convention, family, kind, protocol = ((_LOAD, 0, 0, offset) for offset in (0, 4, 16, 24, 32))
    return [
        calling_convention,
        *unless(architecture, _FAIL | errno.ENOSYS),
        call,
        *when(_IF_AT_LEAST, _X32, _FAIL | errno.ENOSYS),
        *when(_IF_EQUAL, _IO_URING_SETUP, _FAIL | errno.ENOSYS),  # It makes sockets with no system call.
        *unless(socket_call, _ALLOW),
        family,
        *when(_IF_EQUAL, socket.AF_UNIX, _ALLOW),
        *when(_IF_EQUAL, socket.AF_NETLINK, _ALLOW),
        *unless(socket.AF_INET, _FAIL | errno.EAFNOSUPPORT),
        kind,
        (_AND, 0, 0, 0xF),
        *unless(socket.SOCK_STREAM, _FAIL | errno.EACCES),
        protocol,
        *when(_IF_EQUAL, 0, _ASK_THE_KEEPER),
        *when(_IF_EQUAL, socket.IPPROTO_TCP, _ASK_THE_KEEPER),
        (_RETURN, 0, 0, _FAIL | errno.EPROTONOSUPPORT),
    ]


def _check(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
