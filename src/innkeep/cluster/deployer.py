"""Versions on several servers: one server's build decides a version's status, and each builds a copy as it needs it."""

import asyncio
import fcntl
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import select

from innkeep.agents import versions
from innkeep.agents.artifacts import Artifacts
from innkeep.agents.build import BuildFailed
from innkeep.agents.definition import VersionRequest
from innkeep.agents.deployer import LOG_LINES_IN_ERROR, Deployer
from innkeep.agents.versions import Version
from innkeep.cluster import code
from innkeep.cluster.leases import HeldElsewhere, Leases
from innkeep.cluster.membership import Membership
from innkeep.cluster.peers import Peers
from innkeep.db import Connection, patiently
from innkeep.db.tables.cluster import leases as lease_rows
from innkeep.db.tables.sessions import sessions
from innkeep.errors import Refusal
from innkeep.files import replace_file
from innkeep.sandbox.interface import Log, SandboxError, StartMode

logger = logging.getLogger(__name__)

# A younger folder with no version may be an upload to another server that shares the data folder.
ORPHAN_SECONDS = 3600


class SharedDeployer(Deployer):
    def __init__(
        self,
        *parts: Any,
        membership: Membership,
        leases: Leases,
        peers: Peers,
        needs_no_copy: Callable[[Version], Awaitable[bool]],
    ) -> None:
        super().__init__(*parts)
        self._needs_no_copy = needs_no_copy
        self._membership, self._leases, self._peers = membership, leases, peers
        self._copies: dict[str, asyncio.Task[None]] = {}
        self._failed_copies: dict[str, str] = {}
        peers.offer("forget_version", self._forget_here)

    async def resume(self) -> None:
        """Run at the start and then regularly, since no server sees another's crash."""
        for orphan in self._artifacts.stored() - set(await self._database.read(versions.ids)):
            with suppress(FileNotFoundError):
                if time.time() - self._artifacts.program(orphan).parent.stat().st_mtime > ORPHAN_SECONDS:
                    await self._forget_here(orphan)
        for version in await self._database.read(versions.unbuilt):
            self._start_build(version)

    async def take_over(self, version_id: str) -> None:
        with suppress(HeldElsewhere):
            async with self._leases.hold(version_id) as lease:
                if (version := await self._database.read(versions.by_id, version_id)) and version.status == "creating":
                    self._start_build(version)
                lease.unsettled = False

    async def forget(self, version_id: str) -> None:
        await self._peers.tell(await self._membership.others(), "forget_version", version_id=version_id)
        await self._forget_here(version_id)

    async def code_zip(self, version_id: str) -> Path:
        if not (file := self._artifacts.code_zip(version_id)).exists():
            await self._database.read(code.fetch, version_id, file)
        return file

    async def build_log(self, version_id: str) -> bytes:
        return await self._database.read(code.read, version_id, self._artifacts.build_log(version_id).name)

    async def provide(self, version: Version) -> None:
        """Return once this server can start the version's sandboxes."""
        if not _outcome_file(self._artifacts, version.id).exists() and not await self._needs_no_copy(version):
            await asyncio.wait([self._start_copy(version)])
            if failure := self._failed_copies.get(version.id):
                raise SandboxError(f"This server could not build the version: {failure}")

    async def stand_by(self) -> None:
        """Build what other servers are running, so that taking over their sessions needs no build."""
        for version_id in await self._database.read(_running_versions):
            lacking = version_id not in self._failed_copies and not _outcome_file(self._artifacts, version_id).exists()
            version = await self._database.read(versions.by_id, version_id) if lacking else None
            if version and not await self._needs_no_copy(version):
                self._start_copy(version)

    def _add_version(
        self, db: Connection, name: str, request: VersionRequest, version_id: str, must_be_new: bool
    ) -> Version:
        version = super()._add_version(db, name, request, version_id, must_be_new)
        if version.id == version_id and (file := self._artifacts.code_zip(version_id)).exists():
            code.store(db, version_id, file)
        return version

    def _start_build(self, version: Version) -> None:
        if version.id not in self._builds:
            super()._start_build(version)

    async def _build(self, version: Version) -> None:
        with patiently(math.inf), suppress(HeldElsewhere):
            async with self._leases.hold(version.id) as lease:
                lease.unsettled = True
                if (now := await self._database.read(versions.by_id, version.id)) and now.status == "creating":
                    await super()._build(version)
                lease.unsettled = False

    async def _prepare_again(self, version: Version) -> StartMode:
        await self.provide(version)
        return await super()._prepare_again(version)

    async def _run_trial(self, version: Version, log: Log) -> StartMode:
        """One server at a time, since the trial's volume is named after the version."""
        while True:
            with patiently(math.inf), suppress(HeldElsewhere):
                async with self._leases.hold(version.id):
                    return await super()._run_trial(version, log)
            await asyncio.sleep(1)

    async def _build_logged(self, version: Version, last_lines: deque[str]) -> StartMode:
        building = asyncio.create_task(self._build_once(version, last_lines))
        try:
            done = False
            while not done:
                await asyncio.wait([building], timeout=2)
                done = building.done()
                with suppress(FileNotFoundError, Refusal):
                    await self._database.write(code.store, version.id, self._artifacts.build_log(version.id))
            return building.result()
        finally:
            building.cancel()
            await asyncio.wait([building])

    async def _build_once(self, version: Version, last_lines: deque[str]) -> StartMode:
        outcome = _outcome_file(self._artifacts, version.id)
        async with _locked(outcome.with_name("build.lock")):
            if not outcome.exists():
                if version.hosted.code_configuration:
                    await self.code_zip(version.id)
                replace_file(outcome, to_json(await super()._build_logged(version, last_lines)), mode=0o600)
            return StartMode(**from_json(outcome.read_bytes()))

    def _start_copy(self, version: Version) -> asyncio.Task[None]:
        if version.id not in self._copies:
            copy = self._copies[version.id] = self._tasks.spawn(self._copy(version))
            copy.add_done_callback(lambda _: self._copies.pop(version.id))
        return self._copies[version.id]

    async def _copy(self, version: Version) -> None:
        self._failed_copies[version.id] = "the build was cut short."
        try:
            async with self._slots:
                await self._build_once(version, deque(maxlen=LOG_LINES_IN_ERROR))
            del self._failed_copies[version.id]
        except (BuildFailed, SandboxError, Refusal, OSError):
            # The cause may quote the version's variables, which its users must not see.
            log = self._artifacts.build_log(version.id)
            logger.error("an active version did not build here", extra={"agent": version.agent_name, "log": log})
            self._failed_copies[version.id] = "the server's log says where its build log is."

    async def _forget_here(self, version_id: str) -> None:
        if copy := self._copies.get(version_id):
            copy.cancel()
            await asyncio.wait([copy])
        self._failed_copies.pop(version_id, None)
        await super().forget(version_id)


def publish_all(db: Connection, artifacts: Artifacts) -> None:
    """Share the versions of an installation that has been moved from the embedded database."""
    for version_id in versions.ids(db):
        for file in (artifacts.code_zip(version_id), artifacts.build_log(version_id)):
            if file.exists():
                code.store(db, version_id, file)
        version = versions.by_id(db, version_id)
        if version and version.start_mode and artifacts.program(version_id).exists():
            replace_file(_outcome_file(artifacts, version_id), to_json(version.start_mode), mode=0o600)


def _outcome_file(artifacts: Artifacts, version_id: str) -> Path:
    """It exists once the program beside it is whole."""
    return artifacts.program(version_id).with_name("built.json")


def _running_versions(db: Connection) -> list[str]:
    return list(
        db.scalars(select(sessions.c.version_id).join(lease_rows, lease_rows.c.name == sessions.c.key).distinct())
    )


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.1)
        yield
