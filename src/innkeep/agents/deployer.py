"""Takes a code zip or an image to an active version."""

import asyncio
import hashlib
import logging
import os
import shutil
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from innkeep.agents import registry, versions
from innkeep.agents.archive import check_archive
from innkeep.agents.artifacts import Artifacts
from innkeep.agents.build import Builder, BuildFailed
from innkeep.agents.definition import VersionRequest, check_agent_name
from innkeep.agents.runtimes import find_runtime
from innkeep.agents.versions import Version
from innkeep.db import Connection, Database
from innkeep.errors import Invalid, Refusal
from innkeep.ids import new_id
from innkeep.sandbox import trees
from innkeep.sandbox.backends import Sandboxing
from innkeep.sandbox.interface import Log, LogStream, SandboxError, StartMode
from innkeep.tasks import Tasks

logger = logging.getLogger(__name__)

CONCURRENT_BUILDS = 2
MAX_BUILD_LOG_BYTES = 4 << 20
LOG_LINES_IN_ERROR = 40
TAG_CHECK_SECONDS = 30


class Deployer:
    def __init__(
        self,
        database: Database,
        artifacts: Artifacts,
        builder: Builder,
        sandboxing: Sandboxing,
        prepare: Callable[[Version, Log], Awaitable[StartMode]],
        tasks: Tasks,
    ) -> None:
        self._database, self._artifacts, self._builder = database, artifacts, builder
        self._backend, self._prepare, self._tasks = sandboxing.backend, prepare, tasks
        self._images = sandboxing.images
        self._builds: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(CONCURRENT_BUILDS)

    async def deploy(
        self,
        name: str,
        request: VersionRequest,
        code: BinaryIO | None,
        *,
        sha256: str | None = None,
        must_be_new: bool = False,
    ) -> Version:
        """Store a version and start its build. What can be refused at once is, and then nothing is kept."""
        await self._require_sandboxes()
        version_id = new_id("version")
        try:
            request = await asyncio.to_thread(_receive, request, code, sha256, self._artifacts.code_zip(version_id))
            version = await self._database.write(self._add_version, name, request, version_id, must_be_new)
            if await self._tag_has_moved(version):
                version = await self._database.write(add_version, name, request, version_id, version.id)
        except Exception:
            await self._artifacts.remove(version_id)
            raise
        if version.id == version_id:
            self._start_build(version)
        else:
            await self._artifacts.remove(version_id)
        return version

    async def resume(self) -> None:
        """After a restart: build what was cut short, and remove the files of versions that are gone."""
        for orphan in self._artifacts.stored() - set(await self._database.read(versions.ids)):
            await self._artifacts.remove(orphan)
        for version in await self._database.read(versions.unbuilt):
            self._start_build(version)

    async def try_again(self, version: Version) -> None:
        """Repeat an active version's trial run, and record how its sessions start from now on."""
        await asyncio.wait([self._work_on(version, self._repeat_trial(version))])

    async def forget(self, version_id: str) -> None:
        """Remove what a deleted version leaves."""
        if build := self._builds.get(version_id):
            build.cancel()
            await asyncio.wait([build])
        await self._backend.release(version_id)
        await self._artifacts.remove(version_id)

    async def code_zip(self, version_id: str) -> Path:
        return self._artifacts.code_zip(version_id)

    async def build_log(self, version_id: str) -> bytes:
        log = self._artifacts.build_log(version_id)
        return log.read_bytes() if log.exists() else b""

    def _add_version(
        self, db: Connection, name: str, request: VersionRequest, version_id: str, must_be_new: bool
    ) -> Version:
        return add_version(db, name, request, version_id, must_be_new=must_be_new)

    async def _tag_has_moved(self, version: Version) -> bool:
        """An unchanged definition may name a new image. If that cannot be told, a new version's build will say why."""
        if not (version.image_digest and (container := version.hosted.container_configuration)):
            return False
        try:
            async with asyncio.timeout(TAG_CHECK_SECONDS):
                return await self._images.resolve(container.image, lambda *_: None) != version.image_digest
        except (SandboxError, TimeoutError):
            return True

    async def _require_sandboxes(self) -> None:
        for finding in await self._backend.diagnose():
            if finding.level == "broken":
                raise Invalid(f"This host cannot run hosted agents. {finding.detail}", code="sandbox_unavailable")

    def _start_build(self, version: Version) -> None:
        self._work_on(version, self._build(version))

    def _work_on(self, version: Version, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Deleting the version cancels it."""
        build = self._builds[version.id] = self._tasks.spawn(work)
        build.add_done_callback(lambda _: self._builds.get(version.id) is build and self._builds.pop(version.id))
        return build

    async def _repeat_trial(self, version: Version) -> None:
        try:
            start_mode = await self._prepare_again(version)
        except (SandboxError, Refusal, OSError) as error:
            start_mode = StartMode("cold", str(error))
        with suppress(Refusal):  # If it cannot be stored now, the next start of a session stores it.
            await self._database.write(versions.set_start_mode, version.id, start_mode)

    async def _prepare_again(self, version: Version) -> StartMode:
        return await self._run_trial(version, lambda *_: None)

    async def _run_trial(self, version: Version, log: Log) -> StartMode:
        return await self._prepare(version, log)

    async def _build(self, version: Version) -> None:
        last_lines: deque[str] = deque(maxlen=LOG_LINES_IN_ERROR)
        try:
            async with self._slots:
                start_mode = await self._build_logged(version, last_lines)
        except (BuildFailed, SandboxError, Refusal, OSError) as error:
            message = "\n".join([str(error), "", "The end of the build log:", *last_lines])
            code = "CodeError" if version.hosted.code_configuration else "ImageError"
            await self._database.write(versions.fail, version.id, code, message)
        except Exception:
            logger.exception("build crashed", extra={"agent": version.agent_name, "version": version.number})
            await self._database.write(versions.fail, version.id, "server_error", "See the server's log for why.")
        else:
            await self._database.write(versions.activate, version.id, start_mode)

    async def _build_logged(self, version: Version, last_lines: deque[str]) -> StartMode:
        code, folder = version.hosted.code_configuration, self._artifacts.program(version.id)
        folder.parent.mkdir(exist_ok=True)
        with self._artifacts.build_log(version.id).open("w", encoding="utf-8", buffering=1) as file:

            def log(_: LogStream, line: str) -> None:
                last_lines.append(line[:500])
                if not file.closed and file.tell() < MAX_BUILD_LOG_BYTES:
                    print(line, file=file)

            await asyncio.to_thread(trees.remove, trees.walk_path(folder))
            if code:
                await self._builder.build(
                    self._artifacts.code_zip(version.id),
                    folder,
                    runtime=await asyncio.to_thread(find_runtime, code.runtime),
                    resolution=code.dependency_resolution,
                    log=log,
                )
            elif image := version.image:
                digest = await self._images.resolve(image, log)
                digest = await self._database.write(versions.pin_digest, version.id, digest)
                await self._images.pull(image, digest, folder, log)
                version = replace(version, image_digest=digest)
            return await self._run_trial(version, log)


def add_version(
    db: Connection,
    name: str,
    request: VersionRequest,
    version_id: str | None = None,
    outdated: str | None = None,
    *,
    must_be_new: bool = False,
) -> Version:
    check_agent_name(name)
    kind = request.definition.kind
    agent = (None if must_be_new else registry.find(db, name)) or registry.create(db, name, kind)
    if agent.kind != kind:
        raise Invalid(f"{name} is a {agent.kind} agent, and its versions must be too. Choose another name.")
    return versions.add(db, agent.id, name, request, version_id, outdated)


def _receive(
    request: VersionRequest, code: BinaryIO | None, expected_sha256: str | None, destination: Path
) -> VersionRequest:
    """Keep and check the zip. Returns `request` with the zip's digest filled in."""
    if request.definition.kind != "hosted":
        raise Invalid("A prompt agent has no code. Send its definition as JSON.")
    configuration = request.definition.code_configuration
    if configuration is None:
        if code:
            raise Invalid("A version made from an image has no code. Send its definition as JSON.")
        return request
    if code is None:
        raise Invalid("A hosted agent needs its code. Send multipart/form-data with the parts `metadata` and `code`.")
    find_runtime(configuration.runtime)
    destination.parent.mkdir()
    with destination.open("w+b") as file:
        shutil.copyfileobj(code, file)
        file.seek(0)
        os.fsync(file.fileno())
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if expected_sha256 and expected_sha256.lower() != sha256:
        raise Invalid(f"The zip's SHA-256 is {sha256}, not the one in x-ms-code-zip-sha256. Upload it again.")
    check_archive(destination, configuration.entry_point)
    configuration = configuration.model_copy(update={"content_hash": sha256})
    definition = request.definition.model_copy(update={"code_configuration": configuration})
    return request.model_copy(update={"definition": definition})
