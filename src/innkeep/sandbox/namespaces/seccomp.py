"""System call filters, compiled by libseccomp. A call from another architecture's table kills its thread."""

import ctypes
import errno
import functools
import os
import socket
import struct

from innkeep.sandbox.interface import SandboxError
from innkeep.sandbox.namespaces.guest import kernel

# Parts of the kernel that no agent needs, and that namespaces do not divide or that exploits favour.
_NEVER = """
    acct add_key bpf delete_module fanotify_init finit_module init_module io_uring_enter io_uring_register
    io_uring_setup ioperm iopl kcmp kexec_file_load kexec_load keyctl lookup_dcookie mbind migrate_pages modify_ldt
    move_pages name_to_handle_at open_by_handle_at perf_event_open pidfd_getfd process_madvise process_vm_readv
    process_vm_writev ptrace quotactl quotactl_fd reboot request_key setns swapoff swapon syslog uselib userfaultfd
"""
# What a template needs to make a sandbox inside its own.
_NESTING = """
    chroot fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree open_tree_attr pivot_root umount
    umount2 unshare
"""
_ADDRESS_FAMILIES = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16}  # The last is netlink: getaddrinfo uses it.

_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000
_EQUAL, _GREATER, _MASKED_EQUAL = 4, 6, 7


@functools.cache
def compile_filter(*, nesting: bool) -> bytes:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise SandboxError("libseccomp is not installed. Install it: apt-get install libseccomp2.") from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def check(result: int) -> None:
        if result < 0:
            raise SandboxError(f"libseccomp refused the filter ({os.strerror(-result)}). Upgrade it to 2.5 or later.")

    def deny(name: str, error: int = errno.EPERM, first_argument: tuple[int, int, int] | None = None) -> None:
        if (number := library.seccomp_syscall_resolve_name(name.encode())) != -1:
            test = struct.pack("IIQQ", 0, *first_argument) if first_argument else None
            check(library.seccomp_rule_add_array(context, _FAIL_WITH | error, number, int(bool(test)), test))

    try:
        for name in _NEVER.split():
            deny(name)
        for family in set(range(max(_ADDRESS_FAMILIES))) - _ADDRESS_FAMILIES:
            deny("socket", errno.EAFNOSUPPORT, (_EQUAL, family, 0))
        deny("socket", errno.EAFNOSUPPORT, (_GREATER, max(_ADDRESS_FAMILIES), 0))
        # It could take a whole disk between two measurements. The C library falls back on writing.
        deny("fallocate", errno.EOPNOTSUPP)
        if not nesting:
            for name in _NESTING.split():
                deny(name)
            deny("clone", errno.EPERM, (_MASKED_EQUAL, kernel.NEW_USER, kernel.NEW_USER))
            # A filter cannot see its flags. The C library falls back on clone.
            deny("clone3", errno.ENOSYS)
        with os.fdopen(os.memfd_create("seccomp"), "rb") as compiled:
            check(library.seccomp_export_bpf(context, compiled.fileno()))
            compiled.seek(0)
            return compiled.read()
    finally:
        library.seccomp_release(context)
