"""Installed environments, kept so that the same packages are installed and compiled once.

Several servers may share the folder. An entry appears by one rename and never changes; a version gets hard links to its
files, so removing an entry harms nobody.
"""

import asyncio
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from innkeep.agents.trees import in_thread, link_tree

KEEP_UNUSED_SECONDS = 14 * 24 * 3600
TRUST_PINS_SECONDS = 600  # as long as PyPI lets a client keep its list of releases
_LOCK_POLL_SECONDS = 0.1


class Environments:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def provide(self, key: str, venv: Path, install: Callable[[], Awaitable[None]]) -> bool:
        """Fill `venv` from the entry `key`, or call `install` to fill it and keep that. True if it was reused."""
        self._folder.mkdir(parents=True, exist_ok=True)
        entry = self._folder / key
        async with _locked(entry.with_suffix(".lock")):
            if entry.exists():
                os.utime(entry)
                await in_thread(lambda: link_tree(entry, venv))
                return True
            await install()
            await in_thread(lambda: _keep(venv, entry))
        await in_thread(self._remove_unused)
        return False

    def recent_pins(self, question: str) -> list[str] | None:
        path = self._folder / f"{question}.pins"
        with suppress(FileNotFoundError):
            if _age(path) < TRUST_PINS_SECONDS:
                return path.read_text().splitlines()
        return None

    def remember_pins(self, question: str, pins: list[str]) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self._folder, suffix=".pins", delete=False) as file:
            file.write("\n".join(pins))
        Path(file.name).replace(self._folder / f"{question}.pins")

    def _remove_unused(self) -> None:
        for pins in self._folder.glob("*.pins"):
            with suppress(FileNotFoundError):
                if _age(pins) > KEEP_UNUSED_SECONDS:
                    pins.unlink()
        for lock in self._folder.glob("*.lock"):
            entry = lock.with_suffix("")
            with suppress(OSError), lock.open("a") as held:
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(_partial(entry), ignore_errors=True)
                if _age(entry) > KEEP_UNUSED_SECONDS:
                    shutil.rmtree(entry.rename(_partial(entry)))


def _keep(venv: Path, entry: Path) -> None:
    shutil.rmtree(_partial(entry), ignore_errors=True)
    link_tree(venv, _partial(entry))
    os.utime(_partial(entry).rename(entry))


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _partial(entry: Path) -> Path:
    return entry.with_suffix(".partial")


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """Polled, so that waiting holds no thread and can be cancelled."""
    with path.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(_LOCK_POLL_SECONDS)
        yield
