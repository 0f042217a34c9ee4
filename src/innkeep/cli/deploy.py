"""`innkeep deploy`."""

import os
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from innkeep.agents.manifest import Manifest, read_manifests
from innkeep.cli import output
from innkeep.cli.options import AsJson
from innkeep.cli.target import DEFAULT_TARGET, Target
from innkeep.client import Client, ClientError, deployment
from innkeep.client.api import Json


def deploy(
    folder: Path = Path(),
    /,
    *,
    name: str | None = None,
    runtime: str | None = None,
    as_json: AsJson = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Deploy the agents in a folder, and wait until they are built.

    Parameters
    ----------
    folder
        A folder with azure.yaml, agent.yaml, or just main.py and requirements.txt.
    name
        Which of several agents to deploy, or a name for the only one.
    runtime
        Use this runtime, such as python_3_12, in place of the folder's.
    """
    manifests = read_manifests(folder, os.environ, name=name, runtime=runtime)
    with target.client() as client:
        versions = [deploy_with_progress(client, manifest) for manifest in manifests]
    if as_json:
        output.write_json(versions)


def deploy_with_progress(client: Client, manifest: Manifest, *, show_log: bool = True) -> Json:
    began, console = time.monotonic(), Console(stderr=True)
    with console.status(Text(f"Deploying {output.one_line(manifest.name)}")):

        def progress(line: str) -> None:
            if show_log:
                output.say(f"  {line}", "dim")

        try:
            version = deployment.deploy(client, manifest, on_note=output.warn, on_progress=progress)
        except ClientError as error:
            if show_log and error.code in ("CodeError", "ImageError"):  # its message goes on to repeat the log
                raise ClientError(str(error).partition("\n\n")[0], code=error.code) from None
            raise
    output.say(f"{manifest.name} version {version['version']} is active ({time.monotonic() - began:.1f} s)", "green")
    return version
