"""Reads an image's digest and entry point from its registry. The keeper starts first, so it must be told the latter."""

import asyncio
import json
import re
import shutil
from dataclasses import dataclass

from innkeep.sandbox.interface import SandboxError
from innkeep.wire import Json

_REGISTRY_SECONDS = 120
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    pinned: str
    command: list[str]
    environment: dict[str, str]
    workdir: str


async def look_up(name: str) -> Image:
    tagged, _, digest = name.partition("@")
    repository = re.sub(r":[^:/]+$", "", tagged)
    digest = digest or (await _inspect(name, "--no-tags"))["Digest"]
    settings = (await _inspect(pinned := f"{repository}@{digest}", "--config")).get("config") or {}
    if not (command := [*(settings.get("Entrypoint") or []), *(settings.get("Cmd") or [])]):
        raise SandboxError(f"The image {name} has no ENTRYPOINT or CMD. Give it one that starts the agent.")
    variables = dict(entry.partition("=")[::2] for entry in settings.get("Env") or [])
    return Image(pinned, command, {"PATH": _DEFAULT_PATH, **variables}, settings.get("WorkingDir") or "/")


async def _inspect(name: str, option: str) -> Json:
    if not (skopeo := shutil.which("skopeo")):
        raise SandboxError("Images need skopeo on the server. Install it: apt-get install skopeo.")
    arguments = [f"--command-timeout={_REGISTRY_SECONDS}s", "inspect", option, f"docker://{name}"]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(skopeo, *arguments, stdout=pipe, stderr=pipe)
    output, complaint = await process.communicate()
    if process.returncode:
        cause = complaint.decode(errors="replace").rpartition("msg=")[2].strip().strip('"')
        raise SandboxError(
            f"The image {name} could not be read ({cause}). Check its name, and the server's REGISTRY_AUTH_FILE."
        )
    described: Json = json.loads(output)
    return described
