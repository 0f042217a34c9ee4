"""`innkeep users`, `innkeep export`, `innkeep erase` and `innkeep audit`."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from rich.prompt import Confirm
from rich.text import Text

from innkeep.audit import Kind
from innkeep.cli import output
from innkeep.cli.options import AsJson, Limit
from innkeep.cli.target import DEFAULT_TARGET, Target
from innkeep.client import Client, ClientError
from innkeep.client.api import Json, route

Name = Annotated[str, Parameter(help="The end user's name, as its caller sends it. An admin may give its id instead.")]
Caller = Annotated[str | None, Parameter(help="Whose user it is, if several callers have a user of that name.")]


def users(
    user: Name | None = None,
    /,
    *,
    search: Annotated[str | None, Parameter(help="Part of a name.")] = None,
    caller: Caller = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List users, newest first, or show what is held about one."""
    with target.client() as client:
        if user is None:
            columns = _columns("id", "caller", "user") | {"Since": lambda row: output.local_time(row["created_at"])}
            found = client.items("/users", search=search, caller=caller)
            return output.write_listing(found, columns, as_json=as_json, empty="No users.", limit=limit)
        inventory = client.call("GET", route("/users/{}", _find(client, user, caller)["id"]))
    if as_json:
        return output.write_json(inventory)
    columns = _columns("kind", "count", "readers", "lifetime")
    columns["Next expiry"] = lambda row: output.local_time(row["next_expiry"])
    held = (row for row in inventory["holdings"] if row["count"])
    return output.write_listing(held, columns, as_json=False, empty="Only the user's name is held.")


def export(
    user: Name,
    /,
    *,
    to: Annotated[Path | None, Parameter(alias=["--output", "-o"], help="The zip to make. Default: USER.zip.")] = None,
    caller: Caller = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Save everything held about a user as a zip."""
    to = to or Path(f"{user}.zip")
    if to.exists() or not to.parent.is_dir():
        raise ClientError(f"{to} {'exists' if to.exists() else 'is in no folder that exists'}. Give another as --to.")
    with (
        _about(target, user, caller) as (client, naming, _),
        client.stream("POST", "/users:export", json=naming) as answer,
        tempfile.TemporaryDirectory(dir=to.parent) as folder,
    ):
        partial = Path(folder, "export")
        partial.touch(mode=0o600)
        with partial.open("wb") as file:
            file.writelines(answer.iter_bytes())
        partial.rename(to)
    output.say(f"Saved {to}.")


def erase(
    user: Name,
    /,
    *,
    caller: Caller = None,
    yes: Annotated[bool, Parameter(alias="-y", negative=(), help="Do not ask at a terminal.")] = False,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Erase everything held about a user, and print the receipt. It cannot be undone."""
    with _about(target, user, caller) as (client, naming, whom):
        if not yes and sys.stdin.isatty() and not Confirm.ask(Text(f"Erase {output.one_line(whom)} for good?")):
            raise ClientError("Nothing was erased.")
        receipt = client.call("POST", "/users:erase", json=naming)
    if receipt["user_id"] is None:
        raise _unknown(user)
    if as_json:
        return output.write_json(receipt)
    lines = [f"Erased {receipt['user_id']}. Receipt: {receipt['id']}"]
    lines += [f"  {count:>6}  {kind.replace('_', ' ')}" for kind, count in receipt["erased"].items() if count]
    lines.append("Not erased:")
    for left in receipt["not_erased"]:
        lines += [f"  - {left['detail']}", *(f"      {at['agent']} {at['session']}" for at in left.get("sessions", ()))]
    return output.write("\n".join(lines) + "\n")


def audit(
    *,
    kind: Kind | None = None,
    user: str | None = None,
    caller: str | None = None,
    agent: str | None = None,
    action: str | None = None,
    resource: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Search the audit trail, newest first.

    Parameters
    ----------
    kind
        What sort of event.
    user
        A user's id or, until the user is erased, name.
    caller
        Who asked.
    agent
        The agent concerned.
    action
        What was asked, such as download_file.
    resource
        The id of a session, conversation, key or the like.
    since
        A date or a time, such as 2030-01-31T09:00. It is local unless it says otherwise.
    until
        The same, for the end.
    """
    columns: output.Columns = {
        "Time": lambda event: output.local_time(event["first_at"]),
        **_columns("kind", "count"),
        "Who": lambda event: event["source"] if event["source"] != "caller" else event["caller"] or event["caller_id"],
        "For": lambda event: event["user_id"] or (event["caller"] if event["source"] == "operator" else ""),
        **_columns("action", "agent", "resource", "reason"),
    }
    filters = {"kind": kind and kind.value, "agent": agent, "action": action, "resource": resource}
    times = {"since": since and since.timestamp(), "until": until and until.timestamp()}
    with target.client() as client:
        user_id = user if user is None or _is_id(user) else _find(client, user, caller)["id"]
        found = client.items("/audit", user_id=user_id, caller=caller, **filters, **times)
        output.write_listing(found, columns, as_json=as_json, empty="No events match.", limit=limit)


@contextmanager
def _about(target: Target, user: str, caller: str | None) -> Iterator[tuple[Client, Json | None, str]]:
    """A client and a body that name the user, and words for it. An admin looks among every caller's users."""
    with target.client() as client:
        try:
            found = _find(client, user, caller)
        except ClientError as error:
            if error.status != 403 or caller:
                raise
            found = None
        if found:
            yield client, {"id": found["id"]}, f"{found['user'] or 'the own data'} of {found['caller']}"
        else:
            yield client.as_user(user), None, user


def _find(client: Client, user: str, caller: str | None) -> Json:
    if not user:
        raise ClientError("The user's name is empty. Give one.")
    found = list(client.items("/users", user=user, caller=caller))
    if len(found) > 1:
        raise ClientError(f"{', '.join(each['caller'] for each in found)} each have a user {user}. Give --caller.")
    if not found and not _is_id(user):
        raise _unknown(user)
    return found[0] if found else client.call("GET", route("/users/{}", user))


def _is_id(text: str) -> bool:
    return text.startswith("user_") and len(text) == 37


def _unknown(user: str) -> ClientError:
    return ClientError(f"Nothing is held about a user {user}. Names are exact: `innkeep users --search` finds them.")


def _columns(*fields: str) -> dict[str, Any]:
    return {field.capitalize(): lambda row, field=field: row[field] or "" for field in fields}
