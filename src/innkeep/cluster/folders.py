"""Proof that servers see the same session files, and the same locks on them."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from innkeep.db import Database
from innkeep.db.location import settle_value
from innkeep.errors import Invalid
from innkeep.ids import new_id

OURS = ".servers"
MARK = f"{OURS}/folder-id"
CURE = (
    "Give every server the same --data folder, on one machine or on a network file system with working locks, "
    "or run sessions on Kubernetes."
)


def identify(folder: Path) -> str:
    """A random id that stays with the folder."""
    if not (folder / MARK).exists():
        (folder / OURS).mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder / OURS, buffering=0) as file, suppress(FileExistsError):
            file.write(new_id("folder").encode())
            os.fsync(file.fileno())
            os.link(file.name, folder / MARK)
    return (folder / MARK).read_text().strip()


async def require_the_installations(database: Database, folder: Path) -> None:
    """This holds even while no other server runs."""
    own = identify(folder)
    if own != (wanted := await database.write(settle_value, "session_folder", own)):
        raise Invalid(
            f"This database's sessions keep their files in another folder than {folder}, so this server would not "
            f"see them. {CURE} If that folder is lost for good, write {wanted} into {folder / MARK}."
        )


@contextmanager
def challenge(folder: Path) -> Iterator[str]:
    """The name of a new, locked file. A copy of the folder has the mark, and cannot have this."""
    with tempfile.NamedTemporaryFile(dir=folder / OURS) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield Path(file.name).name


def meets(folder: Path, name: str) -> bool:
    try:
        with (folder / OURS / name).open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
