"""`innkeep dev`."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from innkeep.agents.manifest import Manifest, read_manifests
from innkeep.cli import output
from innkeep.cli.console import sign_in_link
from innkeep.cli.deploy import deploy_with_progress
from innkeep.cli.lifetime import treat_termination_as_interrupt
from innkeep.cli.options import DataFolder
from innkeep.cli.snippets import client_snippet
from innkeep.client import Client, LocalServer
from innkeep.client.packing import files_to_pack
from innkeep.errors import Refusal
from innkeep.settings import DEFAULT_DATA, Settings

POLL_SECONDS = 0.3


def dev(
    folder: Path = Path(),
    /,
    *,
    name: str | None = None,
    runtime: str | None = None,
    data: DataFolder = DEFAULT_DATA,
    port: Annotated[int, Parameter(env_var="INNKEEP_PORT")] = Settings.port,
    model_url: str | None = None,
) -> None:
    """Start a server, deploy a folder's agents, and deploy them again whenever a file changes.

    Parameters
    ----------
    folder
        A folder with azure.yaml, agent.yaml, or just main.py and requirements.txt.
    name
        Which of several agents to deploy, or a name for the only one.
    runtime
        Use this runtime, such as python_3_12, in place of the folder's.
    port
        The port to listen on; 0 picks a free one.
    model_url
        The base URL of an OpenAI-compatible upstream. The server's other settings come from INNKEEP_* variables.
    """

    def read() -> list[Manifest]:
        return read_manifests(folder, os.environ, name=name, runtime=runtime)

    read()  # a mistyped folder should not leave a server waiting on it
    treat_termination_as_interrupt()
    flags = [f"--model-url={model_url}"] if model_url else []
    server = LocalServer(data, *flags, port=port)
    with suppress(KeyboardInterrupt), server, Client(server.connection) as client:
        output.say(f"Serving {server.connection.endpoint}")
        output.say(f"Console, for one sign-in: {sign_in_link(client)}")
        watcher = _Watcher(read, client, data)
        while True:
            server.require_running()
            watcher.deploy_changes()
            time.sleep(POLL_SECONDS)


class _Watcher:
    """Polls exactly what a deployment would upload, so ignored files and the server's own writes cost nothing."""

    def __init__(self, read: Callable[[], list[Manifest]], client: Client, data: Path) -> None:
        self._read, self._client, self._data = read, client, data
        self._seen: dict[str, object] = {}
        self._tried: dict[str, object] = {}
        self._introduced: set[str] = set()
        self._problem = ""

    def deploy_changes(self) -> None:
        try:
            states = [(manifest, _state(manifest)) for manifest in self._read()]
        except (Refusal, OSError) as error:
            if str(error) != self._problem:
                output.complain(str(error))
            self._problem = str(error)
            return
        self._problem = ""
        for manifest, state in states:
            # Two looks must agree, or an editor or a checkout may still be writing.
            if state == self._seen.get(manifest.name) and state != self._tried.get(manifest.name):
                self._tried[manifest.name] = state
                self._deploy(manifest)
            self._seen[manifest.name] = state

    def _deploy(self, manifest: Manifest) -> None:
        try:
            deploy_with_progress(self._client, manifest)
        except (Refusal, OSError) as error:
            output.complain(str(error))
        else:
            if manifest.name in self._introduced:
                output.say("New sessions get this version; existing ones keep theirs.")
            else:
                self._introduced.add(manifest.name)
                output.write(client_snippet(manifest, self._data))
        output.say(f"Watching {manifest.source} for changes. Ctrl-C stops the server.")


def _state(manifest: Manifest) -> object:
    files = ((path, path.stat()) for path in files_to_pack(manifest, lambda _: None))
    return manifest, [(path, status.st_mtime_ns, status.st_size, status.st_mode) for path, status in files]
