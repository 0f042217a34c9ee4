"""Where a version's files are kept."""

import asyncio
from contextlib import suppress
from pathlib import Path

from innkeep.sandbox import trees


class Artifacts:
    def __init__(self, data: Path) -> None:
        self._root = data / "versions"
        self._root.mkdir(mode=0o700, exist_ok=True)

    def code_zip(self, version_id: str) -> Path:
        return self._root / version_id / "code.zip"

    def build_log(self, version_id: str) -> Path:
        return self._root / version_id / "build.log"

    def program(self, version_id: str) -> Path:
        return self._root / version_id / "program"

    def stored(self) -> set[str]:
        return {folder.name for folder in self._root.iterdir()}

    async def remove(self, version_id: str) -> None:
        with suppress(OSError):  # What is left is removed at the next start.
            await asyncio.to_thread(trees.remove, trees.walk_path(self._root / version_id))
