"""Work on the folder trees that builds make. Links in them are never followed."""

import asyncio
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path


async def in_thread(work: Callable[[], None]) -> None:
    """Like `asyncio.to_thread`, but a cancelled caller waits, so that its clean-up does not race with the work."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


def link_tree(source: Path, destination: Path) -> None:
    shutil.copytree(source, destination, symlinks=True, copy_function=_link_or_copy, dirs_exist_ok=True)


def make_world_readable(root: Path) -> None:
    root.chmod(0o755)
    with os.scandir(root) as entries:
        for entry in entries:
            mode = entry.stat(follow_symlinks=False).st_mode
            wanted = 0o755 if mode & stat.S_IXUSR else 0o644
            if stat.S_ISDIR(mode):
                make_world_readable(Path(entry))
            elif stat.S_ISREG(mode) and stat.S_IMODE(mode) != wanted:
                Path(entry).chmod(wanted)


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, destination)
