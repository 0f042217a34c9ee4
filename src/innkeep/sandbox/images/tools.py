"""Runs skopeo and umoci as build jobs. Only skopeo is given credentials, and only umoci writes an image's files."""

import asyncio
import json
import os
import re
import shutil
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from innkeep.sandbox import trees
from innkeep.sandbox.images.registries import Reference, credentials_for, read_credentials
from innkeep.sandbox.interface import Job, JobRunner, Log, LogStream, SandboxError
from innkeep.settings import MEBIBYTE, Settings

QUESTION_SECONDS = 120
TRANSFER_SECONDS = 30 * 60

_TOOLS = ("skopeo", "umoci")
_BIN, _OUT, _LAYERS, _AUTHORITIES = "/build/bin", "/build/out", "/build/layers", "/build/ca.pem"
_ANSWER = "answer"
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_MEASURE_SECONDS = 0.1
# What a pull leaves free for the database and the sessions.
_SPARE_DISK_MB = 256
# The credentials go from the job's environment to a file in its own memory, and so touch no disk or command line.
_WITH_CREDENTIALS = f'printf %s "$AUTHS" > "$REGISTRY_AUTH_FILE" && unset AUTHS && exec "$@" > {_OUT}/{_ANSWER}'
_REFUSED = re.compile(r"unauthorized|authentication required|denied|invalid username|\b40[13] [A-Z(]", re.IGNORECASE)
_MISSING = re.compile(r"(manifest|name) unknown|not found|not known to registry", re.IGNORECASE)


def lacking() -> str | None:
    """Why this host cannot pull images, if it cannot."""
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        return f"Images need {' and '.join(missing)}, not installed here. Run: apt-get install {' '.join(missing)}."
    return None


def too_large(settings: Settings, what: str) -> SandboxError:
    return SandboxError(
        f"The image is too large: {what} more than {settings.image_mb} MiB. Make it smaller, or raise --image-mb."
    )


class _Failed(Exception):
    """Holds the tool's last words."""


@dataclass(frozen=True)
class Tools:
    jobs: JobRunner
    settings: Settings
    log: Log

    async def inspect(self, reference: Reference, scratch: Path, *options: str) -> bytes:
        """The manifest, or with --config the configuration, byte for byte."""
        verify = f"--tls-verify={self._verifies(reference)}"
        command = ["inspect", "--raw", verify, *options, f"docker://{reference}"]
        await self._skopeo(reference, command, scratch, QUESTION_SECONDS)
        return (scratch / _ANSWER).read_bytes()

    async def download(self, reference: Reference, layers: Path) -> None:
        """skopeo checks every byte against its digest. Older umoci reads no compression but gzip."""
        options = ["--quiet", "--retry-times=2", "--remove-signatures", "--dest-compress-format=gzip"]
        verify = f"--src-tls-verify={self._verifies(reference)}"
        command = ["copy", *options, verify, f"docker://{reference}", f"oci:{_OUT}/oci:image"]
        await self._skopeo(reference, command, layers, TRANSFER_SECONDS)

    async def unpack(self, layers: Path, into: Path, name: str) -> None:
        command = [f"{_BIN}/umoci", "raw", "unpack", "--rootless", "--image", f"{_LAYERS}/oci:image", f"{_OUT}/{name}"]
        try:
            await self._run(command, {}, {_LAYERS: layers}, into, TRANSFER_SECONDS)
        except _Failed as words:
            raise SandboxError(f"The image could not be unpacked. Build and push it again. umoci: {words}") from None

    def _verifies(self, reference: Reference) -> bool:
        return not reference.may_be_plain(self.settings.insecure_registry)

    async def _skopeo(self, reference: Reference, arguments: Sequence[str], out: Path, seconds: float) -> None:
        credentials = credentials_for(reference, read_credentials(self.settings.registry_auth_file))
        environment = {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}
        environment |= {"AUTHS": json.dumps({"auths": credentials}), "REGISTRY_AUTH_FILE": "/tmp/auth.json"}
        read_only = {}
        if (authorities := Path(os.environ.get("SSL_CERT_FILE", ""))).is_file():
            environment["SSL_CERT_FILE"], read_only[_AUTHORITIES] = _AUTHORITIES, authorities
        # There is no signature policy to apply: the digest is what is trusted.
        command = ["/bin/sh", "-c", _WITH_CREDENTIALS, "sh", f"{_BIN}/skopeo", "--insecure-policy", *arguments]
        secrets = [secret for login in credentials.values() for secret in login.values()]
        try:
            await self._run(command, environment, read_only, out, seconds, secrets)
        except _Failed as words:
            raise SandboxError(f"{_explain(reference, str(words), bool(credentials))} skopeo: {words}") from None

    async def _run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        read_only: Mapping[str, Path],
        out: Path,
        seconds: float,
        secrets: Sequence[str] = (),
    ) -> None:
        if cause := lacking():
            raise SandboxError(cause)
        last = deque(["no message"], maxlen=1)

        def log(stream: LogStream, line: str) -> None:
            for secret in secrets:
                line = line.replace(secret, "***")
            last.append(re.sub(r'^time="[^"]*" level=\w+ msg="(.*)"\s*$', r"\1", line).replace('\\"', '"').strip())
            self.log(stream, last[0])

        out.mkdir(exist_ok=True)
        tools = {f"{_BIN}/{tool}": Path(str(shutil.which(tool))) for tool in _TOOLS}
        job = Job(command, {"HOME": "/tmp", **environment}, {**tools, **read_only}, {_OUT: out}, _OUT, seconds, log)
        try:
            if await self._within_limit(job, out):
                raise _Failed(last[0][:1000])
        except TimeoutError:
            raise SandboxError(
                f"A step of the pull took more than {seconds / 60:.0f} minutes. Check the registry and the image."
            ) from None

    async def _within_limit(self, job: Job, out: Path) -> int:
        """A layer's declared size says nothing of what it expands to, so what the job writes is measured."""
        running = asyncio.create_task(self.jobs.run(job))
        try:
            pause, ended = _MEASURE_SECONDS, False
            while not ended:
                ended = bool((await asyncio.wait([running], timeout=pause))[0])
                began = time.monotonic()
                with suppress(*(() if ended else (OSError,))):  # The tree changes under the walk.
                    if await asyncio.to_thread(trees.used_bytes, out) > self.settings.image_mb * MEBIBYTE:
                        raise too_large(self.settings, "its layers expand to")
                if not ended and shutil.disk_usage(out).free < _SPARE_DISK_MB * MEBIBYTE:
                    raise SandboxError(f"The pull stopped with under {_SPARE_DISK_MB} MiB of disk free. Make room.")
                pause = max(_MEASURE_SECONDS, time.monotonic() - began)
            return running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)


def _explain(reference: Reference, words: str, has_credentials: bool) -> str:
    words = words.replace(str(reference), "").replace(reference.repository + " ", "")
    registry = f"The registry {reference.registry}"
    if "HTTP response to HTTPS client" in words:
        return f"{registry} has no TLS. If you trust the network, list it in --insecure-registry."
    if "x509:" in words:
        return f"{registry} has a certificate that is not trusted. Add its authority to the server's SSL_CERT_FILE."
    if "dial tcp" in words:
        return f"{registry} cannot be reached. Check the image's name, and that the registry is running."
    if _REFUSED.search(words) and has_credentials:
        return f"{registry} refused the credentials for {reference}. Check that name, and --registry-auth-file."
    if _REFUSED.search(words):
        return f"{registry} wants credentials for {reference}. Check that name, or add them to --registry-auth-file."
    if _MISSING.search(words):
        return f"The image {reference} does not exist. Check its name and tag, and that it was pushed."
    return f"The image {reference} could not be pulled."
