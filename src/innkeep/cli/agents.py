"""`innkeep agents`."""

from typing import Annotated

from cyclopts import App, Parameter

from innkeep.cli import output
from innkeep.cli.options import AsJson
from innkeep.cli.target import DEFAULT_TARGET, Target
from innkeep.client.api import Json, route

app = App(name="agents", help="List and manage agents and their versions.")


@app.default
@app.command(name="list")
def list_agents(*, as_json: AsJson = False, target: Target = DEFAULT_TARGET) -> None:
    """List the agents, each with its latest version."""
    columns: output.Columns = {
        "Name": lambda agent: agent["name"],
        "State": lambda agent: agent["state"],
        "Latest": lambda agent: _latest(agent).get("version", ""),
        "Status": lambda agent: _latest(agent).get("status", ""),
        "Protocols": lambda agent: _protocols(_latest(agent)),
        "Deployed": lambda agent: output.local_time(_latest(agent).get("created_at")),
    }
    with target.client() as client:
        output.write_listing(
            client.items("/agents"), columns, as_json=as_json, empty="No agents. Try `innkeep deploy`."
        )


@app.command
def versions(agent: str, /, *, as_json: AsJson = False, target: Target = DEFAULT_TARGET) -> None:
    """List an agent's versions."""
    columns: output.Columns = {
        "Version": lambda version: version["version"],
        "Status": lambda version: version["status"],
        "Runtime": lambda version: version["definition"].get("code_configuration", {}).get("runtime", ""),
        "Image": lambda version: version.get("image_digest", "")[:19],
        "Protocols": _protocols,
        "Deployed": lambda version: output.local_time(version["created_at"]),
    }
    with target.client() as client:
        found = client.items(route("/agents/{}/versions", agent), include_drafts=True)
        output.write_listing(found, columns, as_json=as_json, empty="No versions.")


@app.command
def build_log(agent: str, version: str | None = None, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Print the build log of a version, by default the latest."""
    with target.client() as client:
        version = version or _latest(client.call("GET", route("/agents/{}", agent))).get("version", "1")
        output.write(client.request("GET", route("/agents/{}/versions/{}/build_log", agent, version)).text)


@app.command
def enable(agent: str, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Let an agent take work again."""
    with target.client() as client:
        client.request("POST", route("/agents/{}:enable", agent))


@app.command
def disable(agent: str, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Stop an agent from taking new work."""
    with target.client() as client:
        client.request("POST", route("/agents/{}:disable", agent))


@app.command
def delete(
    agent: str,
    /,
    *,
    force: Annotated[bool, Parameter(negative=(), help="Even while sessions are active.")] = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Delete an agent, its versions, and its sessions with their files."""
    with target.client() as client:
        client.request("DELETE", route("/agents/{}", agent), params={"force": force})


def _latest(agent: Json) -> Json:
    return agent["versions"]["latest"] or {}


def _protocols(version: Json) -> str:
    return ",".join(record["protocol"] for record in version.get("definition", {}).get("protocol_versions", ()))
