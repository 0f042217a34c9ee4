"""Keys are managed on the server's machine, straight in its database, whether or not it runs."""

import json
from dataclasses import asdict
from pathlib import Path

from cyclopts import App

from innkeep.db import Database
from innkeep.identity import Role, keys
from innkeep.settings import DEFAULT_DATA

app = App(name="keys", help="Create, list and revoke API keys.")


@app.command
def create(name: str, /, *, role: list[Role], data: Path = DEFAULT_DATA) -> None:
    """Print a new key. It cannot be shown again.

    Parameters
    ----------
    name
        The caller. All of its keys reach the same data.
    role
        What this key may do; repeat it for more. Nothing implies delegate.
    data
        The server's data folder.
    """
    with Database(data) as database:
        print(database.write_now(keys.create, name, role))


@app.command(name="list")
def list_keys(*, data: Path = DEFAULT_DATA) -> None:
    """List keys by id. The keys themselves are not stored."""
    with Database(data) as database:
        print(json.dumps([asdict(key) for key in database.read_now(keys.list_all)]))


@app.command
def revoke(key_id: str, /, *, data: Path = DEFAULT_DATA) -> None:
    """Refuse a key from now on. Give its id, or the key."""
    with Database(data) as database:
        database.write_now(keys.revoke, key_id)
