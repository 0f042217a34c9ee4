"""`innkeep sessions` and `innkeep logs`."""

from typing import Annotated

from cyclopts import App, Parameter

from innkeep.cli import output
from innkeep.cli.options import AsJson, Limit, User
from innkeep.cli.target import DEFAULT_TARGET, Target
from innkeep.client.api import route, session_route

app = App(name="sessions", help="List, stop and delete an agent's sessions.")


@app.default
@app.command(name="list")
def list_sessions(
    agent: str, /, *, user: User = None, limit: Limit = 100, as_json: AsJson = False, target: Target = DEFAULT_TARGET
) -> None:
    """List an agent's sessions: all of them for an admin, or one user's."""
    columns: output.Columns = {
        "Session": lambda session: session["agent_session_id"],
        "Status": lambda session: session["status"],
        "Version": lambda session: session["version_indicator"]["agent_version"],
        "Access": lambda session: session["access"],
        "Last used": lambda session: output.local_time(session["last_accessed_at"]),
    }
    with target.client(user) as client:
        sessions = client.items(route("/agents/{}/endpoint/sessions", agent))
        output.write_listing(sessions, columns, as_json=as_json, empty="No sessions.", limit=limit)


@app.command
def stop(agent: str, session: str, /, *, user: User = None, target: Target = DEFAULT_TARGET) -> None:
    """Stop a session's sandbox. Its files stay."""
    with target.client(user) as client:
        client.request("POST", f"{session_route(agent, session)}:stop")


@app.command
def delete(agent: str, session: str, /, *, user: User = None, target: Target = DEFAULT_TARGET) -> None:
    """Delete a session and its files."""
    with target.client(user) as client:
        client.request("GET", session_route(agent, session))  # deleting succeeds even for a mistyped id
        client.request("DELETE", session_route(agent, session))


def logs(
    agent: str,
    session: str,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f", negative=(), help="Print new lines while the sandbox runs.")] = False,
    user: User = None,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Print what a session's agent has printed."""
    with target.client(user) as client:
        version = client.call("GET", session_route(agent, session))["version_indicator"]["agent_version"]
        path = route("/agents/{}/versions/{}/sessions/{}:logstream", agent, version, session)
        for line in client.events("GET", path, params={"follow": follow}):
            if as_json:
                output.write_json(line, indent=None)
            else:
                output.write(f"{line['timestamp']} {line['stream']:6} {output.one_line(line['message'])}\n")
