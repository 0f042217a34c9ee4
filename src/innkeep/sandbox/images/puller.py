"""Takes an image's name to a digest, and a digest to a root file system."""

import asyncio
import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path

from innkeep.sandbox import trees
from innkeep.sandbox.images.documents import HOST_PLATFORM, Configuration, Manifest, Process, parse, wrong_platform
from innkeep.sandbox.images.registries import Reference, read_credentials
from innkeep.sandbox.images.tools import Tools, lacking, too_large
from innkeep.sandbox.images.unpacked import ROOT, Image
from innkeep.sandbox.interface import Finding, JobRunner, Log, SandboxError
from innkeep.settings import MEBIBYTE, Settings


class Puller:
    """Failures are SandboxErrors."""

    def __init__(self, jobs: JobRunner, settings: Settings) -> None:
        self._jobs, self._settings = jobs, settings

    async def resolve(self, name: str, log: Log) -> str:
        """The digest that `name` stands for now. For an image with several platforms, it is that of their index."""
        if (reference := Reference.parse(name)).digest:
            return reference.digest
        with tempfile.TemporaryDirectory() as scratch:
            return _digest(await Tools(self._jobs, self._settings, log).inspect(reference, Path(scratch)))

    async def pull(self, name: str, digest: str, folder: Path, log: Log) -> Image:
        """Fill `folder`, in place of whatever it held, so that `Image.load` can read it. A failure removes it."""
        await _remove(folder)
        folder.mkdir()
        try:
            return await self._pull(replace(Reference.parse(name), digest=digest), folder, log)
        except BaseException:
            await _remove(folder)
            raise

    async def _pull(self, reference: Reference, folder: Path, log: Log) -> Image:
        tools, layers, unpacking = Tools(self._jobs, self._settings, log), folder / "layers", folder / "unpacking"
        log("status", f"Pulling {reference}")
        manifest = await _manifest(tools, reference, layers)
        if manifest.manifests:
            reference = replace(reference, digest=manifest.for_this_host().digest)
            manifest = await _manifest(tools, reference, layers)
        if not manifest.layers:
            raise SandboxError(f"{reference} has no layers, so it is no container image in the OCI or Docker format.")
        if (size := sum(layer.size for layer in manifest.layers)) > self._settings.image_mb * MEBIBYTE:
            raise too_large(self._settings, "its layers hold")
        configuration = parse(Configuration, await tools.inspect(reference, layers, "--config"))
        if str(configuration) != HOST_PLATFORM:
            raise wrong_platform(configuration)
        image = Image.of(folder / ROOT, configuration.config or Process())

        log("status", f"Downloading {size / MEBIBYTE:,.1f} MiB")
        await tools.download(reference, layers)
        log("status", "Unpacking the image")
        await tools.unpack(layers, unpacking, ROOT)
        (unpacking / ROOT).rename(image.root)
        await _remove(layers)
        await _remove(unpacking)
        await asyncio.to_thread(image.settle)
        return image


def diagnose(settings: Settings) -> Finding:
    if cause := lacking():
        return Finding("images", "degraded", cause)
    try:
        registries = ", ".join(read_credentials(settings.registry_auth_file)) or "no registry (--registry-auth-file)"
    except SandboxError as error:
        return Finding("images", "degraded", str(error))
    return Finding("images", "ok", f"Pulled for {HOST_PLATFORM} by skopeo and umoci, with logins for {registries}.")


async def _manifest(tools: Tools, reference: Reference, scratch: Path) -> Manifest:
    if _digest(content := await tools.inspect(reference, scratch)) != reference.digest:
        raise SandboxError(f"The registry's manifest for {reference} does not have that digest. Push the image again.")
    return parse(Manifest, content)


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


async def _remove(folder: Path) -> None:
    await asyncio.shield(asyncio.to_thread(lambda: trees.remove(trees.walk_path(folder))))
