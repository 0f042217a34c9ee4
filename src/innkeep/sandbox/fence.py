"""Keeps a volume to one sandbox when several servers share it, even if one of them is paused or cut off.

The sandbox's own first process holds a lock on the volume's fence file, and ends the sandbox as soon as the file names
another epoch than its own. The lock is what makes it safe; the epoch decides who gives way.
"""

import asyncio
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from innkeep.sandbox.interface import SandboxError

WAIT_SECONDS = 20
_DIGITS = 20


def mark(epoch: int) -> str:
    return f"{epoch:0{_DIGITS}}"


async def take(volume: Path, epoch: int) -> int:
    """A descriptor that holds the lock until its last copy is closed."""
    fence, own = os.open(volume / "fence", os.O_RDWR | os.O_CREAT, 0o600), mark(epoch).encode()
    deadline = time.monotonic() + WAIT_SECONDS
    try:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(fence, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.pwrite(fence, own, 0)
                return fence
            if (current := os.pread(fence, _DIGITS, 0)) > own:
                break
            if current != own:
                os.pwrite(fence, own, 0)
            await asyncio.sleep(0.02)
        raise SandboxError("Another server still runs this session's sandbox. Try again, or stop that server.")
    except BaseException:
        os.close(fence)
        raise


async def evict(volume: Path, epoch: int) -> None:
    with suppress(FileNotFoundError):
        os.close(await take(volume, epoch))
