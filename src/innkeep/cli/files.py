"""`innkeep files`."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from innkeep.cli import output
from innkeep.cli.options import AsJson, User
from innkeep.cli.target import DEFAULT_TARGET, Target
from innkeep.client.api import session_route

app = App(name="files", help="List, read, write and delete a session's files.")


@app.default
@app.command(name="list")
def list_files(
    agent: str,
    session: str,
    path: str | None = None,
    /,
    *,
    user: User = None,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List a folder of a session, by default its home."""
    columns: output.Columns = {
        "Name": lambda entry: entry["name"] + "/" * entry["is_directory"],
        "Bytes": lambda entry: "" if entry["is_directory"] else entry["size"],
        "Modified": lambda entry: output.local_time(entry["modified_time"]),
    }
    with target.client(user) as client:
        entries = client.items(f"{session_route(agent, session)}/files", path=path)
        output.write_listing(entries, columns, as_json=as_json, empty="No files.")


@app.command
def get(agent: str, session: str, path: str, /, *, user: User = None, target: Target = DEFAULT_TARGET) -> None:
    """Print a session's file. Redirect the output to save its exact bytes."""
    content = f"{session_route(agent, session)}/files/content"
    with target.client(user) as client, client.stream("GET", content, params={"path": path}) as download:
        output.write_bytes(download.iter_bytes())


@app.command
def put(
    agent: str,
    session: str,
    file: Path,
    path: str | None = None,
    /,
    *,
    user: User = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Upload a file into a session, by default into its home under the same name."""
    content = f"{session_route(agent, session)}/files/content"
    if not path or path.endswith("/"):
        path = (path or "") + file.name
    with file.open("rb") as source, target.client(user) as client:
        written = client.call("PUT", content, params={"path": path}, content=source)
    output.say(f"Wrote {written['bytes_written']:,} bytes to {written['path']}")


@app.command
def delete(
    agent: str,
    session: str,
    path: str,
    /,
    *,
    recursive: Annotated[bool, Parameter(negative=(), help="Also a folder that is not empty.")] = False,
    user: User = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Delete a session's file or folder."""
    with target.client(user) as client:
        client.request(
            "DELETE", f"{session_route(agent, session)}/files", params={"path": path, "recursive": recursive}
        )
