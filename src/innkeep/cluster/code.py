"""A version's zip and build log, kept in the database so that they reach every server."""

import itertools
import tempfile
from pathlib import Path

from sqlalchemy import select

from innkeep.db import Connection
from innkeep.db.tables.cluster import version_files
from innkeep.errors import NotFound

PIECE_BYTES = 1 << 20


def store(db: Connection, version_id: str, file: Path) -> None:
    this_file = {"version_id": version_id, "name": file.name}
    db.execute(version_files.delete().filter_by(**this_file))
    with file.open("rb") as source:
        for position, content in enumerate(iter(lambda: source.read(PIECE_BYTES), b"")):
            db.execute(version_files.insert(), {**this_file, "position": position, "content": content})


def read(db: Connection, version_id: str, name: str) -> bytes:
    query = select(version_files.c.content).filter_by(version_id=version_id, name=name)
    return b"".join(db.scalars(query.order_by(version_files.c.position)))


def fetch(db: Connection, version_id: str, file: Path) -> None:
    """Make `file`, whole or not at all."""
    query = select(version_files.c.content).filter_by(version_id=version_id, name=file.name)
    file.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        with (partial := Path(scratch, file.name)).open("wb") as target:
            for position in itertools.count():
                if (content := db.scalar(query.filter_by(position=position))) is None:
                    break
                target.write(content)
        if not position:
            raise NotFound("The version has been deleted. List the versions to find another.")
        partial.replace(file)
