"""Space held back for the database. On a full disk even a deletion needs room for its record."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

BALLAST_BYTES = 8 << 20


class Ballast:
    def __init__(self, file: Path) -> None:
        self._file = file

    def take_on(self) -> None:
        if not self._file.exists() and shutil.disk_usage(self._file.parent).free > 2 * BALLAST_BYTES:
            with suppress(OSError), self._file.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, BALLAST_BYTES)

    def drop(self) -> bool:
        """Whether that freed anything."""
        try:
            self._file.unlink()
        except FileNotFoundError:
            return False
        return True
