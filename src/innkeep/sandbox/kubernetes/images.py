"""Reads an image's digest and entry point from its registry. The keeper starts first, so it must be told the latter."""

import asyncio
import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from innkeep.sandbox.images import Image
from innkeep.sandbox.images.documents import Configuration, Process, parse
from innkeep.sandbox.images.registries import Reference
from innkeep.sandbox.images.tools import QUESTION_SECONDS
from innkeep.sandbox.interface import Log, SandboxError
from innkeep.settings import Settings


@dataclass(frozen=True)
class PinnedImage:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str]
    workdir: str


class NodeImages:
    """Nodes pull images, so the server only pins them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def resolve(self, name: str, log: Log) -> str:
        return await _digest(Reference.parse(name), self._settings)

    async def pull(self, name: str, digest: str, folder: Path, log: Log) -> None:
        folder.mkdir()


async def look_up(name: str, settings: Settings) -> PinnedImage:
    reference = Reference.parse(name)
    reference = replace(reference, digest=await _digest(reference, settings))
    process = parse(Configuration, await _inspect(reference, settings, "--config")).config
    image = Image.of(Path("/"), process or Process())
    return PinnedImage(str(reference), image.command, image.environment, image.workdir)


async def _digest(reference: Reference, settings: Settings) -> str:
    return reference.digest or f"sha256:{hashlib.sha256(await _inspect(reference, settings)).hexdigest()}"


async def _inspect(reference: Reference, settings: Settings, *options: str) -> bytes:
    """Nothing of the image is run or unpacked, so this needs no pod."""
    if not (skopeo := shutil.which("skopeo")):
        raise SandboxError("Images need skopeo on the server. Install it: apt-get install skopeo.")
    command = [skopeo, f"--command-timeout={QUESTION_SECONDS}s", "inspect", "--raw", *options]
    command += [f"--authfile={settings.registry_auth_file}" if settings.registry_auth_file else "--no-creds"]
    command += [f"--tls-verify={not reference.may_be_plain(settings.insecure_registry)}", f"docker://{reference}"]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
    output, complaint = await process.communicate()
    if process.returncode:
        cause = complaint.decode(errors="replace").rpartition("msg=")[2].strip().strip('"').replace('\\"', '"')
        raise SandboxError(f"The image {reference} cannot be read ({cause}). Check its name, and --registry-auth-file.")
    return output
