"""Principals are mapped on the server's machine, straight in its database, whether or not it runs."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter

from innkeep.cli import output
from innkeep.cli.options import AsJson, DatabaseUrl, DataFolder
from innkeep.db import Database
from innkeep.identity import Role, principals
from innkeep.settings import DEFAULT_DATA

app = App(name="principals", help="Map OIDC principals to callers.")

Issuer = Annotated[str, Parameter(help="The `iss` claim of its tokens.")]
PrincipalId = Annotated[str, Parameter(name="--id", help="The `oid` claim of its tokens, else `sub`.")]


@app.command
def add(
    name: str,
    /,
    *,
    issuer: Issuer,
    principal_id: PrincipalId,
    role: list[Role],
    leave_data: Annotated[bool, Parameter(negative=())] = False,
    data: DataFolder = DEFAULT_DATA,
    database: DatabaseUrl = None,
) -> None:
    """Let a principal's tokens authenticate a caller, or change their roles.

    Parameters
    ----------
    name
        The caller. All of its keys and principals reach the same data.
    role
        What these tokens may do; repeat it for more. Nothing implies delegate.
    leave_data
        Go ahead although what the principal stored while it was unmapped will be out of its reach.
    """
    principal = principals.named(issuer, principal_id)
    with Database(data, database) as opened:
        opened.write_now(principals.add, principal, name, role, leave_data=leave_data)


@app.command(name="list")
def list_principals(*, as_json: AsJson = False, data: DataFolder = DEFAULT_DATA, database: DatabaseUrl = None) -> None:
    """List the mapped principals."""
    columns: output.Columns = {
        "Caller": lambda principal: principal["caller"],
        "Issuer": lambda principal: principal["issuer"],
        "Id": lambda principal: principal["id"],
        "Roles": lambda principal: ",".join(principal["roles"]),
        "Created": lambda principal: output.local_time(principal["created_at"]),
    }
    with Database(data, database) as opened:
        records = map(asdict, opened.read_now(principals.list_all))
    output.write_listing(records, columns, as_json=as_json, empty="No principals. `innkeep principals add` maps one.")


@app.command
def remove(
    *, issuer: Issuer, principal_id: PrincipalId, data: DataFolder = DEFAULT_DATA, database: DatabaseUrl = None
) -> None:
    """Unmap a principal from now on. Its caller keeps the data."""
    principal = principals.named(issuer, principal_id)
    with Database(data, database) as opened:
        opened.write_now(principals.remove, principal)
