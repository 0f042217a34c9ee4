"""Where a version's files are kept."""

import asyncio
import shutil
from pathlib import Path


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
        await asyncio.to_thread(shutil.rmtree, self._root / version_id, ignore_errors=True)
