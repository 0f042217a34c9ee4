"""Space held back for the database. On a full disk even a deletion needs room for its record."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

BALLAST_BYTES = 8 << 20
# Whatever filled the disk may still be writing, and takes all that is freed.
STEP_BYTES = 256 << 10


class Ballast:
    def __init__(self, file: Path) -> None:
        self._file = file

    def take_on(self) -> None:
        if self._size() < BALLAST_BYTES and shutil.disk_usage(self._file.parent).free > 2 * BALLAST_BYTES:
            with suppress(OSError), self._file.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, BALLAST_BYTES)

    def shed(self) -> bool:
        """Free a little. False if nothing was left."""
        if size := self._size():
            os.truncate(self._file, max(size - STEP_BYTES, 0))
        return size > 0

    def _size(self) -> int:
        return self._file.stat().st_size if self._file.exists() else 0
