"""Keys are managed on the server's machine, straight in its database, whether or not it runs."""

from dataclasses import asdict

from cyclopts import App

from innkeep.cli import output
from innkeep.cli.options import AsJson, DatabaseUrl, DataFolder
from innkeep.db import Database
from innkeep.identity import Role, keys
from innkeep.settings import DEFAULT_DATA

app = App(name="keys", help="Create, list and revoke API keys.")


@app.command
def create(name: str, /, *, role: list[Role], data: DataFolder = DEFAULT_DATA, database: DatabaseUrl = None) -> None:
    """Print a new key. It cannot be shown again.

    Parameters
    ----------
    name
        The caller. All of its keys reach the same data.
    role
        What this key may do; repeat it for more. Nothing implies delegate.
    """
    with Database(data, database) as opened:
        print(opened.write_now(keys.create, name, role))


@app.command(name="list")
def list_keys(*, as_json: AsJson = False, data: DataFolder = DEFAULT_DATA, database: DatabaseUrl = None) -> None:
    """List keys by id. The keys themselves are not stored."""
    columns: output.Columns = {
        "Id": lambda key: key["id"],
        "Caller": lambda key: key["caller"],
        "Roles": lambda key: ",".join(key["roles"]),
        "Created": lambda key: output.local_time(key["created_at"]),
        "Revoked": lambda key: output.local_time(key["revoked_at"]),
    }
    with Database(data, database) as opened:
        records = map(asdict, opened.read_now(keys.list_all))
    output.write_listing(records, columns, as_json=as_json, empty="No keys. `innkeep keys create` makes one.")


@app.command
def revoke(key_id: str, /, *, data: DataFolder = DEFAULT_DATA, database: DatabaseUrl = None) -> None:
    """Refuse a key from now on. Give its id, or the key."""
    with Database(data, database) as opened:
        opened.write_now(keys.revoke, key_id)
