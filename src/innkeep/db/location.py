"""Ties a data folder to its database. Served with any other, the folder's files would all look like orphans."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, select

from innkeep.db.sqlite import DATABASE_FILE, Sqlite
from innkeep.db.store import Store
from innkeep.db.tables.installation import installation
from innkeep.errors import Invalid
from innkeep.files import replace_file
from innkeep.ids import new_id

if TYPE_CHECKING:
    from innkeep.db.postgres import Postgres

LOCATION_FILE = "database.json"


def open_store(data: Path, url: str | None) -> Store:
    """With no `url`: the PostgreSQL that the folder was last used with, if any, and else the embedded database."""
    # Others may pass through the folder to reach ca.pem, and can read nothing else.
    data.mkdir(mode=0o711, parents=True, exist_ok=True)
    known = json.loads(file.read_bytes()) if (file := data / LOCATION_FILE).exists() else {}
    if not url and not known:
        return Sqlite(data / DATABASE_FILE)
    if not known and (data / DATABASE_FILE).exists():
        raise Invalid(
            f"{data} holds an installation on the embedded database. "
            "Move it with `innkeep database move --database URL`, or choose another --data."
        )
    from innkeep.db.postgres import Postgres  # the driver is slow to import

    store = Postgres(url or known["address"])
    if known and known["installation"] != store.read(lambda db: shared_value(db, "id")):
        raise Invalid(
            f"{data} belongs to another installation, whose database was at ({known['address']}). "
            "Give that database, or a restored copy of it, or choose another --data."
        )
    tie(data, store)
    return store


@contextmanager
def folder_lock(data: Path, *, shared: bool = False) -> Iterator[None]:
    """Servers on one PostgreSQL may share a data folder. Anything else needs it to itself."""
    with (data / "server.lock").open("a+") as lock:
        try:
            fcntl.lockf(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError:
            raise OSError(f"Another server is using {data}. Stop it, or choose another --data.") from None
        yield


def tie(data: Path, store: "Postgres") -> None:
    installation_id = store.write(lambda db: settle_value(db, "id", new_id("installation")))
    location = {"installation": installation_id, "address": store.address}
    replace_file(data / LOCATION_FILE, json.dumps(location).encode(), mode=0o600)


def shared_value(db: Connection, name: str) -> str | None:
    value: str | None = db.scalar(select(installation.c.value).filter_by(name=name))
    return value


def settle_value(db: Connection, name: str, proposed: str) -> str:
    """What the whole installation uses: the first value that any server proposed."""
    if stored := shared_value(db, name):
        return stored
    db.execute(installation.insert().values(name=name, value=proposed))
    return proposed
