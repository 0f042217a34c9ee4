"""Mounts that the server makes from outside a sandbox."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from innkeep.sandbox.namespaces.guest import kernel

_mounter = ThreadPoolExecutor(1, "sandbox-mounts")


@contextmanager
def excursion() -> Iterator[None]:
    """Let this thread, alone, change its mount namespace; bring it back afterwards."""
    kernel.unshare(kernel.OWN_ROOT_AND_FOLDER)
    with ExitStack() as stack:
        namespace = closed_by(stack, os.open("/proc/thread-self/ns/mnt", os.O_RDONLY))
        folder = closed_by(stack, os.open("/proc/thread-self/cwd", os.O_PATH))
        try:
            yield
        finally:
            kernel.join_namespace(namespace, kernel.NEW_MOUNTS)
            with suppress(PermissionError):
                os.fchdir(folder)


def closed_by(stack: ExitStack, fd: int) -> int:
    stack.callback(os.close, fd)
    return fd


async def mount_into(pidfd: int, folders: Mapping[str, Path]) -> None:
    """The sandbox has no capabilities by now, and never holds a descriptor for a folder of the host."""
    await asyncio.shield(asyncio.wrap_future(_mounter.submit(_mount_into, os.dup(pidfd), folders)))


async def change_root(pidfd: int, folder: str) -> None:
    await asyncio.shield(asyncio.wrap_future(_mounter.submit(_change_root, os.dup(pidfd), folder)))


def _change_root(pidfd: int, folder: str) -> None:
    with ExitStack() as stack:
        closed_by(stack, pidfd)
        with excursion():
            kernel.join_namespace(pidfd, kernel.NEW_MOUNTS)
            kernel.change_root(folder)


def _mount_into(pidfd: int, folders: Mapping[str, Path]) -> None:
    with ExitStack() as stack:
        closed_by(stack, pidfd)
        mounts = {inside: closed_by(stack, kernel.detached_mount(source)) for inside, source in folders.items()}
        with excursion():
            kernel.join_namespace(pidfd, kernel.NEW_MOUNTS)
            for inside, mount in mounts.items():
                kernel.attach_mount(mount, inside)
