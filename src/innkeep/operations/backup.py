"""A backup is a folder: one snapshot of the database, and the files of the versions and sessions in that snapshot."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import select

from innkeep.agents import versions
from innkeep.agents.artifacts import Artifacts
from innkeep.db import Connection, Database
from innkeep.db.location import LOCATION_FILE
from innkeep.db.sqlite import DATABASE_FILE
from innkeep.db.tables.agents import versions as version_rows
from innkeep.db.tables.sessions import sessions
from innkeep.errors import Conflict, Invalid
from innkeep.operations.copying import TreeCopy
from innkeep.sandbox import trees
from innkeep.sandbox.namespaces.host import sandbox_owner
from innkeep.sessions import records

MANIFEST = "backup.json"


@dataclass(frozen=True)
class Summary:
    sessions: int
    versions: int
    notes: list[str]


def back_up(data: Path, destination: Path, *, files_only: bool = False) -> Summary:
    on_postgres = (data / LOCATION_FILE).exists()
    if not on_postgres and not (data / DATABASE_FILE).exists():
        raise Invalid(f"{data} holds no installation. Name the server's data folder with --data.")
    if on_postgres != files_only:
        raise Invalid(
            f"{data} uses PostgreSQL. Back that up with pg_dump, then run this again with --files-only."
            if on_postgres
            else "--files-only is for PostgreSQL. Without the embedded database the files could not be restored."
        )
    with _appearing_whole(destination, beside=data) as folder:
        if files_only:
            shutil.copy(data / LOCATION_FILE, folder)
            summary = _copy_files(data, folder, owner=None)
        else:
            summary = _copy_with_database(data, folder)
        facts = {"innkeep": version("innkeep"), "created_at": int(time.time())}
        (folder / MANIFEST).write_text(json.dumps(facts))
    return summary


def restore(backup: Path, data: Path) -> Summary:
    if not (backup / MANIFEST).is_file():
        raise Invalid(
            f"{backup} is not a whole backup: it has no {MANIFEST}. Name a folder that `innkeep backup` made."
        )
    with _appearing_whole(data, beside=backup) as folder:
        summary = _copy_files(backup, folder, owner=sandbox_owner())
        stored = LOCATION_FILE if (backup / LOCATION_FILE).exists() else DATABASE_FILE
        shutil.copyfile(backup / stored, folder / stored)
        (folder / stored).chmod(0o600)
        if stored == DATABASE_FILE:
            with Database(folder) as database:
                summary.notes.extend(database.write_now(_rebuild_unusable, Artifacts(folder)))
        folder.chmod(0o711)
    return summary


def _copy_with_database(data: Path, folder: Path) -> Summary:
    with Database(data) as live:
        (folder / DATABASE_FILE).touch(mode=0o600)
        with live.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(folder / DATABASE_FILE),))
        with Database(folder) as snapshot:
            keys = snapshot.read_now(_session_keys)
            summary = _copy_files(data, folder, owner=None, keys=keys)
            # What was deleted meanwhile may have been copied in part, so it is deleted from the backup too.
            if set(snapshot.read_now(versions.ids)) - set(live.read_now(versions.ids)):
                raise Conflict("A version was deleted while its files were being copied. Run the backup again.")
            for key in keys - live.read_now(_session_keys):
                snapshot.write_now(records.discard_one, key)
                trees.remove(trees.walk_path(folder / "volumes" / key))
    return summary


def _copy_files(source: Path, target: Path, *, owner: int | None, keys: set[str] | None = None) -> Summary:
    (target / "volumes").mkdir(mode=0o700)
    volumes = [volume for volume in source.glob("volumes/*") if keys is None or volume.name in keys]
    # One copy for each volume, so that no file can come to be shared between two.
    copies = [TreeCopy(volume, target / "volumes" / volume.name, owner) for volume in volumes]
    notes = []
    for copy in (
        TreeCopy(source / "versions", target / "versions"),
        TreeCopy(source / "logs", target / "logs"),
        *copies,
    ):
        copy.run()
        if copy.left_out:
            place = Path(*copy.left_out[0].relative_to(target).parts[:2])
            notes.append(f"{len(copy.left_out)} entries of {place} are nested too deeply, and were left out.")
    return Summary(len(volumes), len(list(target.glob("versions/*"))), notes)


def _session_keys(db: Connection) -> set[str]:
    return set(db.scalars(select(sessions.c.key)))


def _rebuild_unusable(db: Connection, artifacts: Artifacts) -> list[str]:
    """A build is tied to the interpreter that it was made with, which another machine may keep elsewhere."""
    notes = []
    for row in db.execute(select(version_rows).filter_by(status="active")).all():
        if artifacts.code_zip(row.id).exists() and not (artifacts.program(row.id) / "venv/bin/python").exists():
            db.execute(version_rows.update().filter_by(id=row.id).values(status="creating"))
            notes.append(f"{row.agent_name}:{row.number} will be built again: its Python is not at the same path here.")
    return notes


@contextmanager
def _appearing_whole(destination: Path, *, beside: Path) -> Iterator[Path]:
    """A private folder to fill, which then becomes `destination`."""
    destination = destination.resolve()
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise Conflict(f"{destination} exists, and nothing is ever overwritten. Name a new or empty folder.")
    if destination.is_relative_to(beside.resolve()):
        raise Invalid(f"{destination} is inside {beside}, which is being copied. Name a folder outside it.")
    # An empty folder may be a mount point, which cannot be replaced: its entries are moved in instead.
    parent = destination if destination.exists() else destination.parent
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".innkeep-partial-", dir=parent))
    try:
        yield folder
        os.sync()
        if parent == destination:
            shutil.copymode(folder, destination)
            for entry in sorted(folder.iterdir(), key=lambda entry: entry.is_file()):
                entry.rename(destination / entry.name)
        else:
            folder.rename(destination)
    finally:
        trees.remove(trees.walk_path(folder))
