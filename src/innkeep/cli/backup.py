from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from innkeep.cli.options import DataFolder
from innkeep.cli.output import say, warn
from innkeep.operations import backup as backups
from innkeep.settings import DEFAULT_DATA


def backup(
    folder: Path, /, *, data: DataFolder = DEFAULT_DATA, files_only: Annotated[bool, Parameter(negative=())] = False
) -> None:
    """Copy an installation, whether or not its server runs.

    Parameters
    ----------
    folder
        A new or empty folder. It will hold every user's data and the server's private key.
    files_only
        With PostgreSQL, whose contents pg_dump copies.
    """
    _report("Backed up", backups.back_up(data, folder, files_only=files_only), folder)


def restore(folder: Path, /, *, data: DataFolder = DEFAULT_DATA) -> None:
    """Make a new data folder from a backup.

    Parameters
    ----------
    folder
        What `innkeep backup` made.
    """
    _report("Restored", backups.restore(folder, data), data)


def _report(done: str, summary: backups.Summary, place: Path) -> None:
    for note in summary.notes:
        warn(note)
    say(f"{done} to {place}. Versions: {summary.versions}. Sessions with files: {summary.sessions}.")
